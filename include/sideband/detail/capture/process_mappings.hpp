#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/process.hpp"
#include "sideband/detail/tree/published_mappings.hpp"

namespace sideband::detail {

/// Keeps the address spaces of the target's processes up to date. For the capture thread.
///
/// Perf events report each new mapping. Without them, a process's mappings are read again when a
/// stack leads into unknown code, and after it has unloaded a library.
class ProcessMappings {
 public:
  ProcessMappings(TaskId root, TreeMemory* tree) noexcept : root_{root}, tree_{tree} {}

  bool are_recorded = false;          ///< Perf events report them for all threads.
  bool unloads_are_reported = false;  ///< Members note each `dlclose`.

  /// Until this, no address is known and no file is opened.
  void use_modules(std::shared_ptr<ModuleRegistry> modules) noexcept {
    modules_ = std::move(modules);
  }

  /// Empty unless they can be read, and are those of a process of the target.
  std::vector<MemoryArea> read_areas(Process& process) {
    std::vector<MemoryArea> areas = ProcessView{process.id}.areas();
    if (process.id == root_ || tree_ == nullptr) return areas;
    if (!has_tree(areas)) return {};
    process.confirmed = true;
    return areas;
  }

  /// True only if that is certain.
  bool has_lost_tree_memory(const Process& process) {
    const std::vector<MemoryArea> areas = ProcessView{process.id}.areas();
    return !areas.empty() && !has_tree(areas);
  }

  /// For a process that was running before the agent knew of it.
  void start(Process& process, const std::vector<MemoryArea>& areas, Instant read_at) {
    process.space = std::make_shared<AddressSpace>(modules_, ProcessView{process.id}, areas,
                                                   areas.empty() ? Instant{} : read_at);
    process.owns_space = true;
    process.losses_seen = losses_;
  }

  /// `parent` is null if it is unknown.
  void inherit(Process& child, Process* parent) {
    child.owns_space = false;
    child.parent = parent != nullptr ? parent->id : TaskId{};
    if (parent == nullptr) {
      child.space = std::make_shared<AddressSpace>(modules_, ProcessView{},
                                                   std::vector<MemoryArea>{}, Instant{});
      child.losses_seen = losses_ - 1;
      return;
    }
    child.losses_seen = parent->space->distrusted() ? losses_ - 1 : parent->losses_seen;
    child.space = parent->space;
    if (!child.space->is_all_older_than(child.started))
      child.space = std::make_shared<AddressSpace>(child.space->copy_as_of(child.started));
  }

  /// It has executed another program, whose mappings the next records bring.
  void start_anew(Process& process, Instant time) {
    process.space = std::make_shared<AddressSpace>(modules_, ProcessView{process.id},
                                                   std::vector<MemoryArea>{}, time);
    process.owns_space = true;
    process.parent = {};
    process.jit_code.reset();
  }

  /// A short-lived child can be named only by what its parent was known to have before the fork.
  void prepare_for_children(Process& parent) {
    constexpr Nanos kFresh = std::chrono::milliseconds{200};
    if (!are_recorded && now() - parent.space->read_at() > kFresh && now() >= parent.next_look)
      look(parent);
  }

  static void map(Process& process, const MemoryArea& area, Instant time) {
    edit(process, /*vouched_for=*/true).map(area, time);
  }

  /// Brings it in line with procfs, and lets go of unloaded modules. False if that is unreadable.
  bool rescan(Process& process) {
    const std::vector<MemoryArea> areas = read_areas(process);
    if (areas.empty()) return false;
    AddressSpace& space = edit(process, /*vouched_for=*/true);
    const Instant time = now();
    space.rescan(areas, time, new_since(process, time));
    return true;
  }

  /// What a child says about itself may name only files that everyone can read.
  void add_published(Process& process, const std::string& text, Instant time) {
    if (process.id == root_) return;
    process.owes_mappings = false;
    AddressSpace& space = edit(process, /*vouched_for=*/false);
    std::vector<MemoryArea> areas = parse_published_mappings(text);
    std::erase_if(areas, [&](const MemoryArea& area) {
      struct stat status {};
      return area.inode != 0 && !space.has(area) &&
             (::stat(area.path.c_str(), &status) != 0 || (status.st_mode & S_IROTH) == 0);
    });
    space.add_unconfirmed(areas, time, new_since(process, time));
  }

  /// Valid until the next call that gets this process.
  AddressSpace& for_sample(Process& process, Instant time) {
    process.last_sampled = time;
    if (process.losses_seen != losses_ && are_recorded) {
      distrust(process);
    } else if (!are_recorded && may_have_unloaded(process, time) && !rescan(process)) {
      ask_to_publish(process);
      if (unloads_are_reported) edit(process, /*vouched_for=*/false).distrust({});
    }
    return *process.space;
  }

  /// Call it when a stack leads into unknown code. Returns whether any has been found.
  bool look_for_new_code(Process& process) {
    if (are_recorded || now() < process.next_look) return false;
    const std::uint64_t before = process.space->version();
    if (!look(process)) ask_to_publish(process);
    return process.space->version() != before;
  }

  /// Records of mappings may have been lost. Each process is doubted from its next sample until the
  /// `rescan` that should follow the round.
  void note_lost_records() noexcept { ++losses_; }

  void distrust(Process& process) {
    process.losses_seen = losses_;
    edit(process, /*vouched_for=*/false).distrust(read_areas(process));
    doubted_.push_back(process.id);
  }

  std::vector<TaskId> take_doubted() noexcept { return std::exchange(doubted_, {}); }

 private:
  bool has_tree(const std::vector<MemoryArea>& areas) {
    if (tree_inode_ == 0) tree_inode_ = find_tree_inode();
    return std::any_of(areas.begin(), areas.end(), [&](const MemoryArea& at) {
      return at.inode == tree_inode_ && at.path == "/dev/zero";
    });
  }

  [[nodiscard]] std::uint64_t find_tree_inode() const {
    for (const MemoryArea& area : own_memory_areas()) {
      const auto header = reinterpret_cast<std::uintptr_t>(&tree_->header());
      if (area.start <= header && header < area.end) return area.inode;
    }
    return 0;
  }

  static AddressSpace& edit(Process& process, bool vouched_for) {
    if (!process.owns_space || process.space.use_count() > 1) {
      process.space = std::make_shared<AddressSpace>(
          process.space->copy_as_of(process.owns_space ? Instant::max() : process.started));
    }
    process.owns_space = true;
    if (vouched_for) process.space->read_from(ProcessView{process.id});
    return *process.space;
  }

  /// The earliest time from which a newly found area has been the only one at its address.
  [[nodiscard]] Instant new_since(const Process& process, Instant read_at) const noexcept {
    if (are_recorded || !unloads_are_reported || process.member == nullptr) return read_at;
    return process.member->unloaded_at.get();
  }

  /// Where unloads are not reported, code is named only if it is mapped before and after a sample.
  [[nodiscard]] bool may_have_unloaded(const Process& process, Instant time) const noexcept {
    const Instant read_at =
        std::min(process.space->read_at(), process.owns_space ? Instant::max() : process.started);
    if (!unloads_are_reported || process.member == nullptr)
      return read_at < time && now() >= process.next_look;
    return process.member->unloaded_at.get() > read_at && !process.space->distrusted();
  }

  /// Generated code stays unknown, so looks that find nothing grow rarer.
  bool look(Process& process) {
    const std::uint64_t before = process.space->version();
    const bool read = rescan(process);
    process.look_delay =
        process.space->version() != before
            ? Nanos{}
            : std::clamp<Nanos>(2 * process.look_delay, std::chrono::milliseconds{10},
                                std::chrono::milliseconds{500});
    process.next_look = now() + process.look_delay;
    return read;
  }

  void ask_to_publish(Process& process) const {
    process.next_look = std::max(process.next_look, now() + std::chrono::milliseconds{100});
    if (process.member == nullptr || process.id == root_) return;
    process.owes_mappings = true;
    tree_->header().publish_mappings_at_exit.store(1);
    process.member->requests.fetch_or(Member::kPublishMappings);
    tree_->wake_standby(process.id);
  }

  TaskId root_;
  TreeMemory* tree_;
  std::uint64_t tree_inode_ = 0;  ///< Only the tree's processes have its memory mapped.
  std::shared_ptr<ModuleRegistry> modules_ = std::make_shared<ModuleRegistry>(0);
  std::uint64_t losses_ = 0;
  std::vector<TaskId> doubted_;
};

}  // namespace sideband::detail
