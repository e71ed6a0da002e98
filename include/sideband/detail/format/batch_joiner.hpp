#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::detail {

/// Joins the consecutive checkpoints of one batch. Each has the samples since the one before it,
/// and the batch's health and probes so far.
class BatchJoiner {
 public:
  /// The checkpoint has passed `BatchChecker`. False if it does not fit the earlier ones, or makes
  /// more than any batch holds; it is then left out.
  bool add(const Profile& checkpoint) {
    Profile& batch = builder_.profile();
    Extension& extension = builder_.extension();
    const Extension& latest = *checkpoint.extension;
    if (batch.sample_types.empty()) begin(checkpoint);
    if (checkpoint.sample_types.size() != batch.sample_types.size() ||
        batch.samples.size() + checkpoint.samples.size() > kMaxEntries ||
        batch.locations.size() + checkpoint.locations.size() > kMaxEntries ||
        extension.times.samples.size() + latest.times.samples.size() > kMaxEntries)
      return false;

    const std::vector<MappingId> mappings = add_mappings(checkpoint);
    add_programs(latest.programs, mappings);
    add_times(latest.times, add_samples(checkpoint, add_locations(checkpoint, mappings)));
    add_time(batch.duration, checkpoint.duration);
    extension.health = latest.health;
    extension.probes = latest.probes;
    return true;
  }

  [[nodiscard]] const Profile& batch() const noexcept { return builder_.profile(); }

 private:
  static constexpr std::size_t kMaxEntries = 250'000;

  StringId copy(const Profile& from, StringId text) { return builder_.string(from.at(text)); }

  void begin(const Profile& first) {
    Profile& batch = builder_.profile();
    for (const ValueType& type : first.sample_types)
      batch.sample_types.push_back({copy(first, type.type), copy(first, type.unit)});
    batch.period_type = {copy(first, first.period_type.type), copy(first, first.period_type.unit)};
    batch.period = first.period;
    batch.time = first.time;
    const Extension& from = *first.extension;
    Extension& extension = builder_.extension();
    extension.kind = from.kind;
    extension.boot_id = from.boot_id;
    extension.instance = from.instance;
    extension.sequence = from.sequence;
    extension.host = from.host;
    extension.process = from.process;
  }

  // These return the new ids, indexed by the checkpoint's.

  std::vector<MappingId> add_mappings(const Profile& from) {
    std::vector<MappingId> ids{MappingId{}};
    for (Mapping mapping : from.mappings) {
      mapping.file = copy(from, mapping.file);
      mapping.build_id = copy(from, mapping.build_id);
      ids.push_back(builder_.mapping(mapping, from.extension->mapping_kinds[ids.size() - 1]));
      if (!mapping.has_line_numbers) continue;
      mapping.id = ids.back();
      builder_.profile().mappings[raw(mapping.id) - 1] = mapping;
    }
    return ids;
  }

  std::vector<LocationId> add_locations(const Profile& from,
                                        const std::vector<MappingId>& mappings) {
    std::vector<FunctionId> functions{FunctionId{}};
    for (const Function& function : from.functions)
      functions.push_back(builder_.copy(from, function));
    std::vector<StringId> texts(from.locations.size() + 1);
    for (const SourceText& source : from.extension->source_texts)
      texts[raw(source.location)] = source.text;
    std::vector<LocationId> ids{LocationId{}};
    for (const Location& location : from.locations) {
      std::vector<Line> lines = location.lines;
      for (Line& line : lines) line.function = functions[raw(line.function)];
      ids.push_back(builder_.location(mappings[raw(location.mapping)], location.address, lines,
                                      from.at(texts[raw(location.id)])));
    }
    return ids;
  }

  std::vector<std::uint32_t> add_samples(const Profile& from,
                                         const std::vector<LocationId>& locations) {
    std::vector<StringId> strings;
    strings.reserve(from.strings.size());
    for (const std::string& text : from.strings) strings.push_back(builder_.string(text));
    std::vector<std::uint32_t> indexes;
    for (Sample sample : from.samples) {
      for (LocationId& id : sample.locations) id = locations[raw(id)];
      for (SampleLabel& label : sample.labels) {
        for (StringId* id : {&label.key, &label.text, &label.unit}) *id = strings[raw(*id)];
      }
      indexes.push_back(builder_.sample(sample.locations, sample.labels));
      std::vector<std::int64_t>& sums = builder_.profile().samples[indexes.back()].values;
      for (std::size_t type = 0; type < sums.size(); ++type)
        sums[type] = saturating_sum(sums[type], sample.values[type]);
    }
    return indexes;
  }

  /// Each sampled program has a mapping of its own, so a new mapping means a new program.
  void add_programs(const std::vector<ProgramRecord>& programs,
                    const std::vector<MappingId>& mappings) {
    for (const ProgramRecord& program : programs) {
      const MappingId mapping = mappings[raw(program.mapping)];
      if (raw(mapping) <= earlier_mappings_) continue;
      builder_.extension().programs.emplace_back(program).mapping = mapping;
    }
    earlier_mappings_ = builder_.profile().mappings.size();
  }

  /// Call it before the checkpoint's duration is added.
  void add_times(const SampleTimes& later, const std::vector<std::uint32_t>& samples) {
    SampleTimes& times = builder_.extension().times;
    auto micros = static_cast<std::uint64_t>(batch().duration.count() / 1000);
    for (std::size_t index = 0; index < later.samples.size(); ++index) {
      micros += later.gaps_micros[index];
      times.samples.push_back(samples[later.samples[index]]);
      times.gaps_micros.push_back(micros - std::exchange(last_micros_, micros));
      if (!later.waits_micros.empty()) times.waits_micros.push_back(later.waits_micros[index]);
    }
  }

  ProfileBuilder builder_;
  std::size_t earlier_mappings_ = 0;
  std::uint64_t last_micros_ = 0;
};

}  // namespace sideband::detail
