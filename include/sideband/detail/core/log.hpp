#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/condition.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Any thread writes messages; one thread that has the application's descriptor table delivers
/// them. A stalled terminal or callback therefore stalls nothing else.
class Log {
 public:
  /// The default is for a thread of the application's.
  explicit Log(const Config& config,
               std::optional<FileIdentity> standard_error = FileIdentity::of(STDERR_FILENO))
      : level_{config.log}, callback_{config.log_callback}, standard_error_{standard_error} {}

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
    for (;;) {
      std::unique_lock lock{mutex_};
      changed_.wait(lock, [&] { return closed_ || !waiting_.empty() || last_ != nullptr; });
      if (last_ != nullptr) waiting_.emplace_back(LogLevel::warn, std::exchange(last_, nullptr));
      const auto messages = std::exchange(waiting_, {});
      lock.unlock();
      if (messages.empty()) return;
      for (const auto& [level, message] : messages) emit(level, message);
    }
  }

 private:
  static constexpr std::size_t kMaxWaiting = 128;

  void emit(LogLevel level, const std::string& message) const noexcept {
    try {
      if (abandoned_.load()) return;
      if (callback_) return callback_(level, message);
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
  std::optional<FileIdentity> standard_error_;

  std::mutex mutex_;
  Condition changed_;
  std::vector<std::pair<LogLevel, std::string>> waiting_;
  const char* last_ = nullptr;
  bool closed_ = false;
  std::atomic<bool> abandoned_{false};
};

}  // namespace sideband::detail
