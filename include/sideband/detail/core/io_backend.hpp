#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/core/log.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/uring.hpp"

namespace sideband::detail {

/// An io_uring for as long as one works, and then none. For one thread.
class IoBackend {
 public:
  /// `plain_calls` is a literal that names the fallback in the log.
  IoBackend(IoMode mode, DescriptorTable table, Log& log, std::string_view plain_calls)
      : mode_{mode}, log_{&log}, plain_calls_{plain_calls} {
    if (mode == IoMode::plain) return;
    // liburing would use and close its descriptor without asking whether it is still ours.
    auto uring = table == DescriptorTable::own
                     ? Uring::create()
                     : Error{"the agent shares the application's descriptor table"};
    if (uring) {
      uring_ = std::move(*uring);
    } else {
      fall_back(uring.error());
    }
  }

  /// Null if plain system calls are to be used.
  [[nodiscard]] Uring* uring() noexcept { return uring_ ? &*uring_ : nullptr; }

  /// As `Health::io` says it.
  [[nodiscard]] std::string_view name() const noexcept { return uring_ ? "uring" : "plain"; }

  void fall_back(const Error& cause) {
    uring_.reset();
    log_->write(mode_ == IoMode::uring ? LogLevel::warn : LogLevel::info,
                concat("io_uring is not available (", cause.message, "); using ", plain_calls_));
  }

 private:
  IoMode mode_;
  Log* log_;
  std::string_view plain_calls_;
  std::optional<Uring> uring_;
};

}  // namespace sideband::detail
