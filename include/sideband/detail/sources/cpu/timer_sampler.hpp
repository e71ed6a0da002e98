#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "sideband/detail/capture/capture_context.hpp"
#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sources/cpu/cpu_sample.hpp"
#include "sideband/detail/sources/cpu/thread_timers.hpp"
#include "sideband/detail/sources/cpu/tick_correction.hpp"

namespace sideband::detail {

/// Reads the samples that the timers of the tree's processes leave in its pools. For the capture
/// thread. A record may be anything that a child has written.
class TimerSampler {
 public:
  /// Whether a sample counts: `if_deep` is for one that a perf sample would not have held.
  enum class Use : std::uint8_t { never, if_deep, always };

  /// The target has a tree with pools.
  TimerSampler(CaptureContext& context, TimerMode mode)
      : context_{&context},
        tree_{context.target.options.tree},
        mode_{mode},
        correction_{context.clock.period} {}

  /// Has the threads that its mode covers start their timers.
  Result<void> start() {
    ThreadTimers::set_period(context_->clock.period);
    tree_->header().timer_mode.store(mode_);
    auto started = find_own_threads();
    if (!started) tree_->header().timer_mode.store(TimerMode::off);
    return started;
  }

  /// Call it when the context's clock has changed. Children follow the tree's settings.
  void follow_clock() {
    ThreadTimers::set_period(context_->clock.period);
    correction_.set_period(context_->clock.period);
  }

  /// A pool that is filling up rings the doorbell. So this is only for threads that have not
  /// started their own timers, for a signal that may be reset, and for libraries that should be
  /// opened before they are replaced.
  [[nodiscard]] Nanos max_sleep() const noexcept {
    if (!context_->target.options.starts_timers || ThreadTimers::signal() == SIGURG)
      return std::chrono::milliseconds{50};
    return std::min<Nanos>(first_sleeps(context_->start),
                           std::chrono::milliseconds{idle_ ? 800 : 375});
  }

  /// Fails if the application has taken the signal.
  Result<void> maintain() {
    tree_->header().timer_mode.store(mode_);
    if (!ThreadTimers::keep_signal()) {
      const Error taken{concat("the application has taken ", ThreadTimers::signal_name(),
                               ", which sampling with timers needs"),
                        EBUSY};
      tree_->header().timer_mode.store(TimerMode::off);
      ThreadTimers::stop_all();
      return taken;
    }
    if (mode_ == TimerMode::all && now() >= scan_at_ && threads_without_timer() != without_timer_)
      static_cast<void>(find_own_threads());
    return {};
  }

  /// Has a process look for threads without a timer.
  void find_threads(const Process& process) {
    if (process.id == own_process()) return static_cast<void>(find_own_threads());
    if (process.member == nullptr) return;
    process.member->requests.fetch_or(Member::kFindThreads);
    tree_->wake_standby(process.id);
  }

  /// Adds the samples up to `until`, as `use_of(record, process)` says.
  template <class UseOf>
  void drain(Instant until, UseOf use_of) {
    idle_ = true;
    for (SamplePool& pool : tree_->pools()) {
      read_mappings(pool);
      pool.read([&](const PoolRecord& record, Bytes data) {
        const Instant time = time_of(record);
        if (record.kind == PoolRecord::Kind::mappings || (until < time && time <= now()))
          return false;
        idle_ = false;
        Process* const process = target().processes.find_or_adopt(record.process);
        if (process == nullptr || record.kind > PoolRecord::Kind::deferred_sample ||
            record.periods == 0 || record.period_nanos <= 0 ||
            record.periods > kMaxSampledTime / Nanos{record.period_nanos}) {
          context_->main_batch().count_lost("malformed", 1);
        } else {
          add_sample(record, data, *process, std::min(time, until), use_of(record, *process));
        }
        return true;
      });
      context_->main_batch().count_lost("ring_full", pool.take_lost());
    }
    add_waiting_samples();
    if (until < cleaned_at_ + std::chrono::seconds{5}) return;
    cleaned_at_ = until;
    for (SamplePool& pool : tree_->pools()) pool.free_abandoned();
    correction_.forget_inactive();
  }

 private:
  /// The most that one sample stands for: the longest system call that is believed.
  static constexpr Nanos kMaxSampledTime = std::chrono::minutes{1};

  static constexpr std::size_t kMaxWaiting = 64;

  /// It leads into code that only its process can tell us of.
  struct WaitingSample {
    TaskId process;
    ThreadState state;
    std::string stack;  ///< What `state` refers to, as is `chain`.
    std::string chain;
    SampleOwner owner;
    Nanos weight;
  };

  [[nodiscard]] Target& target() const noexcept { return context_->target; }

  static Instant time_of(const PoolRecord& record) noexcept {
    return Instant{Nanos{std::max<std::int64_t>(record.nanos, 0)}};
  }

  /// The folder stays open, since finding it again would be a twentieth of the agent's work.
  [[nodiscard]] std::size_t threads_without_timer() const noexcept {
    return (threads_ ? thread_count(threads_->get()) : 0) - ThreadTimers::count();
  }

  Result<void> find_own_threads() {
    const Membership self;
    if (mode_ != TimerMode::all || !self) return {};
    scan_at_ = now() + std::chrono::milliseconds{50};
    auto found = ThreadTimers::start_missing(self);
    without_timer_ = threads_without_timer();
    return found;
  }

  void read_mappings(const SamplePool& pool) {
    pool.read([&](const PoolRecord& record, Bytes text) {
      if (record.kind != PoolRecord::Kind::mappings) return false;
      if (Process* const process = target().processes.find(record.process)) {
        target().processes.mappings().add_published(*process, std::string{text},
                                                    std::min(time_of(record), now()));
      }
      return true;
    });
  }

  /// A child answers within a fraction of a millisecond, unless it has no CPU.
  void add_waiting_samples() {
    const Instant deadline = now() + std::chrono::milliseconds{20};
    for (WaitingSample& sample : std::exchange(waiting_, {})) {
      Process* const process = target().processes.find(sample.process);
      if (process == nullptr) continue;
      while (process->owes_mappings && now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds{200});
        for (const SamplePool& pool : tree_->pools()) read_mappings(pool);
      }
      process->owes_mappings = false;
      sample.state.stack = sample.stack;
      sample.state.chain = sample.chain;
      const Instant time = sample.state.time;
      add_cpu_sample(*context_, target().read_stack(*process, sample.state, time), sample.owner,
                     target().labels.at(sample.owner.thread(), time), sample.weight);
    }
  }

  /// Its process may still have another rate. Rounding by chance keeps sums right.
  [[nodiscard]] std::int64_t periods_of(const PoolRecord& record) const {
    const Nanos period = context_->clock.period;
    if (Nanos{record.period_nanos} == period) return record.periods;
    return (record.periods * Nanos{record.period_nanos} + random_between({}, period)) / period;
  }

  void add_sample(const PoolRecord& record, Bytes stack, Process& process, Instant time, Use use) {
    if (use != Use::always) correction_.forget(record.thread);
    const std::size_t usual = tree_->stack_bytes();
    const Bytes chain = bytes_of(record.chain).substr(0, 8 * std::size_t{record.chain_length});
    ThreadState state{Registers::from_context(record.context), stack.substr(0, usual), true, time,
                      chain};
    if (use == Use::never ||
        (use == Use::if_deep && (stack.size() < usual ||
                                 target().read_stack(process, state, time).cut != Cut::stack_size)))
      return;
    const std::int64_t periods = correction_.correct(
        record.thread, Nanos{std::max<std::int64_t>(record.cpu_nanos, 0)}, periods_of(record));
    if (periods == 0) return;
    state.stack = stack;
    state.stack_filled_copy = stack.size() == usual || stack.size() == SamplePool::kLargeBytes;
    const SampleOwner owner{Scope::self, record.thread, until_nul(bytes_of(record.name)),
                            target().child_id(process.id)};
    book_sample(process, owner, periods * context_->clock.period);
    const RawStack& frames = target().read_stack(process, state, time);
    if (frames.cut == Cut::stack_size && stack.size() == usual)
      tree_->header().has_deep_fibers.store(1);
    if (frames.cut == Cut::unknown_code && process.owes_mappings && waiting_.size() < kMaxWaiting) {
      waiting_.push_back({process.id, state, std::string{stack}, std::string{chain}, owner,
                          periods * context_->clock.period});
      return;
    }
    add_cpu_sample(*context_, frames, owner, target().labels.at(record.thread, time),
                   periods * context_->clock.period);
  }

  CaptureContext* context_;
  TreeMemory* tree_;
  TimerMode mode_;
  TickCorrection correction_;
  Result<Descriptor> threads_ = open_for_reading("/proc/self/task");
  std::vector<WaitingSample> waiting_;
  Instant scan_at_;
  Instant cleaned_at_;
  std::size_t without_timer_ = 0;  ///< After the last scan, such as io_uring's workers.
  bool idle_ = false;
};

}  // namespace sideband::detail
