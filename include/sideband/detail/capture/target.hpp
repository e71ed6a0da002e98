#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/capture/jit_processes.hpp"
#include "sideband/detail/capture/process_table.hpp"
#include "sideband/detail/capture/sample_log.hpp"
#include "sideband/detail/capture/stack_reader.hpp"
#include "sideband/detail/labels/label_reader.hpp"
#include "sideband/detail/perf/task_names.hpp"

namespace sideband::detail {

/// Which processes to profile. Another process than our own has neither a tree nor labels, and so
/// is sampled by perf events alone.
struct TargetOptions {
  TaskId root = own_process();
  bool follows_children = false;
  TreeMemory* tree = nullptr;
  LabelPool* labels = nullptr;
  bool reports_unloads = false;         ///< Its processes note each `dlclose` in the tree.
  bool starts_timers = false;           ///< Its new threads start their own timers.
  bool follows_programs = false;        ///< A process stays in it at `exec`. There is no tree.
  bool may_have_go = false;             ///< Go's stacks need the chain of frame pointers too.
  bool skips_agents = false;            ///< A process leaves it while it has an agent of its own.
  bool is_there_from_start = false;     ///< The agent has started before `main`.
  std::vector<std::string> notes = {};  ///< On what its hooks cannot do.
};

/// What is known about the profiled processes, as of the record that is being read. All sources
/// share it. For the capture thread.
struct Target {
  explicit Target(const TargetOptions& given)
      : options{given},
        processes{given.root, given.follows_children, given.tree, given.follows_programs},
        labels{given.labels} {
    processes.mappings().unloads_are_reported = given.reports_unloads;
  }

  /// The result is valid until the next call.
  RawStack& read_stack(Process& process, const auto& sample, Instant time) {
    ProcessMappings& mappings = processes.mappings();
    const auto get_code = [&]() -> JitCode& { return jit.of(process, time); };
    RawStack& stack =
        stacks.read(sample, mappings.for_sample(process, time), time, std::ref(get_code));
    if (stack.cut != Cut::unknown_code || !mappings.look_for_new_code(process)) return stack;
    return stacks.read(sample, *process.space, time, std::ref(get_code));
  }

  /// For `SampleOwner`: 0 for the root.
  [[nodiscard]] TaskId child_id(TaskId process) const noexcept {
    return process == options.root ? TaskId{} : process;
  }

  [[nodiscard]] SampleOwner owner(const RecordOrigin& origin) {
    return {Scope::self, origin.thread, names.name(origin.thread), child_id(origin.process)};
  }

  /// Nothing reports that code was unmapped, so this lets go of it now and then. Children mostly
  /// share their parent's, and may be many.
  void release_unloaded(Instant time) {
    constexpr Nanos kOften = std::chrono::seconds{5};
    constexpr Nanos kSeldom = std::chrono::seconds{60};
    if (time < released_at + kOften) return;
    released_at = time;
    for (auto& [id, process] : processes.all()) {
      const Instant read_at = process.space->read_at();
      const bool is_root = id == options.root;
      const bool active = process.last_sampled >= read_at;
      if (is_root ? active || time >= read_at + kSeldom
                  : active && process.owns_space && time >= read_at + kSeldom)
        processes.mappings().rescan(process);
    }
    stacks.release_unused();
  }

  const TargetOptions options;
  ProcessTable processes;
  JitProcesses jit{processes};
  StackReader stacks;
  LabelReader labels;
  TaskNames names;
  /// Kernel addresses can be told from BPF programs' up to this time.
  Instant settled;
  Instant released_at = now();
};

}  // namespace sideband::detail
