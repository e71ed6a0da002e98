#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "sideband/detail/bpf/assembler.hpp"
#include "sideband/detail/bpf/own_names.hpp"

namespace sideband::detail {

/// Jumps unless the running thread is this process's. It uses the top eight bytes of the stack.
inline void jump_unless_own_process(Assembler& code, Assembler::Mark other) {
  using enum Assembler::Register;
  struct stat space {};
  ::stat("/proc/self/ns/pid", &space);
  code.move_wide(r1, space.st_dev);
  code.move_wide(r2, space.st_ino);
  code.move_stack_address(r3, -8);
  code.move(r4, 8);
  code.call(BPF_FUNC_get_ns_current_pid_tgid);
  code.load(r1, frame, -4, BPF_W);
  code.jump_if(BPF_JNE, r1, ::getpid(), other);
}

/// A perf event's filter that drops other processes' samples before anything of theirs is copied.
inline Result<Descriptor> load_process_filter() {
  if (::access("/proc/self/ns/pid", F_OK) != 0) return system_error("/proc/self/ns/pid", errno);
  Assembler code;
  const auto other = code.new_mark();
  jump_unless_own_process(code, other);
  code.exit_with(1);
  code.place(other);
  code.exit_with(0);
  return load_program(BPF_PROG_TYPE_PERF_EVENT, kProcessFilterName, std::move(code).finish());
}

}  // namespace sideband::detail
