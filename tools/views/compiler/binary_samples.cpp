#include "views/compiler/binary_samples.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "views/summary.hpp"

namespace sideband::tool {

namespace {

/// By build id, or by path for a module without one.
std::string_view build_of(const Profile& profile, MappingId id) {
  if (id == MappingId{}) return {};
  const Mapping& mapping = profile.at(id);
  return profile.at(mapping.build_id != StringId{} ? mapping.build_id : mapping.file);
}

Result<MappingId> choose_mapping(const MergedProfile& merged, const std::string& binary) {
  const Profile& profile = merged.profile;
  const auto image = binary.empty() ? std::nullopt : ElfImage::from_path(binary);
  if (!binary.empty() && !image) return Error{concat(binary, " is not an ELF file")};
  std::map<MappingId, std::int64_t> weights;
  for (const Sample& sample : profile.samples) {
    if (sample.locations.empty() || code_kind(profile, sample.locations.front()) != CodeKind::user)
      continue;
    const MappingId id = profile.at(sample.locations.front()).mapping;
    if (id == MappingId{}) continue;
    const std::string& path = profile.at(profile.at(id).file);
    if (image ? build_of(profile, id) == image->build_id()
              : is_own_module(merged.executables, path))
      weights[id] = saturating_sum(weights[id], sample.values.back());
  }
  if (!weights.empty())
    return std::ranges::max_element(weights, {}, [](const auto& at) { return at.second; })->first;
  return Error{image ? concat("no sample is in ", binary,
                              ": the recording is of another build, or the file has no build id")
                     : "no sample is in the service's own code; name a binary with --binary"};
}

}  // namespace

Result<BinarySamples> find_binary_samples(const MergedProfile& merged, ModuleCodes& codes,
                                          const std::string& binary) {
  const Profile& profile = merged.profile;
  const auto mapping = choose_mapping(merged, binary);
  if (!mapping) return mapping.error();
  BinarySamples found{binary.empty() ? profile.at(profile.at(*mapping).file) : binary,
                      codes.find(profile, *mapping, binary),
                      {},
                      {}};
  if (found.code == nullptr) return Error{ModuleCodes::why_missing(profile, *mapping)};
  const std::string_view build = build_of(profile, *mapping);
  for (const Sample& sample : profile.samples) {
    const double count = static_cast<double>(sample.values.back()) /
                         static_cast<double>(std::max<std::int64_t>(profile.period, 1));
    const Location* callee = nullptr;
    for (const LocationId& id : sample.locations) {
      const Location* const location =
          build_of(profile, profile.at(id).mapping) == build ? &profile.at(id) : nullptr;
      if (location != nullptr && &id == sample.locations.data())
        found.counts[location->address] += count;
      if (location != nullptr && callee != nullptr)
        found.callees[location->address]
                     [found.code->symbols().name_at(callee->address).system_name] += count;
      callee = location;
    }
  }
  return found;
}

}  // namespace sideband::tool
