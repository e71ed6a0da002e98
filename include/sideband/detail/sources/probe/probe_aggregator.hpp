#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/target.hpp"
#include "sideband/detail/sources/probe/probe_set.hpp"
#include "sideband/detail/sources/probe/values.hpp"

namespace sideband::detail {

/// Turns probes' hits into a profile. For the capture thread.
class ProbeAggregator {
 public:
  ProbeAggregator(BatchBuilder& batch, ProbeSet& probes, Target& target) noexcept
      : batch_{&batch}, probes_{&probes}, target_{&target} {}

  /// Takes a sample from `set`, which is one of the tiers of the probes' output.
  void add(const Record& record, const RingSet& set, Process& process) {
    const auto& tiers = probes_->output().tiers();
    const bool has_stack = &set != &tiers.back().rings;
    const auto sample =
        parse_sample(record.body, has_stack ? arch::kRegisterCount : 0, /*has_raw=*/true);
    ByteReader data{sample ? sample->raw : Bytes{}};
    const auto head = data.read<HitHead>();
    const auto [plan, group] = probes_->find(head.group);
    if (!data.ok() || plan == nullptr) return batch_->count_lost("malformed", 1);

    RawStack& stack = target_->read_stack(process, *sample, record.origin.time());
    if (!has_stack && plan->image) stack.user = {process.space->find(head.address, stack.time)};
    if (!has_stack || (stack.cut == Cut::stack_size && &set != &tiers.front().rings))
      stack.cut = Cut::hit_burst;
    const bool in_file = plan->image && !stack.user.empty();
    const Site& site = site_of(*group, in_file ? stack.user.front().address : head.address);

    const std::vector<std::string>& values = values_.read(
        site, head, data.rest(), process.id == own_process() ? nullptr : process.space.get());
    own_labels_ = {{key::kProbe, plan->definition.name}};
    if (!site.inlined_in.empty()) own_labels_.emplace_back(key::kInlinedSite, site.function);
    for (std::size_t index = 0; index < values.size(); ++index)
      own_labels_.emplace_back(site.arguments[index].key, values[index]);
    const TaskId thread = record.origin.thread;
    batch_->add({target_->stacks.frames(stack, target_->settled),
                 stack.cut,
                 target_->owner(record.origin),
                 target_->labels.at(thread, stack.time),
                 stack.time,
                 {},
                 own_labels_});
  }

 private:
  /// A kernel probe reports an address a few bytes into its site.
  static const Site& site_of(const ProbePlan::Group& group, std::uint64_t address) noexcept {
    return *std::min_element(group.sites.begin(), group.sites.end(),
                             [&](const Site& left, const Site& right) {
                               return address - left.address < address - right.address;
                             });
  }

  BatchBuilder* batch_;
  ProbeSet* probes_;
  Target* target_;
  HitValues values_;
  std::vector<LabelView> own_labels_;
};

}  // namespace sideband::detail
