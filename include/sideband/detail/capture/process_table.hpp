#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/capture/process_mappings.hpp"

namespace sideband::detail {

/// The processes of a target: its root, and the descendants that have executed no other program,
/// or all of them.
/// Perf records announce them, and so does the tree's table of members. For the capture thread.
class ProcessTable {
 public:
  /// Without a tree, the root may be another process.
  ProcessTable(TaskId root, bool follows_children, TreeMemory* tree, bool follows_programs = false)
      : root_{root},
        follows_children_{follows_children},
        follows_programs_{follows_programs},
        tree_{tree},
        mappings_{root, tree} {
    add(root, {}, nullptr).confirmed = true;
    read_members();
    if (tree == nullptr && follows_children) find_descendants();
    check_programs();
  }

  [[nodiscard]] ProcessMappings& mappings() noexcept { return mappings_; }
  [[nodiscard]] std::unordered_map<TaskId, Process>& all() noexcept { return processes_; }
  [[nodiscard]] Process& root() { return processes_.at(root_); }

  /// Counts those that were ever added.
  [[nodiscard]] std::uint64_t added() const noexcept { return added_; }

  /// Opens the modules of the processes that are there at the start.
  void load(const std::vector<MemoryArea>& root_areas, Instant read_at,
            std::shared_ptr<ModuleRegistry> modules) {
    mappings_.use_modules(std::move(modules));
    mappings_.start(root(), root_areas, read_at);
    for (auto& [id, process] : processes_) {
      if (id != root_) mappings_.start(process, mappings_.read_areas(process), read_at);
    }
    loaded_ = true;
  }

  /// Those to which perf events may be attached.
  [[nodiscard]] std::vector<TaskId> confirmed() const {
    std::vector<TaskId> ids{root_};
    for (const auto& [id, process] : processes_) {
      if (id != root_ && process.confirmed && !process.has_ended() && process.is_profiled_at(now()))
        ids.push_back(id);
    }
    return ids;
  }

  /// Calls `attach(ids)` for those. A member that joins meanwhile may have been forked too early to
  /// inherit anything, so it gets a further call. Returns the first call's result.
  template <class Attach>
  Result<void> attach_to_all(Attach attach) {
    constexpr int kMaxPasses = 4;
    Result<void> first;
    std::unordered_set<TaskId> done;
    for (int pass = 0; pass < kMaxPasses; ++pass) {
      read_members();
      for (auto& [id, process] : processes_) {
        if (!process.confirmed) mappings_.read_areas(process);
        if (process.confirmed) add_to_filter(process);
      }
      std::vector<TaskId> ids = confirmed();
      std::erase_if(ids, [&](TaskId id) { return !done.insert(id).second; });
      if (ids.empty()) break;
      const Result<void> outcome = attach(ids);
      if (pass == 0) first = outcome;
    }
    return first;
  }

  /// Finds out whether a process has executed a program. Events on threads do not report that.
  void check_program(Process& process) {
    if (follows_programs_ || process.id == root_ || process.executed_at != Instant::max()) return;
    // The first process of a tree has executed its own program before it joined.
    if (process.member != nullptr && process.member->parent.load() == TaskId{}) {
      if (!mappings_.has_lost_tree_memory(process)) return;
    } else if (const auto task = ProcessView{process.id}.stat(); !task || task->forked_only) {
      return;
    }
    process.executed_at = now();
    if (std::exchange(process.in_filter, false) && filter_) filter_->remove(process.id);
  }

  void check_programs() {
    for (auto& [id, process] : processes_) check_program(process);
  }

  /// Null if it is unknown. The result is valid until that process is removed or replaced.
  Process* find(TaskId id) noexcept {
    const auto found = processes_.find(id);
    return found != processes_.end() ? &found->second : nullptr;
  }

  /// For a process with a sample, whose announcement may have been lost.
  Process* find_or_adopt(TaskId id) {
    constexpr std::size_t kMaxStrangers = 256;
    if (Process* const known = find(id)) return known;
    if (!follows_children_ || processes_.size() >= kMaxProcesses ||
        strangers_.size() >= kMaxStrangers || !strangers_.insert(id).second)
      return nullptr;
    Process found{.id = id, .started = now(), .confirmed = true};
    const auto task = ProcessView{id}.stat();
    if (!task || (tree_ == nullptr && (!is_followed(*task) || find(task->parent) == nullptr)))
      return nullptr;
    const std::vector<MemoryArea> areas = mappings_.read_areas(found);
    if (areas.empty()) return nullptr;
    mappings_.start(found, areas, now());
    return &(processes_[id] = std::move(found));
  }

  /// Takes the kernel's word of a new process. `parent` is null if that is not the target's.
  void on_fork(Process* parent, TaskId id, Instant time) {
    Process* child = find(id);
    if (id == root_) return;
    // Two events may report one fork.
    if (child != nullptr &&
        std::chrono::abs(time - child->started) < std::chrono::milliseconds{1} &&
        child->fork_recorded)
      return;
    // One that was announced as a member has joined after its fork. Any other had the pid before.
    if (child != nullptr && child->started < time) {
      remove(id);
      child = nullptr;
    }
    if (parent == nullptr || !follows_children_ ||
        (child == nullptr && processes_.size() >= kMaxProcesses))
      return;
    if (child == nullptr) {
      child = &add(id, time, parent);
    } else {
      child->started = time;
      mappings_.inherit(*child, parent);
    }
    child->confirmed = child->fork_recorded = true;
    if (!parent->is_profiled_at(time)) child->executed_at = time;
    // The filter knows only the forks that came after it. An earlier child may have executed a
    // program before records told of that.
    if (!filter_ || time >= filter_made_at_ + std::chrono::seconds{1}) return;
    check_program(*child);
    add_to_filter(*child);
  }

  /// Adds the processes that have joined the tree since the last call.
  void read_members() {
    if (tree_ == nullptr) return;
    const TreeHeader& header = tree_->header();
    const std::uint32_t joins = header.joins.load();
    if (std::exchange(joins_, joins) == joins) return;
    std::multimap<Instant, std::pair<TaskId, std::size_t>> joined;
    for (std::size_t index = 0; index < TreeHeader::kMaxMembers; ++index) {
      const TaskId id = header.owners[index].load(std::memory_order_relaxed);
      if (id == TaskId{} || linked_[index]) continue;
      if (const Instant time = header.members[index].joined_at.get(); time != Instant{}) {
        joined.emplace(time, std::pair{id, index});
      } else if (!ProcessView{id}.cpu_time()) {
        tree_->remove_member(index);
      }
    }
    for (const auto& [time, member] : joined) link(member.first, member.second, time);
  }

  /// Forgets the processes that were found to be gone before `time`.
  void remove_ended(Instant time) {
    std::vector<TaskId> ended;
    for (const auto& [id, process] : processes_) {
      if (id != root_ && process.ended_at < time) ended.push_back(id);
    }
    for (const TaskId id : ended) remove(id);
    strangers_.clear();
  }

  /// It is made on the first call, and lives as long as the table.
  Result<const ProcessFilter*> filter() {
    if (filter_) return &*filter_;
    auto made = follows_children_ ? ProcessFilter::for_tree(root_, follows_programs_)
                                  : ProcessFilter::for_process(root_);
    if (!made) return made.error();
    filter_ = std::move(*made);
    filter_made_at_ = now();
    check_programs();
    for (const TaskId id : confirmed()) add_to_filter(*find(id));
    return &*filter_;
  }

 private:
  static constexpr std::size_t kMaxProcesses = 32768;

  [[nodiscard]] bool is_followed(const TaskStat& task) const noexcept {
    return task.forked_only || follows_programs_;
  }

  Process& add(TaskId id, Instant started, Process* parent) {
    Process& process = processes_[id] = {.id = id, .started = started};
    mappings_.inherit(process, parent);
    if (parent != nullptr) process.name = parent->name;
    ++added_;
    return process;
  }

  void remove(TaskId id) {
    const auto entry = processes_.extract(id);
    const Process& process = entry.mapped();
    if (process.in_filter && filter_) filter_->remove(id);
    if (process.member == nullptr) return;
    linked_[process.member_index] = false;
    tree_->remove_member(process.member_index);
  }

  void add_to_filter(Process& process) {
    if (filter_ && process.executed_at == Instant::max() && !std::exchange(process.in_filter, true))
      filter_->add(process.id);
  }

  void link(TaskId id, std::size_t index, Instant joined_at) {
    Member& member = tree_->header().members[index];
    Process* process = find(id);
    if (id != root_ && process != nullptr && (process->member != nullptr || process->has_ended())) {
      remove(id);
      process = nullptr;
    }
    if (process == nullptr && follows_children_ && processes_.size() < kMaxProcesses) {
      Process* const parent = find(member.parent.load());
      if (parent != nullptr && loaded_) mappings_.prepare_for_children(*parent);
      process = &add(id, joined_at, parent);
    }
    if (process == nullptr || process->member != nullptr) return tree_->remove_member(index);
    process->member = &member;
    process->member_index = index;
    linked_[index] = true;
  }

  void find_descendants() {
    const auto names = list_folder("/proc");
    if (!names) return;
    std::multimap<TaskId, TaskId> children;
    for (const std::string& name : *names) {
      const auto id = static_cast<TaskId>(parse_unsigned(name).value_or(0));
      if (const auto task = ProcessView{id}.stat(); task && is_followed(*task))
        children.emplace(task->parent, id);
    }
    for (std::vector<TaskId> parents{root_}; !parents.empty();) {
      const auto [first, last] = children.equal_range(parents.back());
      parents.pop_back();
      for (auto child = first; child != last; ++child) {
        if (find(child->second) != nullptr) continue;
        add(child->second, {}, nullptr).confirmed = true;
        parents.push_back(child->second);
      }
    }
  }

  TaskId root_;
  bool follows_children_;
  bool follows_programs_;
  TreeMemory* tree_;
  ProcessMappings mappings_;
  std::unordered_map<TaskId, Process> processes_;
  std::unordered_set<TaskId> strangers_;  ///< They were lately found not to be the target's.
  std::vector<bool> linked_ = std::vector<bool>(TreeHeader::kMaxMembers);
  std::optional<std::uint32_t> joins_;
  std::uint64_t added_ = 0;
  bool loaded_ = false;
  std::optional<ProcessFilter> filter_;
  Instant filter_made_at_;
};

}  // namespace sideband::detail
