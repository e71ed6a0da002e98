#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// Folds `value` into a running hash.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) noexcept {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ hash >> 32U;
}

/// Numbers distinct things 0, 1, 2... in order of first appearance. The caller keeps the things,
/// usually in a vector, so a look-up needs no key object and allocates nothing.
class IndexTable {
 public:
  struct Found {
    std::uint32_t index;
    bool is_new;  ///< The caller must now store the thing under `index`.
  };

  /// `matches(index)` says whether the stored thing is the one sought.
  template <class Matches>
  Found intern(std::uint64_t hash, Matches matches) {
    if (size_ >= slots_.size() / 2) grow();
    const auto tag = static_cast<std::uint32_t>(hash);
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t at = tag & mask;; at = (at + 1) & mask) {
      Slot& slot = slots_[at];
      if (slot.index == kFree) {
        slot = {tag, size_};
        return {size_++, true};
      }
      if (slot.tag == tag && matches(slot.index)) return {slot.index, false};
    }
  }

 private:
  static constexpr std::uint32_t kFree = ~0U;

  struct Slot {
    std::uint32_t tag = 0;
    std::uint32_t index = kFree;
  };

  void grow() {
    const std::size_t capacity = std::max<std::size_t>(64, slots_.size() * 2);
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(capacity))) {
      if (slot.index == kFree) continue;
      std::size_t at = slot.tag & (capacity - 1);
      while (slots_[at].index != kFree) at = (at + 1) & (capacity - 1);
      slots_[at] = slot;
    }
  }

  std::vector<Slot> slots_;
  std::uint32_t size_ = 0;
};

}  // namespace sideband::detail
