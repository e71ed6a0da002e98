#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

#include "sideband/detail/core/control.hpp"

namespace sideband::detail {

/// Keeps the figures of the batches that wait for their upload. For any thread.
class BacklogMeter {
 public:
  explicit BacklogMeter(Control& control) noexcept : control_{&control} {}

  void add(std::uint64_t sequence, std::size_t bytes) {
    const std::lock_guard lock{mutex_};
    // In a long outage, one entry stands for several batches.
    if (waiting_.empty() || waiting_.back().batches > waiting_.size() / 1024)
      waiting_.push_back({now()});
    Entry& last = waiting_.back();
    last = {last.ready_at, sequence, last.batches + 1, last.bytes + bytes};
    ++own_.batches;
    own_.bytes += bytes;
    publish();
  }

  void note_delivery() {
    const std::lock_guard lock{mutex_};
    own_.delivered_at = wall_now();
    publish();
  }

  /// `adopted` counts those of ended processes.
  void update(std::uint64_t first_unfinished, std::uint64_t adopted) {
    const std::lock_guard lock{mutex_};
    for (; !waiting_.empty() && waiting_.front().last_sequence < first_unfinished;
         waiting_.pop_front()) {
      own_.batches -= waiting_.front().batches;
      own_.bytes -= waiting_.front().bytes;
    }
    adopted_ = adopted;
    publish();
  }

 private:
  struct Entry {
    Instant ready_at;
    std::uint64_t last_sequence = 0;
    std::uint64_t batches = 0;
    std::uint64_t bytes = 0;
  };

  void publish() {
    own_.oldest = waiting_.empty() ? std::nullopt : std::optional{waiting_.front().ready_at};
    UploadBacklog all = own_;
    all.batches += adopted_;
    control_->set_backlog(all);
  }

  Control* control_;
  std::mutex mutex_;
  std::deque<Entry> waiting_;
  UploadBacklog own_;
  std::uint64_t adopted_ = 0;
};

}  // namespace sideband::detail
