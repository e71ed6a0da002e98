#pragma once

#include <sys/prctl.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <span>

#include "sideband/detail/capture/stack_copier.hpp"
#include "sideband/detail/tree/membership.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// For the kernel's form of a set of signals.
constexpr bool mask_has(std::uint64_t mask, int signal) noexcept {
  return (mask >> static_cast<unsigned>(signal - 1) & 1U) != 0;
}

/// Leaves a sample in the tree's pool when a timer fires. It takes no lock and allocates nothing.
class TimerHandler {
 public:
  /// The value that our timers send with their signal, to tell them from the application's.
  static void* tag() noexcept { return &state(); }

  /// Returns whether the signal was ours.
  static bool on_signal(const siginfo_t& info, void* context) noexcept {
    if (info.si_code != SI_TIMER || info.si_value.sival_ptr != tag()) return false;
    const Membership self;
    if (self && !state().ended.load() && Membership::pool() != nullptr &&
        self.tree().header().timer_mode.load() != TimerMode::off)
      record(self, info, *static_cast<const ucontext_t*>(context));
    return true;
  }

  /// Takes no more samples in this process. Returns whether it has taken any.
  static bool end() noexcept {
    state().ended.store(true);
    return take_sampled();
  }

  /// Whether it has taken a sample since the last call.
  static bool take_sampled() noexcept { return state().sampled.exchange(false); }

  /// That of this process's timers.
  static std::atomic<Nanos>& period() noexcept { return state().period; }

  static void reset() noexcept {
    state().ended.store(false);
    state().sampled.store(false);
  }

 private:
  struct State {
    std::atomic<bool> ended;
    std::atomic<bool> sampled;
    std::atomic<Nanos> period;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static void record(const Membership& self, const siginfo_t& info,
                     const ucontext_t& interrupted) noexcept {
    const bool deferred =
        mask_has(load<std::uint64_t>(bytes_of(interrupted.uc_sigmask)), info.si_signo);
    // Each further signal would interrupt one of its waits too.
    if (const itimerspec never{}; deferred)
      ::syscall(SYS_timer_settime, info.si_timerid, 0, &never, nullptr);
    const SamplePool& pool = *Membership::pool();
    const Registers registers = Registers::from_context(interrupted.uc_mcontext);
    const StackCopier copier;
    const std::size_t usual = self.tree().stack_bytes();
    const std::size_t wanted =
        copier.depth(registers.sp())
            .value_or(self.tree().header().has_deep_fibers.load() != 0 ? kMaxStackBytes : usual);
    const auto fill = [&](PoolRecord& sample, std::span<char> data) {
      sample.kind = deferred ? PoolRecord::Kind::deferred_sample : PoolRecord::Kind::sample;
      sample.thread = Membership::thread();
      sample.periods = 1 + static_cast<std::uint32_t>(std::max(info.si_overrun, 0));
      sample.period_nanos = period().load().count();
      sample.cpu_nanos = read_clock(CLOCK_THREAD_CPUTIME_ID).count();
      ::prctl(PR_GET_NAME, sample.name.data());
      sample.context = interrupted.uc_mcontext;
      sample.size = copier.copy(registers.sp(), data.first(wanted <= data.size() ? wanted : usual));
      const std::uint64_t frame_pointer =
          self.tree().has_go() ? registers.get(arch::kFramePointer).value_or(0) : 0;
      sample.chain_length =
          static_cast<std::uint32_t>(StackCopier::follow_chain(frame_pointer, sample.chain));
    };
    const auto slot =
        pool.write(Membership::process(), fill,
                   wanted > usual ? SamplePool::Size::large : SamplePool::Size::usual);
    state().sampled.store(true);
    if (slot && pool.is_filling_up(*slot)) self.tree().ring();
  }
};

}  // namespace sideband::detail
