#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/bpf/btf.hpp"
#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// `bpf_prog_info` with its arrays. An array that the kernel withholds is empty.
struct KernelProgram {
  bpf_prog_info info{};
  std::uint64_t memlock = 0;
  std::string machine_code;
  std::string instructions;
  std::vector<std::uint32_t> map_ids;
  std::vector<std::uint64_t> addresses;
  std::vector<std::uint32_t> sizes;
  std::vector<std::uint64_t> tags;
  std::vector<bpf_func_info> functions;
  std::vector<bpf_line_info> lines;
  std::vector<std::uint64_t> line_addresses;

  /// Calls `visit(array, count field, pointer field)` for each array.
  template <class Visit>
  void for_each_array(Visit visit) {
    using Info = bpf_prog_info;
    visit(machine_code, &Info::jited_prog_len, &Info::jited_prog_insns);
    visit(instructions, &Info::xlated_prog_len, &Info::xlated_prog_insns);
    visit(map_ids, &Info::nr_map_ids, &Info::map_ids);
    visit(addresses, &Info::nr_jited_ksyms, &Info::jited_ksyms);
    visit(sizes, &Info::nr_jited_func_lens, &Info::jited_func_lens);
    visit(tags, &Info::nr_prog_tags, &Info::prog_tags);
    visit(functions, &Info::nr_func_info, &Info::func_info);
    visit(lines, &Info::nr_line_info, &Info::line_info);
    visit(line_addresses, &Info::nr_jited_line_info, &Info::jited_line_info);
  }

  /// `reply` is what the kernel made of the request for the arrays. A withheld array comes back
  /// unfilled, with its count intact and a null pointer. For a hardened program the kernel says so
  /// only of the instructions, and leaves all later arrays untouched.
  void drop_unfilled(const bpf_prog_info& reply) {
    const bool is_hardened = !addresses.empty() && addresses.front() == 0;
    for_each_array([&](auto& array, auto count, auto pointer) {
      const bool filled =
          reply.*pointer != 0 && (!is_hardened || pointer == &bpf_prog_info::map_ids);
      array.resize(filled ? std::min<std::size_t>(array.size(), reply.*count) : 0);
    });
  }
};

/// The descriptor keeps the program loaded, so it must not be kept.
inline Result<Descriptor> open_program(ProgramId id) {
  return Descriptor::adopt(may_call(SYS_bpf) ? ::bpf_prog_get_fd_by_id(raw(id)) : -1,
                           "BPF_PROG_GET_FD_BY_ID");
}

inline Result<void> query_program(const Descriptor& fd, bpf_prog_info& info) {
  std::uint32_t size = sizeof info;
  if (::bpf_obj_get_info_by_fd(fd.get(), &info, &size) == 0) return {};
  return system_error("BPF_OBJ_GET_INFO_BY_FD", errno);
}

inline Result<KernelProgram> read_kernel_program(const Descriptor& fd) {
  KernelProgram program;
  std::memset(&program.info, 0, sizeof program.info);  // The kernel checks the padding too.
  if (const auto counted = query_program(fd, program.info); !counted) return counted.error();

  bpf_prog_info request;
  std::memset(&request, 0, sizeof request);
  request.func_info_rec_size = sizeof(bpf_func_info);
  request.line_info_rec_size = sizeof(bpf_line_info);
  request.jited_line_info_rec_size = sizeof(std::uint64_t);
  program.for_each_array([&](auto& array, auto count, auto pointer) {
    array.resize(program.info.*count);
    request.*count = program.info.*count;
    if (!array.empty()) request.*pointer = reinterpret_cast<std::uintptr_t>(array.data());
  });
  if (const auto filled = query_program(fd, request); !filled) return filled.error();
  program.drop_unfilled(request);
  return program;
}

inline void add_functions(ProgramInfo& info, const KernelProgram& kernel, const Btf* btf) {
  std::uint32_t offset = 0;
  for (std::size_t index = 0; index < kernel.sizes.size(); ++index) {
    BpfFunction& function = info.functions.emplace_back();
    function.size = kernel.sizes[index];
    function.code_offset = static_cast<CodeOffset>(offset);
    offset += function.size;
    if (index < kernel.addresses.size()) function.address = kernel.addresses[index];
    if (index < kernel.functions.size()) {
      function.first_instruction = kernel.functions[index].insn_off;
      if (btf != nullptr) function.name = btf->type_name(kernel.functions[index].type_id);
    }
    // The main symbol has the whole program's tag, and the others their own.
    const bool own_tag = index > 0 && index < kernel.tags.size();
    const std::string unnamed = index == 0 ? info.kernel_name : "F";
    const std::string& name = function.name.empty() ? unnamed : function.name;
    function.symbol =
        concat("bpf_prog_", own_tag ? hex_bytes(bytes_of(kernel.tags[index])) : info.tag,
               name.empty() ? "" : "_", name);
  }
}

/// Keeps only the part of `btf` that the lines need: an object's types can take megabytes.
inline void add_lines(Program& program, const KernelProgram& kernel, const Btf& btf) {
  auto needed = Btf::create();
  if (!needed) return;
  const std::vector<BpfFunction>& functions = program.info.functions;
  for (const BpfFunction& function : functions) needed->add_function(function.name.c_str());

  auto function = functions.begin();  // Lines come in the order of their functions.
  const std::size_t count = std::min(kernel.lines.size(), kernel.line_addresses.size());
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint64_t address = kernel.line_addresses[index];
    const auto owner = std::find_if(function, functions.end(), [&](const BpfFunction& at) {
      return address - at.address < at.size;
    });
    if (owner == functions.end()) continue;
    function = owner;
    const bpf_line_info& line = kernel.lines[index];
    program.lines.push_back(
        {static_cast<CodeOffset>(raw(function->code_offset) + (address - function->address)),
         line.insn_off, needed->add_string(btf.string(line.file_name_off)),
         needed->add_string(btf.string(line.line_off)), BPF_LINE_INFO_LINE_NUM(line.line_col),
         BPF_LINE_INFO_LINE_COL(line.line_col)});
  }
  program.btf = needed->bytes();
}

inline std::shared_ptr<Program> make_program(ProgramId id, const KernelProgram& kernel,
                                             const Btf* btf) {
  const bpf_prog_info& source = kernel.info;
  auto program = std::make_shared<Program>();
  ProgramInfo& info = program->info;
  info.id = id;
  info.load_time = Nanos{source.load_time};
  info.info_read = true;
  info.kernel_name = until_nul(bytes_of(source.name));
  info.tag = hex_bytes(bytes_of(source.tag));
  info.type = source.type;
  const char* const type = ::libbpf_bpf_prog_type_str(static_cast<bpf_prog_type>(source.type));
  info.type_name = type != nullptr ? type : concat("type ", std::to_string(source.type));
  info.gpl_compatible = source.gpl_compatible != 0;
  info.uid = source.created_by_uid;
  info.bytes_xlated = source.xlated_prog_len;
  info.bytes_jited = source.jited_prog_len;
  info.map_ids = kernel.map_ids;
  info.btf_id = source.btf_id;
  info.bytes_memlock = kernel.memlock;
  if (info.bytes_jited != 0 && !kernel.addresses.empty()) add_functions(info, kernel, btf);
  choose_name(info);
  if (btf != nullptr) add_lines(*program, kernel, *btf);
  program->machine_code = kernel.machine_code;
  program->instructions = kernel.instructions;
  return program;
}

/// Copies programs out of the kernel by id, which needs CAP_SYS_ADMIN. For one thread.
class ProgramReader {
 public:
  /// The ids of all loaded programs.
  static Result<std::vector<ProgramId>> list() {
    std::vector<ProgramId> ids;
    for (std::uint32_t id = 0; may_call(SYS_bpf) && ::bpf_prog_get_next_id(id, &id) == 0;) {
      ids.push_back(static_cast<ProgramId>(id));
    }
    if (errno != ENOENT) return system_error("BPF_PROG_GET_NEXT_ID", errno);
    return ids;
  }

  /// Fails with `ENOENT` once the program is unloaded. Without raw access to kernel addresses, the
  /// result has no functions and no lines.
  Result<std::shared_ptr<Program>> read(ProgramId id) {
    const auto kernel = copy(id);
    if (!kernel) return kernel.error();
    return make_program(id, *kernel, btf_ && btf_id_ == kernel->info.btf_id ? &*btf_ : nullptr);
  }

 private:
  Result<KernelProgram> copy(ProgramId id) {
    const auto fd = open_program(id);
    if (!fd) return fd.error();
    auto kernel = read_kernel_program(*fd);
    const std::string details = concat("/proc/thread-self/fdinfo/", std::to_string(fd->get()));
    if (kernel) kernel->memlock = parse_unsigned(read_field(details, "memlock")).value_or(0);
    if (kernel && kernel->info.btf_id != 0 && (kernel->info.btf_id != btf_id_ || !btf_)) {
      btf_id_ = kernel->info.btf_id;
      btf_ = Btf::from_kernel(btf_id_);
    }
    return kernel;
  }

  /// The last BTF that was read. The programs of one object share theirs, and have neighbouring
  /// ids.
  std::uint32_t btf_id_ = 0;
  std::optional<Btf> btf_;
};

}  // namespace sideband::detail
