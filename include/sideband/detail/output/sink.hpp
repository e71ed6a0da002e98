#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/core/control.hpp"
#include "sideband/detail/output/batch_encoder.hpp"
#include "sideband/detail/tree/tree_memory.hpp"

namespace sideband::detail {

/// A call of `flush` that waits for several pieces of work, such as each batch in each sink. It
/// returns once all are done, with the first error among them. For any thread.
class PendingFlush {
 public:
  /// It begins with one piece, which its creator finishes after handing out the others.
  PendingFlush(Control& control, FlushTicket ticket) noexcept
      : control_{&control}, ticket_{ticket} {}

  void add_work() {
    const std::lock_guard lock{mutex_};
    ++unfinished_;
  }

  void finish_work(const Result<void>& outcome) {
    const std::lock_guard lock{mutex_};
    if (outcome_) outcome_ = outcome;
    if (--unfinished_ == 0) control_->finish_flush(ticket_, outcome_);
  }

 private:
  Control* control_;
  FlushTicket ticket_;
  std::mutex mutex_;
  unsigned unfinished_ = 1;
  Result<void> outcome_;
};

struct SinkContext {
  Control& control;
  DescriptorTable table;
  std::string writer;                ///< What tells this process's files from others'.
  const TreeMemory* tree = nullptr;  ///< Null for an agent outside its target.
  /// Set by a sink that has found the samples of a process that died, for the sinks after it.
  bool recovered_samples = false;
};

/// A place where batches go.
///
/// It is made and destroyed on the capture thread. Everything from `open` to `close` happens on the
/// output thread, which a sink must not keep waiting for a network.
class Sink {
 public:
  /// Gets the outcome of a write, once, on any thread.
  using Done = std::function<void(const Result<void>&)>;

  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  /// For messages. Any thread may ask.
  [[nodiscard]] virtual std::string place() const = 0;

  /// An error stops the agent, so a place that cannot be reached is none: keep trying.
  virtual Result<void> open(SinkContext& context) = 0;
  /// `done` is empty unless a flush waits for the batch.
  virtual void write(const EncodedBatch& batch, const Health& health, Done done) = 0;
  /// Follows the batches of one interval. They ended after the request `cut`.
  virtual void end_interval(CutTicket /*cut*/) {}
  /// Whether it can keep an unfinished batch's samples through a sudden end. Any thread may ask.
  [[nodiscard]] virtual bool wants_checkpoints() const { return false; }
  /// Gets the samples since the last checkpoint, under the number that their batch will have.
  virtual void checkpoint(const StoredBatch& /*checkpoint*/) {}
  /// Called last, even if `open` was not, or failed. The capture thread may call it once more.
  virtual void close() = 0;

  /// As `Health::io` says it.
  [[nodiscard]] virtual std::string_view io_name() const = 0;
  /// The samples that it has had to drop since the last call.
  virtual SampleLoss take_lost() { return {}; }
  /// Adds its own counts since the last call, for the next main batch to store.
  virtual void report(Health& /*health*/) {}
};

using Sinks = std::vector<std::unique_ptr<Sink>>;

/// Makes a sink, once in each process that the agent follows. Empty if the settings leave it off.
using SinkFactory = std::function<std::unique_ptr<Sink>()>;

}  // namespace sideband::detail
