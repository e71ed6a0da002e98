#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/profile_builder.hpp"
#include "sideband/detail/os/text.hpp"
#include "sideband/detail/sinks/upload/foreign_labels.hpp"

namespace sideband::detail {

/// The service that the host's samples are filed under, so that they stay out of a real one's
/// total.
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

/// Some of a batch's samples, all of one scope.
struct Slice {
  bool host = false;
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// A batch as other back ends get it: one scope at a time, without kernel addresses, and with few
/// distinct labels, since each makes a series there.
class ForeignBatch {
 public:
  /// The batch is a checked one, and outlives this object.
  explicit ForeignBatch(const Profile& batch, bool probe_arguments = false)
      : batch_{&batch}, labels_{batch, probe_arguments} {
    std::map<std::string, std::int64_t> weights;
    for (const Sample& sample : batch.samples) {
      const bool host = batch.label(sample, key::kScope) == key::kHost;
      (host ? host_ : own_).push_back(&sample);
      if (host) continue;
      std::int64_t& weight = weights[thread_group(sample)];
      weight = saturating_sum(weight, sample.values.back());
    }
    std::multimap<std::int64_t, std::string, std::greater<>> heaviest;
    for (const auto& [name, weight] : weights) heaviest.emplace(weight, name);
    for (const auto& [weight, name] : heaviest) {
      if (named_groups_.size() < kMaxThreadGroups) named_groups_.push_back(name);
    }
  }

  [[nodiscard]] const Extension& source() const noexcept { return *batch_->extension; }

  [[nodiscard]] Slice all(bool host) const noexcept {
    return {host, 0, (host ? host_ : own_).size()};
  }

  [[nodiscard]] std::string service(const Slice& slice) const {
    return slice.host ? std::string{kHostService} : source().process.service;
  }

  /// Back ends take equal labels at an equal time for one profile, so each `slot` is a millisecond
  /// later.
  [[nodiscard]] Profile profile(const Slice& slice, std::uint32_t slot) const {
    ProfileBuilder builder;
    Profile& profile = builder.profile();
    const BatchKind kind = builder.extension().kind = source().kind;
    if (kind == BatchKind::cpu) {
      profile.period_type = {builder.string("cpu"), builder.string("nanoseconds")};
      profile.sample_types = {{builder.string("samples"), builder.string("count")},
                              profile.period_type};
      profile.period = std::max<std::int64_t>(batch_->period, 1);
    } else if (kind == BatchKind::off_cpu) {
      profile.sample_types = {{builder.string("off_cpu"), builder.string("nanoseconds")}};
    } else {
      profile.sample_types = {{builder.string("hits"), builder.string("count")}};
    }
    profile.time = batch_->time + std::chrono::milliseconds{slot};
    profile.duration = batch_->duration;

    std::vector<LocationId> copies(batch_->locations.size() + 1);
    std::vector<LocationId> stack;
    for (const Sample* sample :
         std::span{slice.host ? host_ : own_}.subspan(slice.begin, slice.end - slice.begin)) {
      stack.clear();
      for (const LocationId id : sample->locations) {
        LocationId& copy = copies[raw(id)];
        if (copy == LocationId{}) copy = copy_location(builder, batch_->at(id));
        stack.push_back(copy);
      }
      std::vector<SampleLabel> labels;
      if (!slice.host)
        labels.push_back({builder.string(key::kThreadName), builder.string(thread_label(*sample))});
      for (const auto& [name, value] : labels_.of(*sample)) {
        const bool link = is_trace_link(name, value);
        labels.push_back({builder.string(own_key(name)),
                          builder.string(link ? lowercase(value)
                                              : utf8_prefix(value, kMaxExportedLabelLength))});
      }
      const std::uint32_t index = builder.sample(stack, labels);
      std::vector<std::int64_t>& values = profile.samples[index].values;
      values.back() = saturating_sum(values.back(), sample->values.back());
      if (values.size() > 1)
        values.front() = saturating_sum(values.front(), sample->values.front());
    }
    return std::move(profile);
  }

 private:
  static constexpr std::size_t kMaxThreadGroups = 16;

  /// A sample cannot have another value for a label of its whole request.
  [[nodiscard]] std::string own_key(std::string_view name) const {
    const std::vector<ServiceLabel>& shared = source().process.labels;
    const bool taken = std::any_of(shared.begin(), shared.end(),
                                   [&](const ServiceLabel& at) { return at.key == name; });
    return concat(taken && !is_one_of(name, "span_id trace_id") ? "label_" : "", name);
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
    const bool named =
        std::find(named_groups_.begin(), named_groups_.end(), group) != named_groups_.end();
    return named ? group : "[other]";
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
      // Such a name is a kernel address in all but form.
      const bool unplaced = batch.at(function.name).starts_with("[kernel]+0x");
      line.function = builder.function(unplaced ? "[kernel]" : batch.at(function.name),
                                       batch.at(function.system_name), batch.at(function.file));
    }
    return builder.location(copy, kernel ? 0 : location.address, lines, {});
  }

  const Profile* batch_;
  ForeignLabels labels_;
  std::vector<const Sample*> own_;
  std::vector<const Sample*> host_;
  std::vector<std::string> named_groups_;
};

}  // namespace sideband::detail
