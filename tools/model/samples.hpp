#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/amount.hpp"
#include "model/kinds.hpp"

// Questions about the samples of a batch or a merged profile.

namespace sideband::tool {

/// The root frames of waits without a stack: reading it was not allowed, or the wait was not
/// sampled.
inline constexpr std::string_view kNoStackName = "[no stack]";
inline constexpr std::string_view kUnsampledName = "[unsampled]";

/// Since 1970.
inline Nanos end_of(const Profile& batch) noexcept { return batch.time + batch.duration; }

inline bool is_of_host(const Profile& profile, const Sample& sample) {
  return profile.label(sample, key::kScope) == key::kHost;
}

inline CodeKind code_kind(const Profile& profile, LocationId id) {
  const MappingId mapping = profile.at(id).mapping;
  return mapping == MappingId{} ? CodeKind::user
                                : profile.extension->mapping_kinds[raw(mapping) - 1];
}

/// The depth of the frame that gets a sample's self weight. That is the leaf, except off the CPU:
/// every wait ends in the scheduler, so the function that called the kernel is more useful.
template <class Stack, class KindOf>
std::size_t self_depth(const Stack& stack, BatchKind kind, KindOf kind_of) {
  for (std::size_t depth = 0; is_off_cpu(kind) && depth < stack.size(); ++depth) {
    if (kind_of(stack[depth]) == CodeKind::user) return depth;
  }
  return 0;
}

/// The labels that the agent adds by itself.
inline bool is_built_in_label(std::string_view name) noexcept {
  return name == key::kScope || name == key::kThreadName || name == key::kThreadId ||
         name == key::kPid || name == key::kEstimated || name == key::kStandsFor ||
         name == key::kBorrowedStack;
}

/// Release 0.2.0 added each wait without a stack to a sampled one, and did not say so.
inline bool has_only_estimates(const Profile& batch) {
  return is_off_cpu(batch.extension->kind) &&
         batch.extension->process.agent_version.starts_with("0.2.");
}

/// Whether it stands for other waits too.
inline bool is_estimate(const Profile& profile, const Sample& sample) {
  return has_only_estimates(profile) || !profile.label(sample, key::kEstimated).empty();
}

/// How many requests one was kept for.
inline std::int64_t stands_for(const Profile& batch, const Sample& sample) {
  if (batch.extension->kind != BatchKind::request) return 1;
  return static_cast<std::int64_t>(std::clamp<std::uint64_t>(
      parse_unsigned(batch.label(sample, key::kStandsFor)).value_or(1), 1, 1U << 20U));
}

/// 0 for a sample of the host.
inline std::uint32_t thread_of(const Profile& batch, const Sample& sample) {
  for (const SampleLabel& label : sample.labels) {
    if (label.number != 0 && batch.at(label.key) == key::kThreadId)
      return static_cast<std::uint32_t>(label.number);
  }
  return 0;
}

/// 0 for a sample of the batch's own process, or of the host.
inline std::uint32_t child_of(const Profile& batch, const Sample& sample) {
  for (const SampleLabel& label : sample.labels) {
    if (label.number != 0 && batch.at(label.key) == key::kPid)
      return static_cast<std::uint32_t>(label.number);
  }
  return 0;
}

/// A label's value as text, also if it is a number.
inline std::string label_text(const Profile& profile, const SampleLabel& label) {
  const bool numeric = label.text == StringId{} && (label.number != 0 || label.unit != StringId{});
  return numeric ? std::to_string(label.number) : profile.at(label.text);
}

inline std::optional<std::string> find_label(const Profile& profile, const Sample& sample,
                                             std::string_view name) {
  for (const SampleLabel& label : sample.labels) {
    if (profile.at(label.key) == name) return label_text(profile, label);
  }
  return std::nullopt;
}

/// An entry of a batch's list of times.
struct TimedEntry {
  std::uint32_t sample = 0;
  Nanos time{};  ///< Since 1970.
  Nanos wait{};  ///< The length of a wait, which ended at `time`.
};

template <class Visit>
void for_each_entry(const Profile& batch, Visit visit) {
  const SampleTimes& times = batch.extension->times;
  TimedEntry entry{.time = batch.time};
  for (std::size_t index = 0; index < times.samples.size(); ++index) {
    entry.sample = times.samples[index];
    entry.time += std::chrono::microseconds{times.gaps_micros[index]};
    if (!times.waits_micros.empty())
      entry.wait = std::chrono::microseconds{times.waits_micros[index]};
    visit(entry);
  }
}

}  // namespace sideband::tool
