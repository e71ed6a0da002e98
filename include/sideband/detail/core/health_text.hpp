#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/core/health.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Lines of `NAME=value`: the sampler, each count by reason, and the notes.
inline std::string describe_health(const Health& health) {
  std::string text;
  const auto add = [&](std::string_view name, std::string_view value) {
    if (!value.empty()) text += concat(name, "=", printable(value), "\n");
  };
  const auto add_counts = [&](std::string_view name, const std::vector<ReasonCount>& counts) {
    for (const auto& [reason, count] : counts)
      add(concat(name, ".", reason), std::to_string(count));
  };
  add("sampler", health.sampler);
  add("event", health.event);
  add("arrangement", health.arrangement);
  add("kernel_sampled", health.kernel_sampled ? "yes" : "no");
  add("rate_asked", std::to_string(health.rate_asked));
  add("io", health.io);
  add("bpf", health.bpf);
  add("host_sampler", health.host_sampler);
  add_counts("samples_lost", health.samples_lost);
  add_counts("stacks_cut", health.stacks_cut);
  add_counts("gaps", health.gaps);
  for (const UnsampledCpu& gap : health.unsampled) {
    add(concat("unsampled_ns.", gap.reason),
        concat(std::to_string(gap.cpu.count()), " ", gap.process));
  }
  add_counts("batches_not_uploaded", health.uploads.dropped);
  for (const std::string& note : health.notes) add("note", note);
  return text;
}

}  // namespace sideband::detail
