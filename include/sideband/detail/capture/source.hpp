#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "sideband/detail/capture/capture_context.hpp"
#include "sideband/detail/perf/ring_set.hpp"

namespace sideband::detail {

/// A record, and the ring that it came from.
struct RingRecord {
  const Record& record;
  const RingSet& rings;
  std::size_t ring;  ///< An index into `rings.members()`.
  /// The one that was running, if it is the target's. In `on_record` it is null only for a loss.
  Process* process;
};

/// A change among the target's threads and children.
struct TaskEvent {
  enum class Type : std::uint8_t { thread_started, process_forked, exited, renamed };

  Type type;
  TaskId thread;
  Instant time;
};

/// The part of a source's work that is too slow for the capture thread. It is made, used and
/// destroyed on the output thread.
class OutputTask {
 public:
  OutputTask() = default;
  OutputTask(const OutputTask&) = delete;
  OutputTask& operator=(const OutputTask&) = delete;
  virtual ~OutputTask() = default;

  /// Adds to a batch or checkpoint of any kind, before its frames get names.
  virtual void complete(CapturedBatch& batch) = 0;
  /// Follows that for a batch, but not for a checkpoint.
  virtual void end_batch(Health& health) = 0;

  /// Called whenever the output thread wakes. Returns when it must wake next, if at all.
  virtual std::optional<Instant> run() = 0;
};

/// Produces the samples of one feature, and adds them to its `CaptureContext`'s batches. A source
/// overrides only what it needs: one without perf rings does its work in `after_records`.
///
/// It is opened, called and destroyed on the capture thread, and may start threads of its own.
class Source {
 public:
  /// How a source wants to change its rings.
  enum class Change : std::uint8_t { none, within_batch, between_batches };

  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  // The start.

  /// The application waits at its start until all sources are ready, for at most five seconds.
  [[nodiscard]] virtual bool is_ready() const { return true; }
  /// Called once before any record is read, for work that need not delay the application.
  virtual void start() {}
  /// Called once, on the output thread. The result may be null.
  virtual Result<std::unique_ptr<OutputTask>> make_output_task() {
    return std::unique_ptr<OutputTask>{};
  }

  // When the capture thread wakes.

  /// The rings whose records it wants. All sources' rings are read as one stream, in time order.
  virtual void add_rings(std::vector<RingSet*>& /*rings*/) {}
  /// Further descriptors that wake the capture thread when they are readable.
  virtual void add_wakeup_fds(std::vector<int>& /*fds*/) {}
  /// How long the capture thread may sleep if nothing wakes it.
  [[nodiscard]] virtual Nanos max_sleep() const { return Nanos::max(); }
  /// Called after each sleep. An error stops the agent.
  virtual Result<void> maintain() { return {}; }

  // A round of reading, up to the time `until`, in the order of the calls.

  /// For `Target::settled`, which is the earliest answer of all sources.
  [[nodiscard]] virtual Instant settled_until(Instant until) const { return until; }
  virtual void before_records(Instant /*until*/) {}
  /// False for a record of its rings that repeats another. It sees other processes' too.
  virtual bool accepts(const RingRecord& /*next*/) { return true; }
  /// Gets the accepted records of its rings, but for those about mappings and tasks.
  virtual void on_record(const RingRecord& /*next*/) {}
  /// Gets these from any source's rings.
  virtual void on_task_event(const TaskEvent& /*event*/) {}
  virtual void after_records(Instant /*until*/) {}

  // The end of a batch.

  /// Whether it holds so much, outside the batches, that they should end now.
  [[nodiscard]] virtual bool should_flush() const { return false; }
  /// Adds what a batch would need if the process died now. The batch itself goes on.
  virtual void checkpoint(Instant /*time*/) {}
  /// The next `end_batch` is the last. The application asked for that at `asked_at`.
  virtual void on_stop(Instant /*asked_at*/) {}
  /// Adds what it has held back. The records up to `end` have been read.
  virtual void end_batch(Instant /*end*/) {}

  // Changes of its rings.

  /// Covers a CPU that has come online.
  virtual Result<void> add_cpu(Cpu /*cpu*/) { return {}; }
  /// Unless the answer is `none`, the records up to some time are read, the batch ends there if
  /// the source asked for that, and `apply_change` gets that time.
  virtual Change prepare_change() { return Change::none; }
  virtual void apply_change(Instant /*time*/) {}
};

using Sources = std::vector<std::unique_ptr<Source>>;

/// How to open a source. It is made once, on the application's thread, and is used again by a
/// child that takes over.
struct SourceFactory {
  std::size_t descriptors_per_cpu = 0;  ///< They are set aside for it.
  /// Empty if the settings leave the source off. A source that the kernel denies adds a note and
  /// returns null; an error keeps the whole agent from starting.
  std::function<Result<std::unique_ptr<Source>>(CaptureContext&)> open = {};
  /// For a source that can be switched while the agent runs. It has no output task.
  bool (*is_wanted)(const LiveSettings&) = nullptr;
};

}  // namespace sideband::detail
