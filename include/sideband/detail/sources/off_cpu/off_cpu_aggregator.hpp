#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/kept_stack.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/perf/task_names.hpp"

namespace sideband::detail {

/// Turns context switches into an off-CPU profile. For the capture thread.
///
/// Every wait is measured. A long one, and a sampled short one, is stored as it was. The others are
/// added up, and stored as an estimate under the stack and labels of a sampled wait of the same
/// thread, at the same place, and of a similar length. A place is a stack pointer and an
/// instruction. So totals are exact, and no request is charged with another's waits.
class OffCpuAggregator {
 public:
  OffCpuAggregator(BatchBuilder& batch, LabelReader& labels, TaskNames& names,
                   bool with_stacks) noexcept
      : batch_{&batch}, labels_{&labels}, names_{&names}, with_stacks_{with_stacks} {}

  /// False for the agent's threads, whose waits would only hide the application's.
  bool follows(TaskId thread) { return state_of(thread).followed; }

  /// The records for this and `note_stack` come just before the switch that they belong to.
  void note_place(TaskId thread, Bytes registers) {
    ByteReader reader{registers};
    reader.take(8);
    ThreadWaits& state = state_of(thread);
    state.frame_pointer = reader.read<std::uint64_t>();
    for (state.place = 0; !reader.rest().empty();)
      state.place = mix(state.place, reader.read<std::uint64_t>());
  }

  void note_stack(TaskId thread, std::span<const Frame> frames, std::optional<Cut> cut) {
    state_of(thread).stack = KeptStack::of(frames, cut);
  }

  /// Without a filter that picks the stacks, any wait may be the first to go without one.
  void expect_unsampled_waits() noexcept { expects_unsampled_ = true; }

  /// How soon `read_long_waits` should be called again.
  [[nodiscard]] Nanos max_sleep() const noexcept {
    const Instant lately = now() - std::chrono::seconds{5};
    if (unsampled_at_ < lately) return Nanos::max();
    return std::chrono::milliseconds{missed_at_ < lately ? 10 : 3};
  }

  /// A wait's length is not known when it is sampled. So for those that have grown long, this calls
  /// `read(thread, child, frame_pointer)`, which returns the sleeping thread's stack or null. That
  /// is believed once the records show that the thread was still asleep afterwards.
  template <class Read>
  void read_long_waits(Instant until, Read read) {
    if (until >= second_ + std::chrono::seconds{1}) {
      second_ = until;
      reads_ = 0;
      for (auto& [id, thread] : threads_) thread.reads = 0;
    }
    for (auto& [id, thread] : threads_) {
      if (!thread.since || thread.stack || thread.preempted || thread.read_at >= thread.began ||
          until - thread.began < kLongWait * 3 / 5 || thread.reads >= kMaxReadsOfThread ||
          reads_ >= kMaxReads)
        continue;
      ++thread.reads;
      ++reads_;
      thread.read_stack = read(id, thread.child, thread.frame_pointer);
      thread.read_at = now();
    }
  }

  /// Takes a `SWITCH` record. `child` is as for `SampleOwner`.
  void on_switch(const Record& record, TaskId child = {}) {
    ThreadWaits& thread = state_of(record.origin.thread);
    if (!thread.followed) return;
    thread.child = child;
    if ((record.flags & PERF_RECORD_MISC_SWITCH_OUT) != 0) {
      if (record.origin.time() >= end_) return;
      thread.since = thread.began = record.origin.time();
      thread.counted = false;
      if (!thread.stack || expects_unsampled_) unsampled_at_ = thread.began;
      thread.checkpointed = {};
      thread.preempted = (record.flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) != 0;
      if (thread.preempted) thread.place = 0;  // It can happen anywhere.
      return;
    }
    if (thread.since) account(record.origin.thread, thread, record.origin.time());
    thread.since.reset();
    thread.stack.reset();
    thread.read_stack.reset();
  }

  void on_exit(TaskId thread, Instant time) {
    const auto known = threads_.find(thread);
    if (known == threads_.end()) return;
    write_pending(thread, known->second, time);
    threads_.erase(known);
  }

  /// From then on the application only waits for the agent to stop.
  void ignore_from(Instant time) noexcept { end_ = time; }

  void on_rename(TaskId thread) { state_of(thread).followed = is_applications(thread); }

  /// Call it when records after `time` were lost: a thread that seems to wait may be running, or
  /// waiting elsewhere. One that had been asleep for over a second, and is asleep now, is taken to
  /// be in the same wait.
  void recheck_open_waits(Instant time) {
    for (auto& [id, thread] : threads_) {
      if (!thread.since) continue;
      if (*thread.since < time) account(id, thread, time);
      const std::string number = std::to_string(raw(id));
      const auto stat = read_task_stat(concat("/proc/", number, "/task/", number, "/stat"));
      const bool running = !stat || stat->state == 'R';
      if (running) thread.since.reset();
      const bool was_ready = std::exchange(thread.preempted, false);
      if (!running && !was_ready && time - thread.began > std::chrono::seconds{1}) continue;
      thread.stack.reset();
      thread.read_stack.reset();
      thread.place = 0;
    }
  }

  /// Gives the checkpoint the long waits that are still going on, so that a service which hangs and
  /// is killed shows where. The batch gets each of them whole, when it ends.
  void checkpoint(Instant time) {
    for (auto& [id, thread] : threads_) {
      if (!thread.since || time - *thread.since < kLongWait) continue;
      const Nanos length = time - *thread.since;
      believe_read_stack(thread, time);
      const KeptStack& stack =
          thread.stack ? *thread.stack : borrowed_stack(thread, key_of(thread, length));
      const SampleOwner owner{Scope::self, id, names_->name(id), thread.child};
      batch_->add_to_checkpoint({stack.frames, stack.cut, owner, labels_->at(id, *thread.since),
                                 time, length.count(), own_labels(thread, stack), 0,
                                 std::exchange(thread.checkpointed, length).count()});
    }
  }

  /// Waits that are still going on count up to `end`, and go on in the next batch.
  void end_batch(Instant end) {
    for (auto& [id, thread] : threads_) {
      if (thread.since && *thread.since < end) account(id, thread, end, /*goes_on=*/true);
      write_pending(id, thread, end);
    }
  }

 private:
  /// From here on a wait gets an entry of its own, with its own time and labels.
  static constexpr Nanos kLongWait = std::chrono::milliseconds{5};
  static constexpr int kMaxReadsOfThread = 50;  ///< In a second, as is the next.
  static constexpr int kMaxReads = 500;
  static constexpr std::size_t kMaxGroups = 256;
  static constexpr std::size_t kMaxThreads = 65536;

  /// A thread's waits at one place, of lengths within a factor of two.
  struct Group {
    std::shared_ptr<const KeptStack> stack;  ///< Of the latest sampled one, as are the labels.
    ThreadLabels labels;
    Nanos pending{};  ///< Not yet in the batch.
    std::int64_t pending_waits = 0;
    std::uint64_t seen = 0;  ///< In this batch, as is the next.
    std::uint64_t seen_with_stack = 0;
  };

  /// The place, whether they were preemptions, and the class of length.
  using GroupKey = std::tuple<std::uint64_t, bool, unsigned>;

  struct ThreadWaits {
    bool followed = false;
    TaskId child = {};
    Instant began = {};
    std::optional<Instant> since = {};  ///< Of the part of its wait that is not yet accounted for.
    Nanos checkpointed = {};            ///< How much of that part checkpoints have.
    bool preempted = false;
    bool counted = false;  ///< An earlier batch has the first part of the wait.
    std::uint64_t place = 0;
    std::optional<std::uint64_t> frame_pointer = {};
    std::shared_ptr<const KeptStack> stack = {};
    std::shared_ptr<const KeptStack> read_stack = {};  ///< It may have woken before `read_at`.
    Instant read_at = {};
    int reads = 0;
    std::map<GroupKey, Group> groups = {};
  };

  bool is_applications(TaskId thread) {
    const std::string& name = names_->name(thread);
    return !is_agent_thread_name(name) && !is_kernel_thread_name(name);
  }

  ThreadWaits& state_of(TaskId thread) {
    if (threads_.size() > kMaxThreads) threads_.clear();  // Their ends were lost.
    const auto [entry, is_new] = threads_.try_emplace(thread);
    if (is_new) entry->second.followed = is_applications(thread);
    return entry->second;
  }

  static GroupKey key_of(const ThreadWaits& thread, Nanos length) noexcept {
    return {
        thread.place, thread.preempted,
        static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(length.count()) >> 12U))};
  }

  static LabelView wait_label(bool preempted) noexcept {
    return {key::kWait, preempted ? "preempted" : "blocked"};
  }

  /// The group with a stack that is most like `key`'s; null if the place has none.
  static const Group* nearest_sampled(const ThreadWaits& thread, const GroupKey& key) {
    const auto [place, preempted, length] = key;
    const Group* nearest = nullptr;
    for (auto at = thread.groups.lower_bound({place, preempted, 0});
         at != thread.groups.end() && at->first <= GroupKey{place, preempted, 64}; ++at) {
      if (at->second.stack && (nearest == nullptr || at->first <= key)) nearest = &at->second;
    }
    return nearest;
  }

  /// Whether a wait without a stack should get an entry all the same, so that its labels are
  /// sampled. Where there are stacks, the group must first have a millisecond of pending time.
  bool samples_labels(const ThreadWaits& thread, const GroupKey& key, const Group& group) {
    constexpr std::uint64_t kEnough = 16;
    random_ = mix(random_, group.seen);
    if (group.seen_with_stack >= kEnough || random_ % group.seen >= kEnough) return false;
    return !with_stacks_ || (group.pending >= std::chrono::milliseconds{1} &&
                             nearest_sampled(thread, key) != nullptr);
  }

  [[nodiscard]] const KeptStack& borrowed_stack(const ThreadWaits& thread,
                                                const GroupKey& key) const {
    const Group* const sampled = nearest_sampled(thread, key);
    return sampled != nullptr ? *sampled->stack : missing_;
  }

  [[nodiscard]] std::array<LabelView, 2> own_labels(const ThreadWaits& thread,
                                                    const KeptStack& stack) const noexcept {
    return {wait_label(thread.preempted),
            {key::kBorrowedStack, thread.stack || &stack == &missing_ ? "" : "yes"}};
  }

  static void believe_read_stack(ThreadWaits& thread, Instant asleep_until) {
    if (thread.read_stack && thread.read_at < asleep_until)
      thread.stack = std::move(thread.read_stack);
  }

  /// Each part of a wait that `goes_on` in the next batch is stored as it was, so that a reader can
  /// join them.
  void account(TaskId id, ThreadWaits& thread, Instant end, bool goes_on = false) {
    const Instant start = *std::exchange(thread.since, end);
    const Nanos length = std::max(end - start, Nanos{});
    if (thread.groups.size() >= kMaxGroups) {
      write_pending(id, thread, end);
      thread.groups.clear();
    }
    believe_read_stack(thread, end);
    const GroupKey key = key_of(thread, length);
    Group& group = thread.groups[key];
    const std::int64_t count = std::exchange(thread.counted, true) ? 0 : 1;
    ++group.seen;
    // Where places are not known, one wait's stack says nothing of another's.
    if (thread.stack && with_stacks_) {
      group.stack = thread.stack;
      ++group.seen_with_stack;
    }
    const bool sampled = thread.stack || samples_labels(thread, key, group);
    if (sampled || group.seen == 1) group.labels = labels_->at(id, start).without_ids();
    if (!sampled && !goes_on && count != 0 && length < kLongWait) {
      group.pending += length;
      ++group.pending_waits;
      return;
    }
    if (!thread.stack && !thread.preempted && length >= kLongWait &&
        thread.reads < kMaxReadsOfThread)
      missed_at_ = end;
    if (sampled) write_estimate(id, thread, key, group, start);
    const KeptStack& stack = thread.stack ? *thread.stack : borrowed_stack(thread, key);
    const SampleOwner owner{Scope::self, id, names_->name(id), thread.child};
    batch_->add({stack.frames, stack.cut, owner, labels_->at(id, start), end, length.count(),
                 own_labels(thread, stack), count,
                 std::min(std::exchange(thread.checkpointed, {}), length).count()});
  }

  void write_estimate(TaskId id, const ThreadWaits& thread, const GroupKey& key, Group& group,
                      Instant time) {
    if (group.pending == Nanos{}) return;
    const KeptStack& stack = borrowed_stack(thread, key);
    const std::array<LabelView, 2> own{wait_label(std::get<bool>(key)), {key::kEstimated, "yes"}};
    const SampleOwner owner{Scope::self, id, names_->name(id), thread.child};
    batch_->add({stack.frames, stack.cut, owner, group.labels, time,
                 std::exchange(group.pending, {}).count(), own,
                 std::exchange(group.pending_waits, 0)});
  }

  /// Writes what is pending, and forgets the groups that this batch has not seen.
  void write_pending(TaskId id, ThreadWaits& thread, Instant time) {
    for (auto& [key, group] : thread.groups) write_estimate(id, thread, key, group, time);
    std::erase_if(thread.groups, [](const auto& entry) { return entry.second.seen == 0; });
    for (auto& [key, group] : thread.groups) group.seen = group.seen_with_stack = 0;
  }

  BatchBuilder* batch_;
  LabelReader* labels_;
  TaskNames* names_;
  bool with_stacks_;
  bool expects_unsampled_ = false;
  Instant end_ = Instant::max();
  Instant unsampled_at_;
  Instant missed_at_;  ///< When a long wait last ended without its stack.
  Instant second_;
  int reads_ = 0;
  KeptStack missing_{{with_stacks_ ? Frame::unsampled() : Frame::no_stack()}};
  std::uint64_t random_ = 0;
  std::unordered_map<TaskId, ThreadWaits> threads_;
};

}  // namespace sideband::detail
