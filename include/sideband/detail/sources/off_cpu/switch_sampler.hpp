#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/capture/target.hpp"
#include "sideband/detail/perf/thread_events.hpp"

namespace sideband::detail {

/// Reports every context switch of the target's threads, and the stacks of some.
struct SwitchSampler {
  /// `SWITCH` records. With `stacks`, each switch away comes after a sample of a few registers.
  ThreadEvents switches;
  /// Empty without the privilege to sample the kernel. The rings may overflow, which is harmless.
  std::optional<ThreadEvents> stacks;

  struct Options {
    std::uint64_t register_mask = 0;
    std::uint64_t stack_bytes = 0;
    std::size_t max_events = 0;
    std::uint64_t place_registers = 0;  ///< The few that tell one place of waiting from another.
    bool with_stacks = false;
    /// Picks the switches that get a stack. Without one the kernel aims at 200 a second for each
    /// thread, wherever it waits.
    Descriptor filter;
    bool reports_tasks = false;  ///< No other events report the names, starts and ends of threads.
  };

  static Result<SwitchSampler> open(Options options, Target& target) {
    constexpr std::size_t kKiB = 1024;
    const std::size_t share = options.max_events / (options.with_stacks ? 2 : 1);
    perf_event_attr each = options.with_stacks ? switch_event() : dummy_event();
    each.context_switch = 1;
    each.exclude_kernel = options.with_stacks ? 0 : 1;
    each.task = each.comm = options.reports_tasks ? 1 : 0;
    if (options.with_stacks) {
      each.sample_type |= PERF_SAMPLE_REGS_USER;
      each.sample_regs_user = options.place_registers;
    }
    const std::vector<Cpu> cpus = usable_cpus(target.options.root);
    const auto attach = [&](const perf_event_attr& attr, RingSize size, Descriptor filter) {
      size.limit_divisor = options.with_stacks ? 8 : 4;
      auto events = ThreadEvents::open({attr, size, cpus, share, target.options.follows_children,
                                        std::move(filter), target.options.follows_programs});
      const auto attach_to = [&](const std::vector<TaskId>& ids) { return events->attach(ids); };
      const Result<void> attached =
          events ? target.processes.attach_to_all(attach_to) : events.error();
      return attached ? std::move(events) : attached.error();
    };
    auto switches = attach(each, {.wanted = 1024 * kKiB, .least = 16 * kKiB}, {});
    if (!switches) return switches.error();
    if (!options.with_stacks) return SwitchSampler{std::move(*switches), std::nullopt};

    perf_event_attr some = switch_event();
    ask_for_user_stack(some, options.register_mask, options.stack_bytes);
    // One event that adapts its period would restart the tick of every `nohz_full` CPU.
    if (!options.filter && isolated_cpus().empty()) {
      some.freq = 1;
      some.sample_freq = 200;
    } else if (!options.filter) {
      some.sample_period = 17;
    }
    auto stacks =
        attach(some, RingSize::for_stacks(64, options.stack_bytes), std::move(options.filter));
    if (!stacks) return stacks.error();
    return SwitchSampler{std::move(*switches), std::move(*stacks)};
  }

  static perf_event_attr switch_event() noexcept {
    perf_event_attr attr = dummy_event();
    attr.config = PERF_COUNT_SW_CONTEXT_SWITCHES;
    attr.sample_period = 1;
    return attr;
  }
};

}  // namespace sideband::detail
