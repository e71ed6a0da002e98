#pragma once

// A host that includes <linux/fs.h> first has a macro with the name of one of the queue's members.
#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE
#include <concurrentqueue.h>
#pragma pop_macro("BLOCK_SIZE")

#include <atomic>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "sideband/detail/capture/sample_log.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/output/batch_assembler.hpp"

namespace sideband::detail {

/// What the capture thread hands to the output thread.
struct CapturedBatch {
  SampleLog samples;
  BatchSpan span;
  Health health;
  std::vector<ProgramRecord> programs;  ///< To be listed, whether sampled or not.
  std::vector<ProbeRecord> probes;
  FlushTicket flush{};  ///< The latest flush that this batch satisfies.
};

/// Carries batches from one producer to one consumer, in order.
class BatchQueue {
 public:
  /// Each interval makes a batch of each of so many kinds.
  explicit BatchQueue(std::size_t kinds) : max_batches_{2 * kinds} {}

  /// The producer should hold its batch back, unless it is the last.
  [[nodiscard]] bool full() const noexcept { return queue_.size_approx() >= max_batches_; }

  void push(std::unique_ptr<CapturedBatch> batch) {
    if (!queue_.enqueue(producer_, std::move(batch))) throw std::bad_alloc{};
  }

  /// Null if there is none.
  std::unique_ptr<CapturedBatch> pop() {
    std::unique_ptr<CapturedBatch> batch;
    queue_.try_dequeue_from_producer(producer_, batch);
    return batch;
  }

  /// Nothing more will be pushed.
  void close() noexcept { closed_.store(true); }
  [[nodiscard]] bool closed() const noexcept { return closed_.load(); }

 private:
  std::size_t max_batches_;

  moodycamel::ConcurrentQueue<std::unique_ptr<CapturedBatch>> queue_{2 * max_batches_};
  /// Without a token the queue would register a thread-exit handler, under the loader's lock.
  moodycamel::ProducerToken producer_{queue_};
  std::atomic<bool> closed_{false};
};

}  // namespace sideband::detail
