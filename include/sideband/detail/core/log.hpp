#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/condition.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/text.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/os/time_text.hpp"

namespace sideband::detail {

/// Any thread writes messages; one thread that has the application's descriptor table delivers
/// them. A stalled terminal or callback therefore stalls nothing else.
class Log {
 public:
  /// The default is for a thread of the application's.
  explicit Log(const Config& config,
               std::optional<FileIdentity> standard_error = FileIdentity::of(STDERR_FILENO))
      : level_{config.log},
        callback_{config.log_callback},
        file_{config.log_file},
        standard_error_{standard_error} {}

  void write(LogLevel level, std::string_view message) {
    if (level > level_) return;
    const std::lock_guard lock{mutex_};
    if (waiting_.size() < kMaxWaiting) waiting_.emplace_back(level, printable(message));
    changed_.notify();
  }

  /// A warning that needs no allocation. `message` is a literal.
  void write_last(const char* message) {
    if (LogLevel::warn > level_) return;
    const std::lock_guard lock{mutex_};
    last_ = message;
    changed_.notify();
  }

  /// Lets `deliver` return once it has nothing left.
  void close() {
    const std::lock_guard lock{mutex_};
    closed_ = true;
    changed_.notify();
  }

  /// No call of the callback begins after this, since what it refers to may be gone.
  void abandon() noexcept { abandoned_.store(true); }

  /// The body of the logging thread.
  void deliver() {
    if (!file_.empty() && !callback_ && level_ != LogLevel::off)
      run_with_own_descriptors("sideband-file", [&] { deliver_to_file(); });
    for (Messages messages; !(messages = take()).empty();) {
      for (const auto& [level, message] : messages) emit(level, message);
    }
  }

 private:
  using Messages = std::vector<std::pair<LogLevel, std::string>>;

  static constexpr std::size_t kMaxWaiting = 128;

  /// Waits for some. Empty once the log is closed.
  Messages take() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return closed_ || !waiting_.empty() || last_ != nullptr; });
    if (last_ != nullptr) waiting_.emplace_back(LogLevel::warn, std::exchange(last_, nullptr));
    return std::exchange(waiting_, {});
  }

  [[nodiscard]] Result<Descriptor> open_file() const {
    return Descriptor::adopt(
        ::open(file_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
               0640),
        file_);
  }

  /// It opens the file anew for each message, in case it has been rotated. A service that has
  /// dropped its privileges goes on with the one that it has.
  void deliver_to_file() {
    auto file = open_file();
    if (!file)
      return write(LogLevel::warn, concat("SIDEBAND_LOG_FILE is not used: ", file.error().message));
    file_ = absolute_path(file_);
    unshare_filesystem_context();
    for (Messages messages; !(messages = take()).empty();) {
      if (auto again = open_file()) file = std::move(again);
      for (const auto& [level, message] : messages) {
        const std::string line = concat(utc_text(wall_now()), " sideband[",
                                        std::to_string(raw(own_process())), "]: ", message, "\n");
        [[maybe_unused]] const ssize_t written = ::write(file->get(), line.data(), line.size());
      }
    }
  }

  void emit(LogLevel level, const std::string& message) const noexcept {
    try {
      if (abandoned_.load()) return;
      if (callback_) {
        const RaceChecks checks{RaceChecks::Code::application};
        return callback_(level, message);
      }
      // After an application closes everything, descriptor 2 may be one of its data files.
      if (!standard_error_ || FileIdentity::of(STDERR_FILENO) != standard_error_) return;
      const std::string line = concat("sideband: ", message, "\n");
      [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
    } catch (...) {
      // A callback that throws loses its own message only.
    }
  }

  LogLevel level_;
  std::function<void(LogLevel, std::string_view)> callback_;
  std::string file_;
  std::optional<FileIdentity> standard_error_;

  std::mutex mutex_;
  Condition changed_;
  Messages waiting_;
  const char* last_ = nullptr;
  bool closed_ = false;
  std::atomic<bool> abandoned_{false};
};

}  // namespace sideband::detail
