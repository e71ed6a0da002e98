#pragma once

#include <bpf/bpf.h>

#include <cerrno>
#include <optional>

#include "sideband/detail/perf/ring_set.hpp"

namespace sideband::detail {

/// Lets BPF programs write to the rings, or to that of one CPU. The map keeps their events from
/// then on.
inline Result<void> add_to_bpf_map(RingSet& rings, const Descriptor& map,
                                   std::optional<Cpu> only = {}) {
  for (const RingSet::Member& ring : rings.members()) {
    const int fd = ring.event.get();
    if (only.value_or(ring.cpu) == ring.cpu &&
        ::bpf_map_update_elem(map.get(), &ring.cpu, &fd, BPF_ANY) != 0)
      return system_error("BPF_MAP_UPDATE_ELEM", errno);
  }
  rings.close_events();
  return {};
}

}  // namespace sideband::detail
