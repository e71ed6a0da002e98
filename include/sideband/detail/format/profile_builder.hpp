#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::detail {

/// Fills the tables of a `Profile`, storing equal entries once.
class ProfileBuilder {
 public:
  ProfileBuilder() {
    profile_.extension.emplace().version = kFormatVersion;
    string("");
  }

  [[nodiscard]] Profile& profile() noexcept { return profile_; }
  [[nodiscard]] const Profile& profile() const noexcept { return profile_; }
  [[nodiscard]] Extension& extension() noexcept { return *profile_.extension; }

  /// Sets the batch's kind, its sample types and the type of its period.
  void set_kind(const ProfileKind& kind) {
    const auto type_of = [&](const SampleType& type) {
      return ValueType{string(type.name), string(type.unit)};
    };
    extension().kind = kind.id;
    if (kind.periodic) profile_.period_type = type_of(kind.weight());
    if (kind.period_type) profile_.period_type = type_of(*kind.period_type);
    profile_.sample_types = {type_of(kind.count)};
    if (kind.value) profile_.sample_types.push_back(type_of(*kind.value));
  }

  StringId string(std::string_view text) {
    const auto found = strings_.intern(std::hash<std::string_view>{}(text), [&](std::uint32_t at) {
      return profile_.strings[at] == text;
    });
    if (found.is_new) profile_.strings.emplace_back(text);
    return static_cast<StringId>(found.index);
  }

  /// The mapping's own id is ignored. Equal mappings with different `owner`s stay apart.
  MappingId mapping(const Mapping& wanted, CodeKind kind, std::uint64_t owner = 0) {
    const std::uint64_t hash = mix(
        mix(mix(raw(wanted.file), raw(wanted.build_id)), wanted.start + wanted.file_offset), owner);
    const auto found = mappings_.intern(hash, [&](std::uint32_t at) {
      const Mapping& known = profile_.mappings[at];
      return known.file == wanted.file && known.build_id == wanted.build_id &&
             known.start == wanted.start && known.limit == wanted.limit &&
             known.file_offset == wanted.file_offset && mapping_owners_[at] == owner &&
             extension().mapping_kinds[at] == kind;
    });
    const auto id = static_cast<MappingId>(found.index + 1);
    if (found.is_new) {
      profile_.mappings.emplace_back(wanted).id = id;
      extension().mapping_kinds.push_back(kind);
      mapping_owners_.push_back(owner);
    }
    return id;
  }

  FunctionId function(std::string_view name, std::string_view system_name, std::string_view file,
                      std::int64_t start_line = 0) {
    return function({{}, string(name), string(system_name), string(file), start_line});
  }

  /// Adds another batch's function.
  FunctionId copy(const Profile& from, const Function& original) {
    return function(from.at(original.name), from.at(original.system_name), from.at(original.file),
                    original.start_line);
  }

  /// The function's own id is ignored.
  FunctionId function(const Function& wanted) {
    const auto found =
        functions_.intern(mix(mix(0, raw(wanted.name)), raw(wanted.file)), [&](std::uint32_t at) {
          const Function& known = profile_.functions[at];
          return known.name == wanted.name && known.system_name == wanted.system_name &&
                 known.file == wanted.file && known.start_line == wanted.start_line;
        });
    const auto id = static_cast<FunctionId>(found.index + 1);
    if (found.is_new) profile_.functions.emplace_back(wanted).id = id;
    return id;
  }

  LocationId location(MappingId mapping, std::uint64_t address, std::span<const Line> lines,
                      std::string_view source_text) {
    const std::uint64_t hash =
        mix(mix(mix(0, raw(mapping)), address), lines.empty() ? 0 : raw(lines.front().function));
    const auto found = locations_.intern(hash, [&](std::uint32_t at) {
      const Location& known = profile_.locations[at];
      return known.mapping == mapping && known.address == address &&
             std::equal(lines.begin(), lines.end(), known.lines.begin(), known.lines.end());
    });
    const auto id = static_cast<LocationId>(found.index + 1);
    if (found.is_new) {
      profile_.locations.push_back({id, mapping, address, {lines.begin(), lines.end()}});
      if (!source_text.empty()) extension().source_texts.push_back({id, string(source_text)});
    }
    return id;
  }

  /// Adds another batch's location, with its mapping and functions.
  LocationId copy(const Profile& from, const Location& original) {
    MappingId own{};
    if (original.mapping != MappingId{}) {
      Mapping wanted = from.at(original.mapping);
      wanted.file = string(from.at(wanted.file));
      wanted.build_id = string(from.at(wanted.build_id));
      own = mapping(wanted, from.extension->mapping_kinds[raw(original.mapping) - 1]);
    }
    std::vector<Line> lines = original.lines;
    for (Line& line : lines) line.function = copy(from, from.at(line.function));
    return location(own, original.address, lines, {});
  }

  /// The index of the sample with this stack and these labels. A new one has zero values.
  std::uint32_t sample(const std::vector<LocationId>& locations,
                       const std::vector<SampleLabel>& labels) {
    std::uint64_t hash = 0;
    for (const LocationId id : locations) hash = mix(hash, raw(id));
    for (const SampleLabel& label : labels) {
      hash = mix(hash, raw(label.text) + static_cast<std::uint64_t>(label.number));
    }
    const auto found = samples_.intern(hash, [&](std::uint32_t at) {
      return profile_.samples[at].locations == locations && profile_.samples[at].labels == labels;
    });
    if (found.is_new) {
      profile_.samples.push_back(
          {locations, std::vector<std::int64_t>(profile_.sample_types.size()), labels});
    }
    return found.index;
  }

 private:
  Profile profile_;
  IndexTable strings_;
  IndexTable mappings_;
  IndexTable functions_;
  IndexTable locations_;
  IndexTable samples_;
  std::vector<std::uint64_t> mapping_owners_;
};

}  // namespace sideband::detail
