#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/elf/dwarf.hpp"

namespace sideband::detail {

/// Finds the DWARF scopes around an address. It needs no `.debug_aranges`, which Clang leaves out,
/// and walks each unit only once. The debug info must outlive it.
class ScopeIndex {
 public:
  explicit ScopeIndex(const DebugInfo& info) : info_{&info} {
    for (const Dwarf_Die& unit : info.units()) units_.add(unit);
    units_.sort();
  }

  /// The scopes around `address`, outermost first: the unit, the function, and then blocks and
  /// inlined calls. The list ends where nothing more is known.
  std::vector<Dwarf_Die> at(std::uint64_t address) {
    constexpr std::size_t kMaxDepth = 256;
    auto unit = units_.find(address);
    if (!unit) return {};
    std::vector<Dwarf_Die> scopes{*unit};
    for (auto inner = functions_of(*unit).find(address); inner && scopes.size() < kMaxDepth;) {
      scopes.push_back(*std::exchange(inner, std::nullopt));
      for_each_child(scopes.back(), [&](Dwarf_Die child) {
        const bool block =
            tag_of(child) == DW_TAG_inlined_subroutine || tag_of(child) == DW_TAG_lexical_block;
        if (block && !inner && ::dwarf_haspc(&child, address) == 1) inner = child;
      });
    }
    return scopes;
  }

 private:
  class Ranges {
   public:
    void add(Dwarf_Die die) {
      for_each_range(die, [&](std::uint64_t start, std::uint64_t end) {
        ranges_.push_back({start, end, die});
      });
    }

    /// Of several ranges with one start, keeps the first, as linkers do when they merge copies of a
    /// function.
    void sort() {
      std::stable_sort(ranges_.begin(), ranges_.end(), [](const Range& left, const Range& right) {
        return left.start < right.start;
      });
      ranges_.erase(std::unique(ranges_.begin(), ranges_.end(),
                                [](const Range& left, const Range& right) {
                                  return left.start == right.start;
                                }),
                    ranges_.end());
      ranges_.shrink_to_fit();
    }

    [[nodiscard]] std::optional<Dwarf_Die> find(std::uint64_t address) const noexcept {
      const auto after = std::partition_point(ranges_.begin(), ranges_.end(),
                                              [&](const Range& at) { return at.start <= address; });
      if (after == ranges_.begin() || address >= (after - 1)->end) return std::nullopt;
      return (after - 1)->die;
    }

   private:
    struct Range {
      std::uint64_t start;
      std::uint64_t end;
      Dwarf_Die die;
    };

    std::vector<Range> ranges_;
  };

  const Ranges& functions_of(Dwarf_Die unit) {
    const auto [entry, is_new] = functions_.try_emplace(unit.addr);
    Ranges& functions = entry->second;
    if (!is_new) return functions;
    for_each_descendant(info_->full_unit(unit).value_or(unit),
                        [&](Dwarf_Die die, std::span<const Dwarf_Die> /*ancestors*/) {
                          if (tag_of(die) == DW_TAG_subprogram) functions.add(die);
                        });
    functions.sort();
    return functions;
  }

  const DebugInfo* info_;
  Ranges units_;
  std::unordered_map<const void*, Ranges> functions_;  ///< By unit.
};

}  // namespace sideband::detail
