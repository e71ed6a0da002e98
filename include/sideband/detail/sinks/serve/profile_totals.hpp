#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/gzip.hpp"
#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::detail {

/// Adds profiles up, for a scraper. Past its cap, further stacks count as `[other stacks]`, so no
/// total ever falls.
class ProfileTotals {
 public:
  static constexpr std::size_t kMaxStacks = 20'000;

  /// Each of the kinds gives its sample types. The first gives the type of the period.
  explicit ProfileTotals(std::initializer_list<const ProfileKind*> kinds) {
    std::vector<ValueType> types;
    for (const ProfileKind* const kind : kinds) {
      if (kind == nullptr) continue;
      builder_.set_kind(*kind);
      const std::vector<ValueType>& own = profile().sample_types;
      types.insert(types.end(), own.begin(), own.end());
      room_ += kMaxStacks;
    }
    if (profile().period_type.type == StringId{}) profile().period_type = types.front();
    profile().sample_types = std::move(types);
  }

  [[nodiscard]] Profile& profile() noexcept { return builder_.profile(); }

  /// Adds `sign` times its values to ours from `first_value` on.
  void add(const Profile& more, std::size_t first_value = 0, std::int64_t sign = 1) {
    if (more.period > 0 && (profile().period == 0 || more.period < profile().period))
      profile().period = more.period;
    std::vector<std::uint64_t> hashes{0};
    for (const Location& location : more.locations) hashes.push_back(hash_of(more, location));
    for (const Sample& sample : more.samples) {
      std::uint64_t hash = 0;
      for (const LocationId id : sample.locations) hash = mix(hash, hashes[raw(id)]);
      for (const SampleLabel& label : sample.labels)
        hash = mix(mix(hash, hash_of(more.at(label.key))), hash_of(more.at(label.text)));
      const std::uint32_t index = index_of(hash, more, sample);
      std::vector<std::int64_t>& sums = profile().samples[index].values;
      for (std::size_t at = 0; at < sample.values.size(); ++at)
        sums.at(first_value + at) += sign * std::min(sample.values[at], kLargestValue);
    }
  }

  /// Parca multiplies the count by the period, so it must agree with the time.
  void count_periods() {
    const std::int64_t period = std::max<std::int64_t>(profile().period, 1);
    std::int64_t carried = period / 2;
    for (Sample& sample : profile().samples) {
      carried += sample.values.back();
      sample.values.front() = carried / period;
      carried %= period;
    }
  }

  /// As pprof, in gzip. `shown_first` names a sample type, or is empty for the last.
  std::string encoded(std::string_view executable, std::string_view shown_first) && {
    constexpr std::uint32_t kDefaultSampleType = 14;
    const StringId first = builder_.string(shown_first);
    Profile result = std::move(profile());
    result.extension.reset();
    result.period = std::max<std::int64_t>(result.period, 1);
    spread_addresses(result, executable);
    std::string bytes = encode(result);
    protozero::pbf_writer{bytes}.add_uint32(kDefaultSampleType, raw(first));
    return gzip(std::move(bytes));
  }

  void add_comment(std::string_view text) { profile().comments.push_back(builder_.string(text)); }

 private:
  static constexpr std::int64_t kLargestValue = std::int64_t{1} << 47U;

  static std::uint64_t hash_of(std::string_view text) noexcept {
    return std::hash<std::string_view>{}(text);
  }

  static std::uint64_t hash_of(const Profile& from, const Location& location) {
    const std::string_view file = location.mapping != MappingId{}
                                      ? std::string_view{from.at(from.at(location.mapping).file)}
                                      : "";
    return mix(mix(hash_of(file), location.address), hash_of(from.name(location.id)));
  }

  /// Alloy tells stacks apart by their addresses alone. So each library gets a range of its own,
  /// and code without a file gets addresses that are made from its names and reveal nothing.
  static void spread_addresses(Profile& result, std::string_view executable) {
    constexpr std::uint64_t kMadeUp = std::uint64_t{1} << 62U;
    constexpr std::uint64_t kMadeUpSize = std::uint64_t{1} << 48U;
    const auto has_file = [&](MappingId id) {
      return id != MappingId{} && !result.at(result.at(id).file).starts_with('[');
    };
    const auto base_of = [&](MappingId id) -> std::uint64_t {
      const std::string& file = result.at(result.at(id).file);
      return file == executable ? 0 : (1 + (hash_of(file) >> 40U)) << 32U;
    };
    for (Location& location : result.locations) {
      const auto line = static_cast<std::uint64_t>(location.lines.front().line);
      location.address = has_file(location.mapping)
                             ? location.address + base_of(location.mapping)
                             : kMadeUp + mix(hash_of(result.name(location.id)), line) % kMadeUpSize;
    }
    for (Mapping& mapping : result.mappings) {
      const bool is_real = has_file(mapping.id);
      mapping.start = is_real ? mapping.start + base_of(mapping.id) : kMadeUp;
      mapping.limit = is_real ? mapping.limit + base_of(mapping.id) : kMadeUp + kMadeUpSize;
      if (!is_real) mapping.file_offset = 0;
    }
  }

  std::uint32_t index_of(std::uint64_t hash, const Profile& from, const Sample& sample) {
    if (const auto known = indexes_.find(hash); known != indexes_.end()) return known->second;
    if (indexes_.size() >= room_) {
      const Line line{builder_.function("[other stacks]", "", "")};
      return builder_.sample({builder_.location({}, 0, {&line, 1}, {})}, {});
    }
    std::vector<LocationId> stack;
    stack.reserve(sample.locations.size());
    for (const LocationId id : sample.locations) stack.push_back(builder_.copy(from, from.at(id)));
    std::vector<SampleLabel> labels;
    labels.reserve(sample.labels.size());
    for (const SampleLabel& label : sample.labels)
      labels.push_back({builder_.string(from.at(label.key)), builder_.string(from.at(label.text))});
    return indexes_[hash] = builder_.sample(stack, labels);
  }

  ProfileBuilder builder_;
  std::unordered_map<std::uint64_t, std::uint32_t> indexes_;  ///< Of samples, by their hashes.
  std::size_t room_ = 0;
};

}  // namespace sideband::detail
