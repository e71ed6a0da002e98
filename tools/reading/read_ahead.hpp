#pragma once

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "console.hpp"
#include "sideband/profile/recording_reader.hpp"

namespace sideband::tool {

/// Decodes a file's next few batches on another thread. The reader is its own while it lives.
class ReadAhead {
 public:
  struct Batch {
    Profile profile;
    std::uint64_t start = 0;  ///< In the file, as is `end`.
    std::uint64_t end = 0;
  };

  explicit ReadAhead(RecordingReader& reader) : thread_{[this, &reader] { run(reader); }} {}
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;

  ~ReadAhead() {
    finish(nullptr);
    thread_.join();
  }

  /// Null at the end of the file. It is valid until the next call.
  Batch* next() {
    std::unique_lock lock{mutex_};
    released_ = taken_;
    changed_.notify_one();
    changed_.wait(lock, [&] { return taken_ < filled_ || finished_; });
    if (failure_) std::rethrow_exception(failure_);
    return taken_ < filled_ ? &slots_[taken_++ % slots_.size()] : nullptr;
  }

 private:
  void run(RecordingReader& reader) {
    try {
      for (Batch* slot = free_slot(); slot != nullptr; slot = free_slot()) {
        std::optional<Profile> batch = reader.next(std::move(slot->profile));
        if (!batch) break;
        *slot = {std::move(*batch), reader.offset(), reader.position()};
        const std::lock_guard lock{mutex_};
        ++filled_;
        changed_.notify_one();
      }
      finish(nullptr);
    } catch (const std::exception&) {
      finish(std::current_exception());
    }
  }

  Batch* free_slot() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return filled_ - released_ < slots_.size() || finished_; });
    return finished_ ? nullptr : &slots_[filled_ % slots_.size()];
  }

  void finish(std::exception_ptr failure) {
    const std::lock_guard lock{mutex_};
    finished_ = true;
    failure_ = std::move(failure);
    changed_.notify_one();
  }

  std::array<Batch, 3> slots_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t filled_ = 0;
  std::size_t taken_ = 0;
  std::size_t released_ = 0;
  bool finished_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace sideband::tool
