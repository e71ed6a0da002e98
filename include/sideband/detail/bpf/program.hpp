#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/core/health.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// Unique among a boot's programs until the kernel's counter wraps.
enum class ProgramId : std::uint32_t {};

/// A position in a program's machine code, with its functions laid end to end.
enum class CodeOffset : std::uint32_t {};

/// The main function of a program, or one of its subprograms.
struct BpfFunction {
  std::string name;    ///< In full, from BTF; empty if unknown.
  std::string symbol;  ///< The kernel's: `bpf_prog_TAG_NAME`.
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  CodeOffset code_offset{};
  std::uint32_t first_instruction = 0;
};

/// What a batch says about a program. Whatever could not be read is zero or empty.
struct ProgramInfo {
  ProgramId id{};
  Nanos load_time{};        ///< Since boot.
  bool info_read = false;   ///< False if only the kernel's load records were seen.
  std::string name;         ///< In full.
  std::string kernel_name;  ///< At most 15 characters.
  std::string tag;          ///< In hex.
  std::uint32_t type = 0;
  std::string type_name;
  bool gpl_compatible = false;
  std::uint32_t uid = 0;
  std::uint32_t bytes_xlated = 0;
  std::uint32_t bytes_jited = 0;
  std::vector<std::uint32_t> map_ids;
  std::uint32_t btf_id = 0;
  std::vector<BpfFunction> functions;  ///< The main one first.
  std::uint64_t bytes_memlock = 0;
};

/// A process that loaded or holds a program. What procfs no longer knew is empty.
struct ProcessRef {
  std::uint32_t pid = 0;  ///< 0 outside our pid namespace.
  std::string comm;
  std::string exe;
};

/// Whether the process is fully described. An agent in a pid namespace, or without privilege,
/// cannot read another process's executable.
inline bool is_complete(const std::optional<ProcessRef>& process) noexcept {
  return process && !process->exe.empty();
}

/// The kernel's own count of a program's runs, and of the time that they took.
struct RunCounters {
  std::uint64_t count = 0;
  Nanos time{};

  RunCounters& operator+=(const RunCounters& other) noexcept {
    count += other.count;
    add_time(time, other.time);
    return *this;
  }
};

/// BPF instructions name a helper by its distance from this kernel function.
inline constexpr std::string_view kHelperBase = "__bpf_call_base";

/// A kernel function that a program calls.
struct CallTarget {
  std::uint64_t address = 0;
  std::string name;
};

/// The source of the machine code from `code_offset` up to the next line's.
struct BpfLine {
  CodeOffset code_offset{};
  std::uint32_t instruction = 0;
  std::uint32_t file = 0;  ///< An offset into the strings of the program's BTF.
  std::uint32_t text = 0;  ///< Likewise.
  std::uint32_t line = 0;  ///< 0 for code that the compiler gave no line.
  std::uint32_t column = 0;
};

/// The string at `offset` in raw BTF; empty if there is none.
inline std::string_view btf_string(Bytes btf, std::uint32_t offset) noexcept {
  ByteReader header{btf};
  header.take(4);  // Magic, version and flags.
  const std::uint64_t header_size = header.read<std::uint32_t>();
  header.take(8);  // Where the types are.
  const std::uint64_t start = header_size + header.read<std::uint32_t>() + offset;
  return header.ok() && start < btf.size() ? until_nul(btf.substr(start)) : std::string_view{};
}

struct SourceLine {
  std::string_view file;
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  std::string_view text;
  std::uint32_t start_line = 0;     ///< Where its function is declared.
  std::uint32_t discriminator = 0;  ///< Tells the blocks of one line apart.
};

/// A copy of all that we know of a loaded program. It is immutable once published, and holds no
/// reference that would keep the program in the kernel.
struct Program : std::enable_shared_from_this<Program> {
  ProgramInfo info;
  std::vector<BpfLine> lines;  ///< By code offset.
  std::string btf;             ///< Only the functions' names and the strings of `lines`.
  std::string machine_code;
  std::string instructions;  ///< As the verifier left them.

  [[nodiscard]] const BpfFunction* function_at(CodeOffset offset) const noexcept {
    for (const BpfFunction& function : info.functions) {
      if (raw(offset) - raw(function.code_offset) < function.size) return &function;
    }
    return nullptr;
  }

  [[nodiscard]] std::optional<SourceLine> source_at(CodeOffset offset) const noexcept {
    const BpfFunction* const function = function_at(offset);
    auto line = std::partition_point(lines.begin(), lines.end(),
                                     [&](const BpfLine& at) { return at.code_offset <= offset; });
    if (function == nullptr || line == lines.begin()) return std::nullopt;
    --line;
    if (line->code_offset < function->code_offset) return std::nullopt;
    return SourceLine{btf_string(btf, line->file), line->line, line->column,
                      btf_string(btf, line->text)};
  }

  /// Roughly how much memory it holds.
  [[nodiscard]] std::size_t memory_size() const noexcept {
    return sizeof(Program) + info.functions.size() * 256 + lines.size() * sizeof(BpfLine) +
           btf.size() + machine_code.size() + instructions.size();
  }
};

/// The name to show for one of the program's functions. A subprogram without a name gets `F` and
/// its position.
inline std::string function_label(const ProgramInfo& program, const BpfFunction& function) {
  const auto index = &function - program.functions.data();
  if (index == 0) return program.name;
  return function.name.empty() ? "F" + std::to_string(index) : function.name;
}

/// Sets `info.name` to the first that is known of: the main function's name, the kernel's short
/// name, and the tag.
inline void choose_name(ProgramInfo& info) {
  if (!info.functions.empty()) info.name = info.functions.front().name;
  if (info.name.empty()) info.name = info.kernel_name;
  if (info.name.empty()) info.name = "prog_" + info.tag;
}

}  // namespace sideband::detail
