#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/cpu/cpu_sample.hpp"
#include "sideband/detail/sources/cpu/timer_sampler.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Samples CPU time with a timer and a signal for each thread.
class TimerCpuSource final : public Source {
 public:
  /// `cause` is why perf events are not used.
  static Result<std::unique_ptr<Source>> open(CaptureContext& context, const Error& cause) {
    auto timers = TimerSampler::open(context.clock.period, context.config.stack_size,
                                     &arch::context_stack_pointer);
    if (!timers) {
      return Error{concat(cause.message, "; timers do not work: ", timers.error().message),
                   cause.code != 0 ? cause.code : timers.error().code};
    }
    context.description.sampler = "timer";
    context.note(concat("sampling with timers, so without kernel or BPF frames: ", cause.message));
    return std::unique_ptr<Source>{new TimerCpuSource{context, std::move(*timers)}};
  }

  /// Rescanning the mappings may take at most a hundredth of a core.
  [[nodiscard]] Nanos max_sleep() const override {
    return std::clamp<Nanos>(100 * rescan_cost_, TimerSampler::kScanInterval,
                             std::chrono::milliseconds{500});
  }

  Result<void> maintain() override { return timers_.maintain(context_->main_batch().health()); }

  /// Nothing reports mappings to this source. It rescans them before it reads the samples, so only
  /// code that was mapped both before and after a sample gets a name.
  void after_records(Instant until) override {
    if (timers_.empty()) return;
    Target& target = context_->target;
    const Nanos spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
    target.stacks.rescan();
    rescan_cost_ = read_clock(CLOCK_THREAD_CPUTIME_ID) - spent;
    timers_.drain(until, context_->main_batch().health(), [&](const TimerSample& sample) {
      const ThreadState state{Registers::from_context(sample.context), sample.stack,
                              sample.stack.size() == timers_.stack_bytes(), sample.time};
      add_cpu_sample(*context_, target.stacks.read(state),
                     {Scope::self, sample.thread, until_nul(bytes_of(sample.name))},
                     target.labels.at(sample.thread, sample.time), sample.periods);
    });
  }

 private:
  TimerCpuSource(CaptureContext& context, TimerSampler timers)
      : context_{&context}, timers_{std::move(timers)} {}

  CaptureContext* context_;
  TimerSampler timers_;
  Nanos rescan_cost_{};
};

}  // namespace sideband::detail
