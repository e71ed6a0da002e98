#pragma once

#include <sys/prctl.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/sources/cpu/stack_copier.hpp"
#include "sideband/detail/sources/cpu/timer_handler.hpp"

namespace sideband::detail {

/// For the kernel's form of a set of signals.
constexpr bool mask_has(std::uint64_t mask, int signal) noexcept {
  return (mask >> static_cast<unsigned>(signal - 1) & 1U) != 0;
}

using StackPointerOf = std::uint64_t (*)(const mcontext_t&) noexcept;

/// A thread's state when its timer fired.
struct TimerSample {
  enum class State : std::uint8_t { free, filling, ready };

  std::atomic<State> state{State::free};
  TaskId thread{};
  Instant time;
  std::int64_t periods = 0;  ///< More than one where the kernel's tick is longer than the period.
  /// The thread unblocks the signal only during a wait such as `ppoll`, and this interrupted one.
  /// The stack is then not where the CPU time was spent.
  bool deferred = false;
  std::array<char, 16> name{};
  mcontext_t context{};
  Bytes stack;
};

/// The handler of the timers' signal, and the fixed slots that it leaves samples in. A process has
/// at most one. One thread creates, reads and destroys it.
class TimerSignal {
 public:
  static Result<std::unique_ptr<TimerSignal>> install(std::size_t slots, std::size_t stack_bytes,
                                                      StackPointerOf stack_pointer) {
    auto stacks = MappedMemory::anonymous(slots * stack_bytes);
    if (!stacks) return stacks.error();
    std::unique_ptr<TimerSignal> self{new TimerSignal{
        std::make_unique<Pool>(slots, std::move(*stacks), stack_bytes, stack_pointer)}};
    if (!self->handler_.keep_installed())
      return Error{concat("the application uses ", self->handler_.signal_name(), " itself"), EBUSY};
    self->pool_->signal = self->number();
    shared().handlers.store(0);  // A forked child has its parent's count.
    shared().pool.store(self->pool_.get());
    return self;
  }

  TimerSignal(const TimerSignal&) = delete;
  TimerSignal& operator=(const TimerSignal&) = delete;

  ~TimerSignal() {
    // An agent that was stuck at its stop may get here after the next one has started.
    Pool* own = pool_.get();
    shared().pool.compare_exchange_strong(own, nullptr);
    for (int round = 0; round < 100 && shared().handlers.load() > 0; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    // A thread that has been stopped inside the handler will still write there.
    if (shared().handlers.load() > 0) static_cast<void>(pool_.release());
  }

  [[nodiscard]] int number() const noexcept { return handler_.signal(); }

  /// Fails if the application has taken the signal.
  Result<void> keep_installed() const {
    if (handler_.keep_installed()) return {};
    return Error{concat("the application has taken ", handler_.signal_name(),
                        ", which sampling with timers needs"),
                 EBUSY};
  }

  /// The value that our timers send with their signal, to tell them from the application's, and
  /// from those of an earlier agent.
  [[nodiscard]] void* timer_tag() const noexcept { return pool_.get(); }

  [[nodiscard]] bool empty() const noexcept {
    return std::none_of(pool_->slots.begin(), pool_->slots.end(), [](const TimerSample& slot) {
      return slot.state.load() == TimerSample::State::ready;
    });
  }

  /// Calls `visit(sample)` for those up to `until`, in no order.
  template <class Visit>
  void drain(Instant until, Visit visit) {
    for (TimerSample& slot : pool_->slots) {
      if (slot.state.load() != TimerSample::State::ready || slot.time > until) continue;
      visit(std::as_const(slot));
      slot.state.store(TimerSample::State::free);
    }
  }

  /// How many samples found no free slot, since the last call.
  std::uint64_t take_lost() noexcept { return pool_->lost.exchange(0); }

 private:
  struct Pool {
    Pool(std::size_t count, MappedMemory memory, std::size_t bytes, StackPointerOf pointer)
        : slots(count), stacks{std::move(memory)}, stack_bytes{bytes}, stack_pointer{pointer} {}

    std::vector<TimerSample> slots;
    MappedMemory stacks;
    std::size_t stack_bytes;
    StackPointerOf stack_pointer;
    StackCopier copier;
    int signal = 0;
    std::atomic<std::uint64_t> lost{0};

    /// The lowest free slot is taken, so that the others' pages are never touched.
    void record(const siginfo_t& info, const ucontext_t& interrupted) noexcept {
      for (std::size_t index = 0; index < slots.size(); ++index) {
        TimerSample& slot = slots[index];
        auto expected = TimerSample::State::free;
        if (!slot.state.compare_exchange_strong(expected, TimerSample::State::filling)) continue;
        slot.thread = own_thread();
        slot.time = now();
        slot.periods = 1 + std::max<std::int64_t>(info.si_overrun, 0);
        ::prctl(PR_GET_NAME, slot.name.data());
        slot.deferred = mask_has(load<std::uint64_t>(bytes_of(interrupted.uc_sigmask)), signal);
        slot.context = interrupted.uc_mcontext;
        char* const copy = stacks.data() + index * stack_bytes;
        slot.stack = {copy, copier.copy(stack_pointer(slot.context), {copy, stack_bytes})};
        return slot.state.store(TimerSample::State::ready);
      }
      ++lost;
    }
  };

  struct Shared {
    std::atomic<Pool*> pool;
    std::atomic<int> handlers;  ///< How many are running.
  };

  explicit TimerSignal(std::unique_ptr<Pool> pool) noexcept : pool_{std::move(pool)} {}

  static Shared& shared() noexcept {
    static constinit Shared state{};
    return state;
  }

  /// It takes no lock and allocates nothing.
  static bool on_signal(const siginfo_t& info, void* context) noexcept {
    if (info.si_code != SI_TIMER) return false;
    ++shared().handlers;
    Pool* const pool = shared().pool.load();
    const bool ours = pool != nullptr && info.si_value.sival_ptr == pool;
    if (ours) pool->record(info, *static_cast<const ucontext_t*>(context));
    --shared().handlers;
    return ours;
  }

  TimerHandler<&on_signal> handler_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace sideband::detail
