#pragma once

#include <algorithm>
#include <atomic>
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
  /// Address spaces that share a registry share their modules.
  AddressSpace(std::shared_ptr<ModuleRegistry> modules, const ProcessView& process,
               const std::vector<MemoryArea>& areas, Instant read_at)
      : modules_{std::move(modules)}, process_{process}, read_at_{read_at} {
    add_missing(areas, read_at, read_at);
    for (Region& region : regions_) {
      region.since = region.seen_at = Instant::min();
      region.present_since_start = true;
    }
    last_mapped_at_ = last_seen_at_ = Instant::min();
  }

  /// Whether a child that was forked at that time is known to have all of it.
  [[nodiscard]] bool is_all_older_than(Instant time) const noexcept {
    return last_seen_at_ <= time;
  }

  /// A copy without what was first seen after a child was forked.
  [[nodiscard]] AddressSpace copy_as_of(Instant forked_at) const {
    AddressSpace copy = *this;
    copy.read_at_ = std::min(read_at_, forked_at);
    copy.last_seen_at_ = std::min(last_seen_at_, forked_at);
    if (std::erase_if(copy.regions_, [&](const Region& at) { return at.seen_at > forked_at; }) != 0)
      copy.version_ = next_version();
    return copy;
  }

  /// Files and memory are read through this process from now on.
  void read_from(const ProcessView& process) noexcept { process_ = process; }

  /// When its process's mappings were last read.
  [[nodiscard]] Instant read_at() const noexcept { return read_at_; }

  /// Whether it has exactly this area.
  [[nodiscard]] bool has(const MemoryArea& area) {
    const auto known = first_ending_after(area.start);
    return known != regions_.end() && known->start == area.start && known->end == area.end &&
           known->inode == area.inode;
  }

  /// An executable area was mapped at `time`.
  void map(const MemoryArea& area, Instant time) {
    // A JIT compiler may change the protection of its code all the time.
    const auto known = first_ending_after(area.start);
    if (area.inode == 0 && area.path != "[vdso]" && known != regions_.end() &&
        !known->placement.module && known->start <= area.start && area.end <= known->end)
      return;
    insert(make_region(area, time, {}, process_));
  }

  /// The module is valid until the next change.
  CodeAddress find(std::uint64_t address, Instant time) {
    if (last_ >= regions_.size() || !regions_[last_].contains(address)) {
      last_ = static_cast<std::size_t>(first_ending_after(address) - regions_.begin());
      if (last_ == regions_.size() || !regions_[last_].contains(address)) return {nullptr, address};
    }
    Region& region = regions_[last_];
    if (!is_known_at(region, time)) return {nullptr, address};
    if (!region.originals.empty()) identify_copy(region, address);
    return {region.placement.module.get(), address - region.placement.bias};
  }

  /// For an address of data: the module whose code is the last before it.
  [[nodiscard]] CodeAddress find_before(std::uint64_t address, Instant time) const {
    const auto after = std::partition_point(regions_.begin(), regions_.end(),
                                            [&](const Region& at) { return at.end <= address; });
    if (after == regions_.begin() || !is_known_at(*(after - 1), time)) return {nullptr, address};
    return {(after - 1)->placement.module.get(), address - (after - 1)->placement.bias};
  }

  /// Whether the address is in executable memory that belongs to no module. Call it after `find`.
  [[nodiscard]] bool is_generated(std::uint64_t address, Instant time) const noexcept {
    return last_ < regions_.size() && regions_[last_].contains(address) &&
           is_known_at(regions_[last_], time) && !regions_[last_].placement.module;
  }

  /// Null if it has no file of that name.
  [[nodiscard]] const Module* module_named(std::string_view name) const noexcept {
    for (const Region& region : regions_) {
      if (region.placement.module && base_name(region.placement.module->path) == name)
        return region.placement.module.get();
    }
    return nullptr;
  }

  /// It changes whenever an answer of `find` may. Two spaces have the same only if they agree.
  [[nodiscard]] std::uint64_t version() const noexcept { return version_; }

  /// Whether `find` answers for `time` as it does for every later time.
  [[nodiscard]] bool is_steady_at(Instant time) const noexcept {
    return time >= last_mapped_at_ && time >= uncertain_until_;
  }

  /// Call it when records of mappings may have been lost. Until `rescan`, `find` trusts only the
  /// areas that have been mapped since the start and are still among `areas`.
  void distrust(const std::vector<MemoryArea>& areas) {
    uncertain_until_ = Instant::max();
    if (areas.empty()) return;
    for (Region& region : regions_)
      region.present_since_start = region.present_since_start && still_mapped(region, areas);
  }

  [[nodiscard]] bool distrusted() const noexcept { return uncertain_until_ == Instant::max(); }

  /// Brings the map in line with `areas`, which were read from procfs, and releases unloaded
  /// modules. New areas count from `new_since`, after which nothing else can have been there.
  void rescan(const std::vector<MemoryArea>& areas, Instant read_at, Instant new_since) {
    if (areas.empty()) return;  // procfs is out of reach, as after chroot.
    if (std::erase_if(regions_, [&](const Region& at) { return !still_mapped(at, areas); }) != 0)
      version_ = next_version();
    add_missing(areas, read_at, new_since);
    if (distrusted()) uncertain_until_ = read_at;
    read_at_ = read_at;
    modules_->release_unused();
  }

  /// Adds areas that only the process itself vouches for. Nothing of its memory is read for them.
  void add_unconfirmed(const std::vector<MemoryArea>& areas, Instant read_at, Instant new_since) {
    for (const MemoryArea& area : areas) {
      if (has(area)) continue;
      Region region = make_region(area, read_at, {}, ProcessView{});
      region.originals.clear();
      region.since = new_since;
      insert(std::move(region));
    }
    if (distrusted()) uncertain_until_ = new_since;
    read_at_ = read_at;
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
    Instant seen_at = Instant::min();
    bool present_since_start = false;
    Placement placement;
    /// The modules that an anonymous area may be a copy of. Applications copy their code to move it
    /// to huge pages.
    std::vector<Placement> originals;

    [[nodiscard]] bool contains(std::uint64_t address) const noexcept {
      return start <= address && address < end;
    }
  };

  [[nodiscard]] bool is_known_at(const Region& region, Instant time) const noexcept {
    return time >= region.since && (region.present_since_start || time >= uncertain_until_);
  }

  static std::uint64_t next_version() noexcept {
    static constinit std::atomic<std::uint64_t> last{0};
    return ++last;
  }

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
  void identify_copy(Region& region, std::uint64_t address) const {
    constexpr std::size_t kCompared = 256;
    const std::uint64_t from = address - address % kCompared;
    const std::string running = process_.memory(from, kCompared);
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

  Region make_region(const MemoryArea& area, Instant time, std::vector<Placement> neighbours,
                     const ProcessView& process) {
    Region region;
    region.seen_at = time;
    region.start = area.start;
    region.end = area.end;
    region.file_base = area.start - area.offset;
    region.inode = area.inode;
    if (area.inode != 0 || area.path == "[vdso]") {
      const auto module = modules_->open(area, time, process);
      if (auto found = placements(module, area); !found.empty()) {
        region.placement = std::move(found.front());
        return region;
      }
      if (!module->image && !area.path.starts_with("/memfd:") && area.path != "/dev/zero")
        region.placement = {module, region.file_base};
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
    // Generated code must not crowd out libraries.
    const bool useful =
        region.placement.module || !region.originals.empty() || regions_.size() < kMaxRegions / 2;
    if (!useful && first == last) return;
    version_ = next_version();
    last_seen_at_ = std::max(last_seen_at_, region.seen_at);
    last_mapped_at_ = std::max(last_mapped_at_, region.since);

    std::vector<Region> pieces;
    if (first != last && first->start < region.start)
      pieces.emplace_back(*first).end = region.start;
    const std::uint64_t end = region.end;
    if (useful && regions_.size() < kMaxRegions) pieces.push_back(std::move(region));
    if (first != last && (last - 1)->end > end) pieces.emplace_back(*(last - 1)).start = end;
    regions_.insert(regions_.erase(first, last), pieces.begin(), pieces.end());
  }

  void add_missing(const std::vector<MemoryArea>& areas, Instant read_at, Instant since) {
    for (std::size_t index = 0; index < areas.size(); ++index) {
      const MemoryArea& area = areas[index];
      if (!area.executable || has(area)) continue;

      // If code was copied before the agent started, the areas on either side still map its file.
      std::vector<Placement> neighbours;
      for (const std::size_t beside : {index - 1, index + 1}) {
        if (!may_be_copy(area) || beside >= areas.size()) continue;
        const MemoryArea& other = areas[beside];
        if (other.inode == 0 || (other.end != area.start && other.start != area.end)) continue;
        for (Placement& placement : placements(modules_->open(other, read_at, process_), other)) {
          neighbours.push_back(std::move(placement));
        }
      }
      Region region = make_region(area, read_at, std::move(neighbours), process_);
      region.since = since;
      insert(std::move(region));
    }
  }

  std::shared_ptr<ModuleRegistry> modules_;
  ProcessView process_;
  Instant read_at_;
  std::vector<Region> regions_;  ///< Sorted and disjoint.
  std::size_t last_ = 0;         ///< The previous look-up's region, and usually the next one's.
  Instant uncertain_until_ = Instant::min();
  Instant last_mapped_at_ = Instant::min();
  Instant last_seen_at_ = Instant::min();
  std::uint64_t version_ = next_version();
};

}  // namespace sideband::detail
