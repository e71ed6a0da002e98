#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "load/merge.hpp"
#include "views/diff/comparison.hpp"

namespace sideband::tool {

/// Two snapshots of one heap have the same samples for the blocks that are in both, so those add no
/// noise to the difference. A stack's later blocks are such ones, except for as many as it has
/// allocated in between.
class SharedBlocks {
 public:
  /// Lowers the variances of two snapshots from `files`.
  static void discount(const std::vector<RecordingPath>& files, MergedProfile& earlier,
                       MergedProfile& later) {
    // Only an agent records all allocations beside the heap.
    if (earlier.any_imported || !earlier.other_kinds.contains(BatchKind::alloc) ||
        earlier.read.missing_batches != 0 || earlier.first_ended >= later.ended)
      return;
    const auto at = [](Nanos time) { return TimeArgument{TimeArgument::Base::epoch, time, {}}; };
    const auto between =
        merge_selected(files, {at(earlier.first_ended), at(later.ended), {}},
                       {.kind = *find_kind(BatchKind::alloc), .allow_no_samples = true});
    SharedBlocks blocks;
    if (between) blocks.add(between->profile, kBetween);
    blocks.add(earlier.profile, kEarlier);
    blocks.add(later.profile, kLater);
    earlier.variances = blocks.variances(earlier, kEarlier);
    later.variances = blocks.variances(later, kLater);
  }

 private:
  enum Side : std::uint8_t { kEarlier, kLater, kBetween };

  using Stack = std::vector<std::pair<std::string, std::uint64_t>>;

  static Stack stack_of(const Profile& profile, const Sample& sample) {
    Stack stack;
    for (const LocationId id : sample.locations) {
      const Location& location = profile.at(id);
      stack.emplace_back(
          location.mapping == MappingId{} ? "" : profile.at(profile.at(location.mapping).build_id),
          location.address);
    }
    return stack;
  }

  void add(const Profile& profile, Side side) {
    for (const Sample& sample : profile.samples)
      bytes_[stack_of(profile, sample)][side] += static_cast<double>(sample.values.back());
  }

  [[nodiscard]] std::vector<double> variances(const MergedProfile& merged, Side side) const {
    std::vector<double> all;
    for (const Sample& sample : merged.profile.samples) {
      const std::array<double, 3>& bytes = bytes_.at(stack_of(merged.profile, sample));
      const double shared = std::clamp(bytes[kLater] - bytes[kBetween], 0.0, bytes[kEarlier]);
      all.push_back(variance_of(merged, all.size()) * (1 - shared / std::max(bytes[side], 1.0)));
    }
    return all;
  }

  std::map<Stack, std::array<double, 3>> bytes_;
};

}  // namespace sideband::tool
