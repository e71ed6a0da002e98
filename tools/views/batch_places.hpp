#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "load/merged_profile.hpp"
#include "model/samples.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "views/frames.hpp"

namespace sideband::tool {

/// Says briefly where the samples of one batch are.
class BatchPlaces {
 public:
  /// The batch outlives this object.
  explicit BatchPlaces(const Profile& batch)
      : batch_{&batch}, stacks_{frames_.add(batch, {batch.extension->process.executable})} {}

  /// The service's own innermost functions, or else any. The innermost is first, with `~` if the
  /// stack is borrowed.
  std::vector<std::string> functions(const Sample& sample, std::size_t most) {
    std::vector<std::string> names;
    for (const bool only_own : {true, false}) {
      for (const std::uint32_t index : stacks_.of(sample)) {
        const NamedFrame& frame = frames_.all()[index];
        if (names.size() < most && frame.kind == CodeKind::user && (frame.own_code || !only_own))
          names.push_back(frame.name);
      }
      if (!names.empty()) break;
    }
    if (!names.empty() && !batch_->label(sample, key::kBorrowedStack).empty())
      names.front().insert(0, "~");
    return names;
  }

  /// Root first.
  std::vector<NamedFrame> stack(const Sample& sample) {
    std::vector<NamedFrame> frames;
    for (const std::uint32_t index : stacks_.of(sample)) frames.push_back(frames_.all()[index]);
    std::reverse(frames.begin(), frames.end());
    return frames;
  }

  /// The labels that the service has set.
  [[nodiscard]] std::map<std::string, std::string> labels(const Sample& sample) const {
    std::map<std::string, std::string> found;
    for (const SampleLabel& label : sample.labels) {
      if (!is_built_in_label(batch_->at(label.key)))
        found[batch_->at(label.key)] = label_text(*batch_, label);
    }
    for (const ServiceLabel& label : batch_->extension->process.labels) {
      if (found[label.key] == label.value || found[label.key].empty()) found.erase(label.key);
    }
    return found;
  }

 private:
  const Profile* batch_;
  FrameTable frames_{FrameTable::Match::same_module};
  FrameStacks stacks_;
};

/// Such as `leaf < caller`.
inline std::string format_functions(const std::vector<std::string>& names, bool full_names) {
  std::string text;
  for (const std::string& name : names) {
    const std::size_t mark = name.starts_with('~') ? 1 : 0;
    text += concat(text.empty() ? "" : " < ", name.substr(0, mark),
                   full_names ? name.substr(mark) : brief_name(name.substr(mark)));
  }
  return text;
}

inline std::string format_labels(const std::map<std::string, std::string>& labels) {
  std::string text;
  for (const auto& [name, value] : labels) {
    if (name != key::kTraceId && name != key::kWait)
      text += concat(text.empty() ? "" : " ", name, "=", value);
  }
  return text;
}

}  // namespace sideband::tool
