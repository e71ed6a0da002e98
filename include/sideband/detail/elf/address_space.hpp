#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/elf/module.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// A place in user code. Without a module, the address is the run-time one.
struct CodeAddress {
  const Module* module = nullptr;
  std::uint64_t address = 0;
};

/// Maps run-time addresses to modules. Changes and look-ups must come in the order of their times,
/// on one thread. The kernel reports no unmapping, so an area stays until another replaces it or
/// `rescan` finds it gone.
class AddressSpace {
 public:
  AddressSpace(const std::vector<MemoryArea>& areas, Instant read_at, std::size_t max_modules)
      : modules_{max_modules} {
    add_missing(areas, read_at);
    for (Region& region : regions_) {
      region.since = Instant::min();
      region.present_since_start = true;
    }
  }

  /// An executable area was mapped at `time`.
  void map(const MemoryArea& area, Instant time) { insert(make_region(area, time, {})); }

  /// The module is valid until the next change.
  CodeAddress find(std::uint64_t address, Instant time) {
    if (last_ >= regions_.size() || !regions_[last_].contains(address)) {
      last_ = static_cast<std::size_t>(first_ending_after(address) - regions_.begin());
      if (last_ == regions_.size() || !regions_[last_].contains(address)) return {nullptr, address};
    }
    Region& region = regions_[last_];
    if (time < region.since || (!region.present_since_start && time < uncertain_until_))
      return {nullptr, address};
    if (!region.originals.empty()) identify_copy(region, address);
    return {region.placement.module.get(), address - region.placement.bias};
  }

  /// It changes whenever an answer of `find` may.
  [[nodiscard]] std::uint64_t version() const noexcept { return version_; }

  /// Whether `find` answers for `time` as it does for every later time.
  [[nodiscard]] bool is_steady_at(Instant time) const noexcept {
    return time >= last_mapped_at_ && time >= uncertain_until_;
  }

  /// Call it when records of mappings may have been lost. Until `rescan`, `find` trusts only the
  /// areas that have been mapped since the start and are still among `areas`.
  void distrust(const std::vector<MemoryArea>& areas) {
    uncertain_until_ = Instant::max();
    for (Region& region : regions_)
      region.present_since_start = region.present_since_start && still_mapped(region, areas);
  }

  [[nodiscard]] bool distrusted() const noexcept { return uncertain_until_ == Instant::max(); }

  /// Brings the map in line with `areas`, which were read from procfs, and releases unloaded
  /// modules.
  void rescan(const std::vector<MemoryArea>& areas, Instant read_at) {
    if (areas.empty()) return;  // procfs is out of reach, as after chroot.
    version_ +=
        std::erase_if(regions_, [&](const Region& region) { return !still_mapped(region, areas); });
    add_missing(areas, read_at);
    if (distrusted()) uncertain_until_ = read_at;
    modules_.release_unused();
  }

 private:
  static constexpr std::size_t kMaxRegions = 16384;
  static constexpr std::size_t kMaxOriginals = 16;

  struct Placement {
    std::shared_ptr<const Module> module;
    std::uint64_t bias = 0;  ///< The run-time address minus the module's own.
  };

  struct Region {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t file_base = 0;  ///< Where offset 0 of the file would be.
    std::uint64_t inode = 0;
    Instant since = Instant::min();
    bool present_since_start = false;
    Placement placement;
    /// The modules that an anonymous area may be a copy of. Applications copy their code to move it
    /// to huge pages.
    std::vector<Placement> originals;

    [[nodiscard]] bool contains(std::uint64_t address) const noexcept {
      return start <= address && address < end;
    }
  };

  static bool may_be_copy(const MemoryArea& area) noexcept {
    if (area.inode == 0) return area.path != "[vdso]";
    return area.path.starts_with("/memfd:") || area.path.find("huge") != std::string::npos;
  }

  static bool still_mapped(const Region& region, const std::vector<MemoryArea>& areas) noexcept {
    const auto area = std::partition_point(
        areas.begin(), areas.end(), [&](const MemoryArea& at) { return at.end <= region.start; });
    return area != areas.end() && area->executable && area->start <= region.start &&
           region.end <= area->end && area->inode == region.inode &&
           (area->inode == 0 || area->start - area->offset == region.file_base);
  }

  /// One placement for each segment that `area` could be showing. Linkers let segments share a
  /// page of the file, and their offsets need not equal their addresses.
  static std::vector<Placement> placements(const std::shared_ptr<const Module>& module,
                                           const MemoryArea& area) {
    std::vector<Placement> found;
    if (!module->image) return found;
    for (const Segment& segment : module->image->segments()) {
      const bool overlaps = segment.offset < area.offset + (area.end - area.start) &&
                            area.offset < segment.offset + segment.size;
      if (overlaps && (segment.executable || !area.executable)) {
        found.push_back({module, area.start - area.offset + segment.offset - segment.address});
      }
    }
    return found;
  }

  /// Finds which module the area is a copy of, by comparing the code. This waits for the area's
  /// first sample, because only then has the code surely been copied.
  static void identify_copy(Region& region, std::uint64_t address) {
    constexpr std::size_t kCompared = 256;
    const std::uint64_t from = address - address % kCompared;
    const std::string running = read_own_memory(from, kCompared);
    for (Placement& original : std::exchange(region.originals, {})) {
      const std::string stored =
          original.module->image->read_loaded(from - original.bias, kCompared);
      if (stored.empty() || !running.starts_with(stored)) continue;
      region.placement = std::move(original);
      return;
    }
  }

  std::vector<Region>::iterator first_ending_after(std::uint64_t address) {
    return std::partition_point(regions_.begin(), regions_.end(),
                                [&](const Region& region) { return region.end <= address; });
  }

  Region make_region(const MemoryArea& area, Instant time, std::vector<Placement> neighbours) {
    Region region;
    region.start = area.start;
    region.end = area.end;
    region.file_base = area.start - area.offset;
    region.inode = area.inode;
    if (area.inode != 0 || area.path == "[vdso]") {
      const auto module = modules_.open(area, time);
      if (auto found = placements(module, area); !found.empty()) {
        region.placement = std::move(found.front());
        return region;
      }
      if (!module->image) region.placement = {module, region.file_base};
    }
    if (!may_be_copy(area)) return region;

    region.originals = std::move(neighbours);
    for (auto old = first_ending_after(area.start); old != regions_.end() && old->start < area.end;
         ++old) {
      const auto& module = old->placement.module;
      if (module && module->image) region.originals.push_back(old->placement);
      for (const Placement& original : old->originals) region.originals.push_back(original);
    }
    region.originals.resize(std::min(region.originals.size(), kMaxOriginals));
    return region;
  }

  /// Replaces whatever `region` overlaps.
  void insert(Region region) {
    const auto first = first_ending_after(region.start);
    auto last = first;
    while (last != regions_.end() && last->start < region.end) ++last;
    const bool useful = region.placement.module || !region.originals.empty();
    if (!useful && first == last) return;
    ++version_;
    last_mapped_at_ = std::max(last_mapped_at_, region.since);

    std::vector<Region> pieces;
    if (first != last && first->start < region.start)
      pieces.emplace_back(*first).end = region.start;
    const std::uint64_t end = region.end;
    if (useful && regions_.size() < kMaxRegions) pieces.push_back(std::move(region));
    if (first != last && (last - 1)->end > end) pieces.emplace_back(*(last - 1)).start = end;
    regions_.insert(regions_.erase(first, last), pieces.begin(), pieces.end());
  }

  void add_missing(const std::vector<MemoryArea>& areas, Instant read_at) {
    for (std::size_t index = 0; index < areas.size(); ++index) {
      const MemoryArea& area = areas[index];
      if (!area.executable) continue;
      const auto known = first_ending_after(area.start);
      if (known != regions_.end() && known->start == area.start && known->end == area.end) continue;

      // If code was copied before the agent started, the areas on either side still map its file.
      std::vector<Placement> neighbours;
      for (const std::size_t beside : {index - 1, index + 1}) {
        if (!may_be_copy(area) || beside >= areas.size()) continue;
        const MemoryArea& other = areas[beside];
        if (other.inode == 0 || (other.end != area.start && other.start != area.end)) continue;
        for (Placement& placement : placements(modules_.open(other, read_at), other)) {
          neighbours.push_back(std::move(placement));
        }
      }
      Region region = make_region(area, read_at, std::move(neighbours));
      region.since = read_at;
      insert(std::move(region));
    }
  }

  ModuleRegistry modules_;
  std::vector<Region> regions_;  ///< Sorted and disjoint.
  std::size_t last_ = 0;         ///< The previous look-up's region, and usually the next one's.
  Instant uncertain_until_ = Instant::min();
  Instant last_mapped_at_ = Instant::min();
  std::uint64_t version_ = 1;
};

}  // namespace sideband::detail
