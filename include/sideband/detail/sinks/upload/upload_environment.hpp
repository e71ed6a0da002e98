#pragma once

#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// The transport, the clock and the randomness that `UploadScheduler` uses. The real ones are in
/// `NetworkEnvironment`, and tests pass simulated ones.
class UploadEnvironment {
 public:
  virtual ~UploadEnvironment() = default;

  // These three are as in `HttpClient`.
  virtual Result<void> prepare() = 0;
  virtual Result<Reply> post(const Headers& headers, Bytes body) = 0;
  [[nodiscard]] virtual bool connected() const noexcept = 0;

  [[nodiscard]] virtual Instant now() const noexcept = 0;
  /// Both ends are included.
  virtual Nanos random_between(Nanos least, Nanos most) = 0;
};

}  // namespace sideband::detail
