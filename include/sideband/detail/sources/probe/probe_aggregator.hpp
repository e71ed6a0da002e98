#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/stack_reader.hpp"
#include "sideband/detail/perf/task_names.hpp"
#include "sideband/detail/sources/probe/probe_set.hpp"
#include "sideband/detail/sources/probe/values.hpp"

namespace sideband::detail {

/// Turns probes' hits into a profile. For the capture thread.
class ProbeAggregator {
 public:
  ProbeAggregator(ProbeSet& probes, StackReader& stacks, LabelReader& labels,
                  TaskNames& names) noexcept
      : probes_{&probes}, stacks_{&stacks}, labels_{&labels}, names_{&names} {}

  [[nodiscard]] BatchBuilder& draft() noexcept { return draft_; }

  /// `set` is one of the output's tiers. The programs count what none of those had room for.
  void on_record(const Record& record, const RingSet& set, Instant settled) {
    if (record.type != PERF_RECORD_SAMPLE) return;
    const auto& tiers = probes_->output().tiers();
    const bool has_stack = &set != &tiers.back().rings;
    const auto sample =
        parse_sample(record.body, has_stack ? arch::kRegisterCount : 0, /*has_raw=*/true);
    ByteReader data{sample ? sample->raw : Bytes{}};
    const auto head = data.read<HitHead>();
    const auto [plan, group] = probes_->find(head.group);
    if (!data.ok() || plan == nullptr) return add_count(draft_.health.samples_lost, "malformed", 1);

    RawStack& stack = stacks_->read(*sample, record.origin.time());
    if (!has_stack && plan->image) stack.user = {stacks_->space().find(head.address, stack.time)};
    if (!has_stack || (stack.cut == Cut::stack_size && &set != &tiers.front().rings))
      stack.cut = Cut::hit_burst;
    const bool in_file = plan->image && !stack.user.empty();
    const Site& site = site_of(*group, in_file ? stack.user.front().address : head.address);

    const std::vector<std::string>& values = values_.read(site, head, data.rest());
    own_labels_ = {{key::kProbe, plan->definition.name}};
    if (!site.inlined_in.empty()) own_labels_.emplace_back(key::kInlinedSite, site.function);
    for (std::size_t index = 0; index < values.size(); ++index)
      own_labels_.emplace_back(site.arguments[index].key, values[index]);
    const TaskId thread = record.origin.thread;
    draft_.add({stacks_->frames(stack, settled),
                stack.cut,
                {Scope::self, thread, names_->name(thread)},
                labels_->at(thread, stack.time),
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

  ProbeSet* probes_;
  StackReader* stacks_;
  LabelReader* labels_;
  TaskNames* names_;
  HitValues values_;
  std::vector<LabelView> own_labels_;
  BatchBuilder draft_;
};

}  // namespace sideband::detail
