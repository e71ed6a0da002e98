#pragma once

#include <utility>

#include "sideband/detail/http/client.hpp"
#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sinks/upload/upload_environment.hpp"

namespace sideband::detail {

/// A real server, the monotonic clock and the kernel's randomness. For one thread.
class NetworkEnvironment final : public UploadEnvironment {
 public:
  NetworkEnvironment(Route route, IoBackend& io, const CancellableWait& wait)
      : client_{std::move(route), io, wait} {}

  Result<void> prepare() override { return client_.prepare(); }
  Result<Reply> post(const Headers& headers, Bytes body) override {
    return client_.post(headers, body);
  }
  [[nodiscard]] bool connected() const noexcept override { return client_.connected(); }

  [[nodiscard]] Instant now() const noexcept override { return detail::now(); }
  Nanos random_between(Nanos least, Nanos most) override {
    return detail::random_between(least, most);
  }

 private:
  HttpClient client_;
};

}  // namespace sideband::detail
