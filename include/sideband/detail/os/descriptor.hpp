#pragma once

#include <fcntl.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Which file a descriptor refers to.
struct FileIdentity {
  dev_t device = 0;
  ino_t inode = 0;

  static std::optional<FileIdentity> of(int fd) noexcept {
    struct stat status {};
    if (::fstat(fd, &status) != 0) return std::nullopt;
    return FileIdentity{status.st_dev, status.st_ino};
  }

  bool operator==(const FileIdentity&) const = default;
};

enum class DescriptorTable : std::uint8_t { own, shared_with_application };

/// Which descriptor table the calling thread uses. A `Thread` inherits the value from its starter.
inline DescriptorTable& table_of_thread() noexcept {
  static constinit thread_local DescriptorTable table = DescriptorTable::shared_with_application;
  return table;
}

/// Owns a descriptor, and never uses or closes a number that has come to mean another file.
///
/// That can happen when the agent must share the application's table and the application closes
/// every descriptor. The inode usually shows it, but all perf events and eventfds have the same
/// inode. So the open file is also marked with an `F_SETSIG` value that no program uses, and that
/// has no effect without `O_ASYNC`.
class Descriptor {
 public:
  Descriptor() = default;

  /// Takes ownership of `fd`, which a call has just returned. If it is negative, the error has
  /// `what` and the present `errno`.
  static Result<Descriptor> adopt(long fd, std::string_view what) {
    if (fd < 0) return system_error(what, errno);
    return Descriptor{static_cast<int>(fd)};
  }

  Descriptor(Descriptor&& other) noexcept { swap(other); }
  Descriptor& operator=(Descriptor other) noexcept {
    swap(other);
    return *this;
  }
  ~Descriptor() {
    if (const int fd = get(); fd >= 0) ::close(fd);
  }

  /// The number, or -1 if it is no longer ours. In a shared table the check costs two system calls.
  [[nodiscard]] int get() const noexcept {
    if (fd_ < 0 || table_ != table_of_thread()) return -1;
    const bool ours = table_ == DescriptorTable::own ||
                      (::fcntl(fd_, F_GETSIG) == mark_ && FileIdentity::of(fd_) == identity_);
    return ours ? fd_ : -1;
  }

  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  explicit Descriptor(int fd) noexcept : fd_{fd}, table_{table_of_thread()} {
    if (table_ == DescriptorTable::own) return;
    identity_ = FileIdentity::of(fd);
    ::fcntl(fd, F_SETSIG, SIGSTKFLT);
    mark_ = ::fcntl(fd, F_GETSIG);
  }

  void swap(Descriptor& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(table_, other.table_);
    std::swap(mark_, other.mark_);
    std::swap(identity_, other.identity_);
  }

  int fd_ = -1;
  DescriptorTable table_ = DescriptorTable::shared_with_application;
  int mark_ = 0;
  std::optional<FileIdentity> identity_;
};

/// Gives the calling thread, and those that it starts, an empty descriptor table of their own. The
/// application can then neither close our descriptors nor pass them to a child. Where the kernel
/// lacks the call or a filter denies it, the table stays shared.
inline DescriptorTable isolate_descriptors() noexcept {
  if (!may_call(SYS_close_range) || ::close_range(0, ~0U, CLOSE_RANGE_UNSHARE) != 0)
    return DescriptorTable::shared_with_application;

  // A library that prints to standard error must not hit a recording that took number 2.
  for (int standard = 0; standard < 3; ++standard) {
    if (::open("/dev/null", O_RDWR | O_CLOEXEC) < 0) ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  }
  return table_of_thread() = DescriptorTable::own;
}

/// How many descriptors the agent may hold. In a shared table it leaves most to the application.
inline std::size_t descriptor_budget(DescriptorTable table) noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const std::size_t allowed = std::min<rlim_t>(limit.rlim_cur, 1U << 20U);
  return table == DescriptorTable::own ? allowed : allowed / 4;
}

/// Wakes a thread that sleeps in `poll`. Only threads with the same table can use it.
class Wakeup {
 public:
  static Result<Wakeup> create() {
    auto fd = Descriptor::adopt(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
    if (!fd) return fd.error();
    return Wakeup{std::move(*fd)};
  }

  void signal() const noexcept { ::eventfd_write(fd_.get(), 1); }

  void clear() const noexcept {
    eventfd_t count = 0;
    ::eventfd_read(fd_.get(), &count);
  }

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

 private:
  explicit Wakeup(Descriptor fd) noexcept : fd_{std::move(fd)} {}

  Descriptor fd_;
};

}  // namespace sideband::detail
