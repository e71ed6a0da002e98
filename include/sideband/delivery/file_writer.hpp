#pragma once

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "sideband/base/log.hpp"
#include "sideband/base/settings.hpp"
#include "sideband/delivery/uring.hpp"
#include "sideband/os/descriptor.hpp"

namespace sideband::detail {

/// Writes through io_uring, or with plain system calls where that is denied. For one thread.
class FileWriter {
 public:
  FileWriter(IoMode mode, DescriptorTable table, Log& log) : mode_{mode}, log_{&log} {
    if (mode == IoMode::plain) return;
    // liburing would use and close its descriptor without asking whether it is still ours.
    auto uring = table == DescriptorTable::own
                     ? Uring::create()
                     : Error{"the agent shares the host's descriptor table"};
    if (uring) {
      uring_ = std::move(*uring);
    } else {
      fall_back(uring.error());
    }
  }

  /// As `Health::io` says it.
  [[nodiscard]] std::string_view name() const noexcept { return uring_ ? "uring" : "plain"; }

  /// Writes all of `bytes`, or some of them and fails.
  Result<void> write(const Descriptor& file, Bytes bytes, std::uint64_t offset) {
    while (!bytes.empty()) {
      const long written = write_some(file.get(), bytes, offset);
      if (written == -EINTR) continue;
      if (written <= 0)
        return system_error("write", written < 0 ? static_cast<int>(-written) : EIO);
      bytes.remove_prefix(static_cast<std::size_t>(written));
      offset += static_cast<std::uint64_t>(written);
    }
    return {};
  }

 private:
  /// A count, or a negated `errno`.
  long write_some(int fd, Bytes bytes, std::uint64_t offset) {
    if (uring_) {
      const auto result = uring_->write(fd, bytes, offset);
      // These two mean that the kernel could not start a worker for the write.
      if (result && *result != -EAGAIN && *result != -ECANCELED) return *result;
      fall_back(result ? system_error("io_uring write", -*result) : result.error());
    }
    const ssize_t written = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    return written < 0 ? -errno : written;
  }

  void fall_back(const Error& cause) {
    uring_.reset();
    log_->write(mode_ == IoMode::uring ? LogLevel::warn : LogLevel::info,
                concat("io_uring is not available (", cause.message, "); using plain writes"));
  }

  IoMode mode_;
  Log* log_;
  std::optional<Uring> uring_;
};

}  // namespace sideband::detail
