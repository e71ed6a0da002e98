#pragma once

// An application that includes <linux/fs.h> first has a macro with the name of one of the queue's
// members.
#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE
#include <concurrentqueue.h>
#pragma pop_macro("BLOCK_SIZE")

#include <atomic>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/batch_timer.hpp"
#include "sideband/detail/core/control.hpp"

namespace sideband::detail {

/// What the capture thread hands to the output thread.
struct CapturedInterval {
  TimeSpan span;
  std::vector<CapturedBatch> batches;  ///< One of each kind that is on, the main kind first.
  std::optional<FlushTicket> flush;    ///< The latest flush that waits for these.
  CutTicket cut{};                     ///< The latest that was asked for before their end.
  /// The batches go on, and these have their samples since the last checkpoint.
  bool is_checkpoint = false;
};

/// Carries intervals from one producer to one consumer, in order.
class BatchQueue {
 public:
  /// The producer should go on with its batches, unless they are the last.
  [[nodiscard]] bool full() const noexcept { return queue_.size_approx() >= kMaxIntervals; }

  [[nodiscard]] bool empty() const noexcept { return queue_.size_approx() == 0; }

  void push(std::unique_ptr<CapturedInterval> interval) {
    if (!queue_.enqueue(producer_, std::move(interval))) throw std::bad_alloc{};
  }

  /// Null if there is none.
  std::unique_ptr<CapturedInterval> pop() {
    std::unique_ptr<CapturedInterval> interval;
    queue_.try_dequeue_from_producer(producer_, interval);
    return interval;
  }

  /// Nothing more will be pushed.
  void close() noexcept { closed_.store(true); }
  [[nodiscard]] bool closed() const noexcept { return closed_.load(); }

 private:
  static constexpr std::size_t kMaxIntervals = 2;

  moodycamel::ConcurrentQueue<std::unique_ptr<CapturedInterval>> queue_{2 * kMaxIntervals};
  /// Without a token the queue would register a thread-exit handler, under the loader's lock.
  moodycamel::ProducerToken producer_{queue_};
  std::atomic<bool> closed_{false};
};

}  // namespace sideband::detail
