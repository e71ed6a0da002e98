#include "views/breakdown.hpp"

#include "model/samples.hpp"

namespace sideband::tool {

void Breakdown::add(const MergedProfile& merged, const Sample& sample) {
  const Amount amount = amount_of(sample);
  total += amount;
  if (!merged.kind.stores_durations || is_estimate(merged.profile, sample)) estimated += amount;
  if (is_off_cpu(merged.kind.id))
    (merged.profile.label(sample, key::kWait) == "preempted" ? preempted : blocked) += amount;
  if (sample.locations.empty()) return;
  if (innermost_bpf_frame(merged, sample).program != nullptr) {
    bpf += amount;
  } else {
    (code_kind(merged.profile, sample.locations.front()) == CodeKind::kernel ? kernel : user) +=
        amount;
  }
}

std::vector<BreakdownColumn> breakdown_columns(const ProfileKind& kind) {
  if (is_cpu(kind.id)) {
    return {{"user", "user", &Breakdown::user},
            {"kernel", "kernel", &Breakdown::kernel},
            {"BPF", "bpf", &Breakdown::bpf}};
  }
  if (is_off_cpu(kind.id)) {
    return {{"blocked", "blocked", &Breakdown::blocked},
            {"preempted", "preempted", &Breakdown::preempted}};
  }
  return {};
}

std::vector<BreakdownColumn> measured_columns(const MergedProfile& merged, const Breakdown& whole) {
  std::vector<BreakdownColumn> columns = breakdown_columns(merged.kind);
  if (!is_cpu(merged.kind.id)) return columns;
  if (!merged.all_kernel_sampled && whole.kernel.empty() && whole.bpf.empty()) return {};
  if (whole.bpf.empty() && !has_to_do_with_bpf(merged)) columns.pop_back();
  return columns;
}

}  // namespace sideband::tool
