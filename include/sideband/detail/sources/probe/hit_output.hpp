#pragma once

#include <bpf/libbpf.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/assembler.hpp"
#include "sideband/detail/bpf/output_rings.hpp"
#include "sideband/detail/perf/ring_set.hpp"

namespace sideband::detail {

/// The rings that probes' programs write hits to.
///
/// A sample takes its full stack size in the ring, however little is copied, so a burst of hits
/// soon fills a ring. A program then tries the next tier of rings, which copies less stack. The
/// last tier copies none, and so keeps counts and values exact for far longer.
class HitOutput {
 public:
  struct Tier {
    RingSet rings;
    Descriptor events;  ///< A BPF map of them, by CPU.
  };

  static Result<HitOutput> open(std::uint64_t register_mask, std::uint64_t stack_bytes) {
    constexpr std::uint64_t kShortStack = 3072;
    HitOutput output;
    for (const std::uint64_t copied :
         {stack_bytes, std::min(stack_bytes, kShortStack), std::uint64_t{0}}) {
      perf_event_attr attr = dummy_event();
      attr.config = PERF_COUNT_SW_BPF_OUTPUT;
      attr.sample_period = 1;
      attr.sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW;
      attr.exclude_callchain_user = 1;
      if (copied != 0) ask_for_user_stack(attr, register_mask, copied);
      auto events =
          create_map(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "sideband_hits", 4,
                     static_cast<std::uint32_t>(std::max(::libbpf_num_possible_cpus(), 1)));
      if (!events) return events.error();
      const RingSize size = RingSize::for_stacks(output.tiers_.size() == 1 ? 128 : 64, 32768);
      auto rings = RingSet::open(attr, std::nullopt, size);
      if (!rings) return rings.error();
      output.tiers_.push_back({std::move(*rings), std::move(*events)});
      if (const auto added =
              add_to_bpf_map(output.tiers_.back().rings, output.tiers_.back().events);
          !added)
        return added.error();
    }
    return output;
  }

  [[nodiscard]] const std::vector<Tier>& tiers() const noexcept { return tiers_; }

  void add_rings(std::vector<RingSet*>& rings) {
    for (Tier& tier : tiers_) rings.push_back(&tier.rings);
  }

  Result<void> add_cpu(Cpu cpu) {
    for (Tier& tier : tiers_) {
      if (const auto renewed = tier.rings.renew(cpu); !renewed) return renewed.error();
      if (const auto added = add_to_bpf_map(tier.rings, tier.events, cpu); !added)
        return added.error();
    }
    return {};
  }

 private:
  std::vector<Tier> tiers_;
};

}  // namespace sideband::detail
