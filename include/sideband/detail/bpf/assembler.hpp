#pragma once

#include <bpf/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Writes the small programs that the agent loads, so that nothing needs a compiler at run time.
class Assembler {
 public:
  enum Register : std::uint8_t { r0, r1, r2, r3, r4, r5, r6, r7, r8, r9, frame };
  enum class Mark : std::size_t {};

  /// `operation` is `BPF_MOV`, `BPF_ADD` or the like, on 64 bits.
  void apply(unsigned operation, Register to, Register from) {
    add(BPF_ALU64 | BPF_X | operation, to, from);
  }
  void apply(unsigned operation, Register to, std::int32_t value) {
    add(BPF_ALU64 | operation, to, r0, 0, value);
  }
  void move(Register to, Register from) { apply(BPF_MOV, to, from); }
  void move(Register to, std::int32_t value) { apply(BPF_MOV, to, value); }
  void move_wide(Register to, std::uint64_t value) {
    add_wide(to, 0, static_cast<std::uint32_t>(value), value >> 32U);
  }
  void move_map(Register to, const Descriptor& map) {
    add_wide(to, BPF_PSEUDO_MAP_FD, static_cast<std::uint32_t>(map.get()), 0);
  }
  /// Loads the address of the value of an array map that has one element.
  void move_map_value(Register to, const Descriptor& map) {
    add_wide(to, BPF_PSEUDO_MAP_VALUE, static_cast<std::uint32_t>(map.get()), 0);
  }
  void move_stack_address(Register to, int offset) {
    move(to, frame);
    apply(BPF_ADD, to, offset);
  }

  /// `width` is `BPF_DW`, `BPF_W` or the like.
  void load(Register to, Register base, int offset, unsigned width = BPF_DW) {
    add(BPF_LDX | BPF_MEM | width, to, base, offset);
  }
  void store(Register base, int offset, Register from, unsigned width = BPF_DW) {
    add(BPF_STX | BPF_MEM | width, base, from, offset);
  }
  void store(Register base, int offset, std::int32_t value, unsigned width = BPF_DW) {
    add(BPF_ST | BPF_MEM | width, base, r0, offset, value);
  }
  void add_atomically(Register base, int offset, Register amount) {
    add(BPF_STX | BPF_XADD | BPF_DW, base, amount, offset);
  }

  void call(bpf_func_id helper) {
    add(BPF_JMP | BPF_CALL, r0, r0, 0, static_cast<std::int32_t>(helper));
  }
  void exit_with(std::int32_t value) {
    move(r0, value);
    add(BPF_JMP | BPF_EXIT, r0, r0);
  }

  [[nodiscard]] Mark new_mark() {
    places_.push_back(0);
    return static_cast<Mark>(places_.size() - 1);
  }
  void place(Mark mark) { places_[static_cast<std::size_t>(mark)] = code_.size(); }

  /// `test` is `BPF_JEQ` or the like.
  void jump_if(unsigned test, Register left, std::int32_t right, Mark to) {
    add_jump(test, left, r0, right, to);
  }
  void jump_if(unsigned test, Register left, Register right, Mark to) {
    add_jump(BPF_X | test, left, right, 0, to);
  }
  void jump(Mark to) { add_jump(BPF_JA, r0, r0, 0, to); }
  void call(Mark function) {
    add_jump(BPF_CALL, r0, static_cast<Register>(BPF_PSEUDO_CALL), 0, function);
  }

  /// Resolves the jumps, and returns the code. Every mark must have been placed.
  std::vector<bpf_insn> finish() && {
    for (const auto& [at, mark] : jumps_) {
      const auto distance =
          static_cast<std::int16_t>(places_[static_cast<std::size_t>(mark)] - at - 1);
      if (BPF_OP(code_[at].code) == BPF_CALL) {
        code_[at].imm = distance;
      } else {
        code_[at].off = distance;
      }
    }
    return std::move(code_);
  }

 private:
  void add(unsigned code, unsigned to, unsigned from, int offset = 0, std::int32_t value = 0) {
    bpf_insn& added = code_.emplace_back();
    added.code = static_cast<std::uint8_t>(code);
    added.dst_reg = to & 15U;
    added.src_reg = from & 15U;
    added.off = static_cast<std::int16_t>(offset);
    added.imm = value;
  }

  void add_wide(Register to, unsigned meaning, std::uint32_t low, std::uint64_t high) {
    add(BPF_DW, to, meaning, 0,
        static_cast<std::int32_t>(low));  // With BPF_LD and BPF_IMM, both 0.
    add(0, 0, 0, 0, static_cast<std::int32_t>(high));
  }

  void add_jump(unsigned test, Register left, Register right, std::int32_t value, Mark to) {
    jumps_.emplace_back(code_.size(), to);
    add(BPF_JMP | test, left, right, 0, value);
  }

  std::vector<bpf_insn> code_;
  std::vector<std::size_t> places_;
  std::vector<std::pair<std::size_t, Mark>> jumps_;
};

/// The kernel allows its tracing helpers only in programs with a GPL-compatible licence.
inline constexpr const char* kOwnBpfLicence = "Dual MIT/GPL";

/// Not through libbpf, which raises the process's RLIMIT_MEMLOCK when BPF is denied.
inline Result<Descriptor> create_map(bpf_map_type type, const char* name, std::uint32_t value_size,
                                     std::uint32_t entries, std::uint32_t flags = 0,
                                     std::uint32_t key_size = 4) {
  bpf_attr map;
  std::memset(&map, 0, sizeof map);
  map.map_type = type;
  map.key_size = key_size;
  map.value_size = value_size;
  map.max_entries = entries;
  map.map_flags = flags;
  std::string_view{name}.copy(map.map_name, sizeof map.map_name - 1);
  return Descriptor::adopt(static_cast<int>(try_call(SYS_bpf, BPF_MAP_CREATE, &map, sizeof map)),
                           "BPF_MAP_CREATE");
}

/// If the verifier refuses the program, the error has the last lines of its log.
inline Result<Descriptor> load_program(bpf_prog_type type, const std::string& name,
                                       const std::vector<bpf_insn>& code,
                                       bpf_prog_load_opts options = {},
                                       const char* licence = kOwnBpfLicence) {
  constexpr std::size_t kShownLines = 4;
  if (const auto trial = create_map(BPF_MAP_TYPE_ARRAY, "sideband_trial", 4, 1); !trial)
    return system_error("BPF_PROG_LOAD", trial.error().code);  // Before libbpf finds that out.
  options.sz = sizeof options;
  const auto attempt = [&] {
    return Descriptor::adopt(
        ::bpf_prog_load(type, name.c_str(), licence, code.data(), code.size(), &options),
        "BPF_PROG_LOAD");
  };
  auto program = attempt();
  if (program || program.error().code == EPERM) return program;

  std::string log(std::size_t{4} << 20U, '\0');
  options.log_level = 1;
  options.log_buf = log.data();
  options.log_size = static_cast<std::uint32_t>(log.size() - 1);
  static_cast<void>(attempt());
  std::vector<std::string_view> lines = split(until_nul(log), '\n');
  std::erase_if(lines, [](std::string_view line) { return line.starts_with("processed "); });
  Error error = program.error();
  for (std::size_t at = lines.size() - std::min(lines.size(), kShownLines), first = at;
       at < lines.size(); ++at) {
    error.message +=
        concat(at == first ? "; the verifier's log ends: " : " | ", lines[at].substr(0, 200));
  }
  return error;
}

}  // namespace sideband::detail
