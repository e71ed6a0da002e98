#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::detail {

/// Other back ends have no place for health, so it goes to them as a profile of its own.
inline constexpr ProfileKind kHealthKind{.id = kMainKind,
                                         .name = "health",
                                         .title = "what the profiles lack",
                                         .count = {"sideband_problems", "count"},
                                         .pyroscope_name = "sideband_problems"};

/// A stack for each reason for which `batch` lacks something. It has no samples if all is well.
inline Profile health_profile(const Profile& batch) {
  const Extension& source = *batch.extension;
  const ProfileKind* const kind = find_kind(source.kind);
  ProfileBuilder builder;
  builder.set_kind(kHealthKind);
  // The batches of an interval have one time, and a back end would take these for duplicates.
  builder.profile().time = batch.time + std::chrono::milliseconds{raw(source.kind)};
  builder.profile().duration = batch.duration;
  Extension& extension = builder.extension();
  extension.instance = source.instance;
  extension.sequence = ~source.sequence;
  extension.host = source.host;
  extension.process = source.process;
  const auto add = [&](std::string_view what, std::string_view reason, std::uint64_t count) {
    std::vector<LocationId> stack;
    for (const std::string_view name : {reason, what, kind->name}) {
      const Line line{builder.function(name, "", "")};
      stack.push_back(builder.location({}, 0, {&line, 1}, {}));
    }
    const std::uint32_t index = builder.sample(stack, {});
    builder.profile().samples[index].values[0] +=
        static_cast<std::int64_t>(std::min<std::uint64_t>(count, UINT32_MAX));
  };
  const Health& health = source.health;
  for (const auto& [reason, count] : health.samples_lost) add("samples lost", reason, count);
  for (const auto& [reason, count] : health.gaps) add("gaps", reason, count);
  for (const auto& [reason, count] : health.uploads.dropped)
    add("batches not uploaded", reason, count);
  for (const UnsampledCpu& gap : health.unsampled) {
    const std::int64_t samples = gap.cpu.count() / std::max<std::int64_t>(batch.period, 1);
    if (samples > 0)
      add("samples not taken", concat(gap.reason, " in ", gap.process),
          static_cast<std::uint64_t>(samples));
  }
  return std::move(builder.profile());
}

}  // namespace sideband::detail
