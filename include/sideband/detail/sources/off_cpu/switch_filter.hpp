#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "sideband/detail/bpf/assembler.hpp"
#include "sideband/detail/bpf/own_names.hpp"
#include "sideband/detail/bpf/registers.hpp"

namespace sideband::detail {

/// A perf event's filter that picks the context switches whose stacks are worth copying.
///
/// In each second, it counts the switches at each place, which is a pair of stack pointer and
/// program counter. The first 16 at a place are kept, and the nth with a chance of 16 in n. So a
/// rare wait is seen even in a thread that switches all the time. Once a CPU has kept 500 in that
/// second, the chance drops to 1 in n, and at 2,000 it keeps no more. Needs CAP_BPF and Linux 5.15.
inline Result<Descriptor> load_switch_filter() {
  constexpr unsigned kPlaceBits = 14;
  // Each value holds a second's number, and the count in that second.
  const auto places = create_map(BPF_MAP_TYPE_ARRAY, "sideband_places", 8, 1U << kPlaceBits);
  const auto taken = create_map(BPF_MAP_TYPE_PERCPU_ARRAY, "sideband_taken", 8, 1);
  if (!places || !taken) return places ? taken.error() : places.error();

  using enum Assembler::Register;
  Assembler code;
  const auto skip = code.new_mark();
  // With the key on the stack and the second in r6, leaves the value's address in r0 and its count
  // in r1.
  const auto look_up_count = [&](const Descriptor& map) {
    const auto current = code.new_mark();
    code.move_map(r1, map);
    code.move_stack_address(r2, -4);
    code.call(BPF_FUNC_map_lookup_elem);
    code.jump_if(BPF_JEQ, r0, 0, skip);
    code.load(r1, r0, 0, BPF_W);
    code.jump_if(BPF_JEQ, r1, r6, current);
    code.store(r0, 0, r6, BPF_W);
    code.store(r0, 4, 0, BPF_W);
    code.place(current);
    code.load(r1, r0, 4, BPF_W);
  };

  code.call(BPF_FUNC_ktime_get_ns);
  code.move(r6, r0);
  code.apply(BPF_RSH, r6, 30);
  code.store(frame, -4, 0, BPF_W);
  look_up_count(*taken);
  code.jump_if(BPF_JGE, r1, 2000, skip);
  code.move(r8, r0);

  // The second is part of the hash, so that no two places share a count for long.
  code.call(BPF_FUNC_get_current_task_btf);
  code.move(r1, r0);
  code.call(BPF_FUNC_task_pt_regs);
  code.move(r7, r6);
  code.move_wide(r2, 0x9E3779B97F4A7C15U);
  for (const RegisterNumber part : {kStackRegister, kCodeRegister}) {
    code.apply(BPF_MUL, r7, r2);
    code.load(r1, r0, saved(part).offset);
    code.apply(BPF_XOR, r7, r1);
  }
  code.apply(BPF_MUL, r7, r2);
  code.apply(BPF_RSH, r7, static_cast<std::int32_t>(64 - kPlaceBits));
  code.store(frame, -4, r7, BPF_W);
  look_up_count(*places);
  code.apply(BPF_ADD, r1, 1);
  code.store(r0, 4, r1, BPF_W);
  code.move(r7, r1);

  const auto take = code.new_mark();
  code.call(BPF_FUNC_get_prandom_u32);
  code.apply(BPF_MOD, r0, r7);
  code.load(r1, r8, 4, BPF_W);
  code.jump_if(BPF_JEQ, r0, 0, take);
  code.jump_if(BPF_JGE, r0, 16, skip);
  code.jump_if(BPF_JGE, r1, 500, skip);
  code.place(take);
  code.apply(BPF_ADD, r1, 1);
  code.store(r8, 4, r1, BPF_W);
  code.exit_with(1);
  code.place(skip);
  code.exit_with(0);
  return load_program(BPF_PROG_TYPE_PERF_EVENT, kSwitchFilterName, std::move(code).finish());
}

/// Explains a failure of `load_switch_filter`.
inline std::string why_no_switch_filter(const Error& error) {
  return error.code == EPERM ? concat(error.message, "; grant CAP_BPF")
                             : "the BPF filter that picks them needs Linux 5.15 with BTF";
}

}  // namespace sideband::detail
