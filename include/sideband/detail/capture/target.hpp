#pragma once

#include <cstddef>
#include <vector>

#include "sideband/detail/capture/stack_reader.hpp"
#include "sideband/detail/labels/label_reader.hpp"
#include "sideband/detail/perf/task_names.hpp"

namespace sideband::detail {

/// What is known about the profiled process, as of the record that is being read. All sources share
/// it. For the capture thread.
struct Target {
  /// Without a pool there are no labels.
  explicit Target(LabelPool* label_pool) : labels{label_pool} {}

  StackReader stacks;
  LabelReader labels;
  TaskNames names;
  /// Kernel addresses can be told from BPF programs' up to this time.
  Instant settled;
  /// When the process was last seen to run, and so may have mapped or unmapped code.
  Instant last_active;
};

}  // namespace sideband::detail
