#pragma once

#include <vector>

#include "load/merged_profile.hpp"

namespace sideband::tool {

/// An amount, split by where it was spent. Time in BPF helpers counts as BPF.
struct Breakdown {
  Amount total;
  Amount user;
  Amount kernel;
  Amount bpf;
  Amount blocked;  ///< Off-CPU only, as is `preempted`.
  Amount preempted;
  Amount estimated;  ///< The part that was not measured wait by wait.

  void add(const MergedProfile& merged, const Sample& sample);
};

struct BreakdownColumn {
  const char* title;
  const char* json_key;
  Amount Breakdown::*member;
};

/// The parts that are shown beside the total. Most kinds have none.
std::vector<BreakdownColumn> breakdown_columns(const ProfileKind& kind);

/// Only those that the sampler could tell apart.
std::vector<BreakdownColumn> measured_columns(const MergedProfile& merged, const Breakdown& whole);

}  // namespace sideband::tool
