#pragma once

#include <unistd.h>

#include <cstdint>
#include <string_view>

#include "sideband/detail/core/io_backend.hpp"

namespace sideband::detail {

/// Writes through io_uring, or with plain system calls where that is denied. For one thread.
class FileWriter {
 public:
  FileWriter(IoMode mode, DescriptorTable table, Log& log)
      : io_{mode, table, log, "plain writes"} {}

  /// `uring` or `plain`, for `Health::io`.
  [[nodiscard]] std::string_view name() const noexcept { return io_.name(); }

  /// After a failure, some of `bytes` may have been written.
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
    if (Uring* const uring = io_.uring()) {
      const auto result = uring->write(fd, bytes, offset);
      // These two mean that the kernel could not start a worker for the write.
      if (result && *result != -EAGAIN && *result != -ECANCELED) return *result;
      io_.fall_back(result ? system_error("io_uring write", -*result) : result.error());
    }
    const ssize_t written = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    return written < 0 ? -errno : written;
  }

  IoBackend io_;
};

}  // namespace sideband::detail
