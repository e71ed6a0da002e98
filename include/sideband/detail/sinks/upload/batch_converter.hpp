#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/format/kinds.hpp"
#include "sideband/detail/format/profile_builder.hpp"
#include "sideband/detail/os/text.hpp"
#include "sideband/detail/sinks/upload/series_labels.hpp"

namespace sideband::detail {

/// Samples of scope `host` come from other processes. They are filed under this service, so that
/// they do not add to the total of the service that sampled them.
inline constexpr std::string_view kHostService = "bpf-programs";

/// Pyroscope refuses longer label values, by either protocol.
inline constexpr std::size_t kMaxExportedLabelLength = 2048;

/// At most `size` bytes of valid UTF-8.
inline std::string utf8_prefix(std::string_view text, std::size_t size) {
  std::string valid = valid_utf8(text);
  if (valid.size() <= size) return valid;
  while (size > 0 && (static_cast<unsigned char>(valid[size]) & 0xC0U) == 0x80) --size;
  return valid.substr(0, size);
}

/// Consecutive samples among those of one scope in a batch.
struct SampleRange {
  bool host_scope = false;
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const noexcept { return end - begin; }
  [[nodiscard]] SampleRange first_half() const noexcept {
    return {host_scope, begin, begin + size() / 2};
  }
  [[nodiscard]] SampleRange second_half() const noexcept {
    return {host_scope, begin + size() / 2, end};
  }
};

/// Converts a batch into profiles for back ends other than our collector. Each profile has one
/// scope, no kernel addresses, and few distinct labels, since each combination is a series there.
class BatchConverter {
 public:
  /// The batch is of this `kind`, has passed `BatchChecker`, and outlives this object.
  BatchConverter(const Profile& batch, const ProfileKind& kind, bool send_probe_arguments)
      : batch_{&batch}, kind_{&kind}, labels_{batch, send_probe_arguments} {
    for (const Sample& sample : batch.samples) {
      const bool host_scope = batch.label(sample, key::kScope) == key::kHost;
      (host_scope ? host_samples_ : own_samples_).push_back(&sample);
      if (!host_scope) thread_groups_.add(thread_group(sample), sample.values.back());
    }
    thread_groups_.keep_heaviest(kMaxThreadGroups);
  }

  [[nodiscard]] const Extension& source() const noexcept { return *batch_->extension; }
  [[nodiscard]] const ProfileKind& kind() const noexcept { return *kind_; }

  [[nodiscard]] SampleRange all(bool host_scope) const noexcept {
    return {host_scope, 0, samples(host_scope).size()};
  }

  [[nodiscard]] std::string service(const SampleRange& range) const {
    return range.host_scope ? std::string{kHostService} : source().process.service;
  }

  /// Uploads have a count beside the value only where back ends know what it is.
  enum class Values : std::uint8_t { known, all };

  /// `index` counts the profiles made for this scope, and is added to the time in milliseconds.
  /// Back ends would take profiles with equal labels and an equal time for duplicates.
  [[nodiscard]] Profile profile(const SampleRange& range, std::uint32_t index,
                                Values wanted = Values::known) const {
    ProfileBuilder builder;
    Profile& profile = builder.profile();
    builder.set_kind(*kind_);
    profile.period = std::max<std::int64_t>(batch_->period, 1);
    if (!kind_->periodic && !kind_->period_type && wanted == Values::known) {
      profile.sample_types = {profile.sample_types.back()};
      profile.period = 0;
    }
    profile.time = batch_->time + std::chrono::milliseconds{index};
    profile.duration = batch_->duration;

    std::vector<LocationId> copies(batch_->locations.size() + 1);
    std::vector<LocationId> stack;
    for (const Sample* sample :
         std::span{samples(range.host_scope)}.subspan(range.begin, range.size())) {
      stack.clear();
      for (const LocationId id : sample->locations) {
        LocationId& copy = copies[raw(id)];
        if (copy == LocationId{}) copy = copy_location(builder, batch_->at(id));
        stack.push_back(copy);
      }
      std::vector<SampleLabel> labels;
      if (!range.host_scope)
        labels.push_back({builder.string(key::kThreadName), builder.string(thread_label(*sample))});
      for (const auto& [name, value] : labels_.of(*sample)) {
        const bool link = is_trace_link(name, value);
        labels.push_back({builder.string(sample_key(name)),
                          builder.string(link ? lowercase(value)
                                              : utf8_prefix(value, kMaxExportedLabelLength))});
      }
      const std::uint32_t merged = builder.sample(stack, labels);
      std::vector<std::int64_t>& values = profile.samples[merged].values;
      values.back() = saturating_sum(values.back(), sample->values.back());
      if (values.size() > 1)
        values.front() = saturating_sum(values.front(), sample->values.front());
    }
    return std::move(profile);
  }

 private:
  static constexpr std::size_t kMaxThreadGroups = 16;

  [[nodiscard]] const std::vector<const Sample*>& samples(bool host_scope) const noexcept {
    return host_scope ? host_samples_ : own_samples_;
  }

  /// The process's labels apply to the whole request, so a sample's label that has the key of one
  /// of them is renamed.
  [[nodiscard]] std::string sample_key(std::string_view name) const {
    for (const ServiceLabel& label : source().process.labels) {
      if (label.key == name && !is_trace_key(name)) return concat("label_", name);
    }
    return std::string{name};
  }

  /// `worker-7` and `worker-12` are both `worker-*`.
  [[nodiscard]] std::string thread_group(const Sample& sample) const {
    std::string group;
    for (const char letter : batch_->label(sample, key::kThreadName)) {
      const bool digit = letter >= '0' && letter <= '9';
      if (!digit || !group.ends_with('*')) group += digit ? '*' : letter;
    }
    return group.empty() ? "[unnamed]" : utf8_prefix(group, 128);
  }

  [[nodiscard]] std::string thread_label(const Sample& sample) const {
    const std::string group = thread_group(sample);
    return thread_groups_.contains(group) ? group : "[other]";
  }

  LocationId copy_location(ProfileBuilder& builder, const Location& location) const {
    const Profile& batch = *batch_;
    MappingId copy{};
    bool kernel = false;
    if (location.mapping != MappingId{}) {
      Mapping mapping = batch.at(location.mapping);
      const CodeKind kind = source().mapping_kinds[raw(location.mapping) - 1];
      kernel = kind == CodeKind::kernel;
      if (kernel) mapping.start = mapping.limit = mapping.file_offset = 0;
      mapping.file = builder.string(batch.at(mapping.file));
      mapping.build_id = builder.string(batch.at(mapping.build_id));
      copy = builder.mapping(mapping, kind);
    }
    std::vector<Line> lines = location.lines;
    for (Line& line : lines) {
      const Function& function = batch.at(line.function);
      // An unnamed kernel frame's name would reveal its address.
      const bool is_address = batch.at(function.name).starts_with("[kernel]+0x");
      line.function = builder.function(is_address ? "[kernel]" : batch.at(function.name),
                                       batch.at(function.system_name), batch.at(function.file),
                                       function.start_line);
    }
    return builder.location(copy, kernel ? 0 : location.address, lines, {});
  }

  const Profile* batch_;
  const ProfileKind* kind_;
  SeriesLabels labels_;
  std::vector<const Sample*> own_samples_;
  std::vector<const Sample*> host_samples_;
  WeightedKeys thread_groups_;  ///< Those that keep their names.
};

}  // namespace sideband::detail
