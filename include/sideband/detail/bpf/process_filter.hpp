#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/assembler.hpp"
#include "sideband/detail/bpf/own_names.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Lets BPF programs tell the target's tasks from the rest of the host's.
///
/// The root process is known by its pid. A map has its descendants: those that we add by pid, and
/// by address each task that one of them has started since. Programs on the scheduler's tracepoints
/// keep those addresses, so a child is known from its first instruction to its last.
class ProcessFilter {
 public:
  static Result<ProcessFilter> for_process(TaskId root) {
    ProcessFilter filter{root};
    if (::stat("/proc/self/ns/pid", &filter.namespace_) != 0)
      return system_error("/proc/self/ns/pid", errno);
    return filter;
  }

  static Result<ProcessFilter> for_tree(TaskId root, bool follows_programs = false) {
    constexpr std::uint32_t kMaxTasks = 16384;
    auto filter = for_process(root);
    auto tasks = filter ? create_map(BPF_MAP_TYPE_HASH, "sideband_tasks", 8, kMaxTasks, 0, 8)
                        : filter.error();
    if (!tasks) return tasks.error();
    filter->tasks_ = std::move(*tasks);
    if (const auto tracking = filter->track_forks(follows_programs); !tracking)
      return tracking.error();
    return filter;
  }

  [[nodiscard]] bool has_children() const noexcept { return static_cast<bool>(tasks_); }

  void add(TaskId process) const noexcept {
    const std::uint64_t key = raw(process);
    if (tasks_) ::bpf_map_update_elem(tasks_.get(), &key, &key, BPF_ANY);
  }

  void remove(TaskId process) const noexcept {
    const std::uint64_t key = raw(process);
    if (tasks_) ::bpf_map_delete_elem(tasks_.get(), &key);
  }

  /// Stores the running thread's id and then its pid in the top eight bytes of the stack, or zeros
  /// for a thread whose ids it cannot learn. Like the next two, it uses r0 to r5.
  void store_ids(Assembler& code) const {
    // The helper below fails for a thread in a namespace below ours.
    if (is_in_first_namespace_) {
      code.call(BPF_FUNC_get_current_pid_tgid);
      return code.store(frame, -8, r0);
    }
    code.move_wide(r1, namespace_.st_dev);
    code.move_wide(r2, namespace_.st_ino);
    code.move_stack_address(r3, -8);
    code.move(r4, 8);
    code.call(BPF_FUNC_get_ns_current_pid_tgid);
  }

  /// Jumps by whether the running thread is the root's, and leaves its pid in r1.
  void jump_if_root(Assembler& code, bool wanted, Assembler::Mark to) const {
    store_ids(code);
    code.load(r1, frame, -4, BPF_W);
    code.jump_if(wanted ? BPF_JEQ : BPF_JNE, r1, static_cast<std::int32_t>(root_), to);
  }

  void jump_unless_target(Assembler& code, Assembler::Mark other) const {
    if (!tasks_) return jump_if_root(code, false, other);
    const auto known = code.new_mark();
    jump_if_root(code, true, known);
    call_on_map(code, BPF_FUNC_map_lookup_elem, r1);
    code.jump_if(BPF_JNE, r0, 0, known);
    code.call(BPF_FUNC_get_current_task);
    call_on_map(code, BPF_FUNC_map_lookup_elem, r0);
    code.jump_if(BPF_JEQ, r0, 0, other);
    code.place(known);
  }

  /// A perf event's filter that drops other processes' samples before anything of theirs is copied.
  /// `add_work` may add code for the target's samples, which finds the program's argument in r6.
  [[nodiscard]] Result<Descriptor> load_for_events(
      const std::function<void(Assembler&)>& add_work = {}) const {
    Assembler code;
    const auto other = code.new_mark();
    code.move(r6, r1);
    jump_unless_target(code, other);
    if (add_work) add_work(code);
    code.exit_with(1);
    code.place(other);
    code.exit_with(0);
    return load_program(BPF_PROG_TYPE_PERF_EVENT, kProcessFilterName, std::move(code).finish());
  }

 private:
  using enum Assembler::Register;

  explicit ProcessFilter(TaskId root) noexcept : root_{root} {}

  /// An update stores the key as the value too.
  void call_on_map(Assembler& code, bpf_func_id helper, Assembler::Register key) const {
    code.store(frame, -8, key);
    code.move_map(r1, tasks_);
    code.move_stack_address(r2, -8);
    code.move(r3, r2);
    code.move(r4, BPF_ANY);
    code.call(helper);
  }

  Result<void> track_forks(bool follows_programs) {
    Assembler on_end;
    on_end.load(r6, r1, 0);
    call_on_map(on_end, BPF_FUNC_map_delete_elem, r6);
    on_end.exit_with(0);
    std::vector ends{"sched_process_free"};
    if (!follows_programs) ends.push_back("sched_process_exec");
    if (auto attached = attach(kEndTrackerName, std::move(on_end), ends); !attached)
      return attached;

    Assembler on_fork;
    const auto other = on_fork.new_mark();
    on_fork.load(r6, r1, 8);
    jump_unless_target(on_fork, other);
    call_on_map(on_fork, BPF_FUNC_map_update_elem, r6);
    on_fork.exit_with(0);
    on_fork.place(other);  // The address may be that of a task whose end was missed.
    call_on_map(on_fork, BPF_FUNC_map_delete_elem, r6);
    on_fork.exit_with(0);
    return attach(kForkTrackerName, std::move(on_fork), {"sched_process_fork"});
  }

  Result<void> attach(const char* name, Assembler code,
                      const std::vector<const char*>& tracepoints) {
    const auto program = load_program(BPF_PROG_TYPE_RAW_TRACEPOINT, name, std::move(code).finish());
    if (!program) return program.error();
    for (const char* const tracepoint : tracepoints) {
      auto link =
          Descriptor::adopt(::bpf_raw_tracepoint_open(tracepoint, program->get()), tracepoint);
      if (!link) return link.error();
      links_.push_back(std::move(*link));
    }
    return {};
  }

  TaskId root_;
  struct stat namespace_ {};
  bool is_in_first_namespace_ = in_initial_pid_namespace();
  Descriptor tasks_;
  std::vector<Descriptor> links_;
};

}  // namespace sideband::detail
