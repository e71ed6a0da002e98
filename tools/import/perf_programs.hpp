#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "import/perf_file.hpp"
#include "sideband/detail/bpf/program_reader.hpp"
#include "sideband/detail/bpf/side_band.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/symbols/frame.hpp"

namespace sideband::tool {

/// The BPF programs of a perf.data file, and the code that the kernel has generated at each moment
/// of it.
class PerfPrograms {
 public:
  explicit PerfPrograms(const PerfFile& file) {
    std::map<std::uint32_t, std::optional<Btf>> types;
    ByteReader blobs{file.feature(PerfFile::Feature::bpf_types)};
    for (blobs.take(4); !blobs.rest().empty();) {
      const auto id = blobs.read<std::uint32_t>();
      const Bytes blob = blobs.take(blobs.read<std::uint32_t>());
      if (!blob.empty()) types[id] = Btf::from_bytes(blob);
    }
    ByteReader entries{file.feature(PerfFile::Feature::bpf_programs)};
    for (entries.take(4); !entries.rest().empty() && programs_.size() < kMaxPrograms;) {
      const std::optional<KernelProgram> kernel = take_program(entries);
      if (!kernel) continue;
      const std::optional<Btf>& btf = types[kernel->info.btf_id];
      const auto id = static_cast<ProgramId>(kernel->info.id);
      programs_[id] = make_program(id, *kernel, btf ? &*btf : nullptr);
    }
  }

  /// Takes `KSYMBOL` and `BPF_EVENT` records, in the order of time. A program's symbols come just
  /// before its event.
  void apply(std::uint32_t type, Bytes body) {
    if (type == PERF_RECORD_KSYMBOL) {
      if (const auto symbol = parse_ksymbol(body)) apply_symbol(*symbol);
    } else if (const auto event = parse_fixed<BpfEventRecord>(body);
               event && event->kind == PERF_BPF_EVENT_PROG_LOAD) {
      load_program(*event);
    }
  }

  /// Valid until the next change.
  [[nodiscard]] std::optional<Frame> find(std::uint64_t address, bool is_caller) const {
    const auto after = code_.upper_bound(address);
    if (after == code_.begin()) return std::nullopt;
    const auto& [start, code] = *std::prev(after);
    if (address - start >= code.size) return std::nullopt;
    if (code.program == nullptr) return Frame::stub(*code.stub, address);
    // A return address is just past its call, and may be on the next source line.
    const std::uint64_t into = address - start - (is_caller && address != start ? 1 : 0);
    return Frame::bpf(*code.program, static_cast<CodeOffset>(raw(code.offset) + into));
  }

  [[nodiscard]] std::vector<ProgramRecord> records() const {
    std::vector<ProgramRecord> all;
    all.reserve(programs_.size());
    for (const auto& [id, program] : programs_) all.push_back({program->info, {}, {}});
    return all;
  }

 private:
  static constexpr std::size_t kMaxPrograms = 20'000;
  static constexpr std::size_t kMaxFunctions = 256;
  static constexpr std::uint32_t kMaxFunctionSize = (1U << 24U) - 1;

  struct Code {
    std::uint32_t size = 0;
    std::shared_ptr<const Stub> stub;
    const Program* program = nullptr;
    CodeOffset offset{};
  };

  /// perf stores `bpf_prog_info` with offsets in place of pointers.
  static std::optional<KernelProgram> take_program(ByteReader& reader) {
    constexpr std::array<unsigned, 9> kBitOfArray{0, 1, 2, 3, 4, 8, 5, 6, 7};
    const auto info_size = reader.read<std::uint32_t>();
    const auto data_size = reader.read<std::uint32_t>();
    auto present = reader.read<std::uint64_t>();
    const Bytes info = reader.take(info_size);
    const Bytes data = reader.take(data_size);
    if (!reader.ok() || info.empty()) return std::nullopt;
    KernelProgram program;
    std::memcpy(&program.info, info.data(), std::min(info.size(), sizeof program.info));
    if (program.info.func_info_rec_size != sizeof(bpf_func_info)) present &= ~(1U << 5U);
    if (program.info.line_info_rec_size != sizeof(bpf_line_info)) present &= ~(1U << 6U);
    std::size_t index = 0;
    program.for_each_array([&](auto& array, auto count, auto pointer) {
      if ((present >> kBitOfArray.at(index++) & 1U) == 0) return;
      ByteReader source{data};
      source.take(program.info.*pointer);
      const Bytes items = source.take(program.info.*count, sizeof array[0]);
      array.resize(items.size() / sizeof array[0]);
      if (!items.empty()) std::memcpy(array.data(), items.data(), items.size());
    });
    const bool is_plausible =
        program.sizes.size() <= kMaxFunctions &&
        std::all_of(program.sizes.begin(), program.sizes.end(),
                    [](std::uint32_t size) { return size <= kMaxFunctionSize; });
    return is_plausible ? std::optional{std::move(program)} : std::nullopt;
  }

  void apply_symbol(const KsymbolRecord& symbol) {
    code_.erase(symbol.address);
    if (symbol.removed || symbol.size == 0 || symbol.size > kMaxFunctionSize) return;
    auto stub = std::make_shared<Stub>();
    stub->name = symbol.name;
    code_[symbol.address] = {symbol.size, std::move(stub)};
    if (symbol.name.starts_with("bpf_prog_") && pending_.size() < kMaxFunctions)
      pending_.push_back(symbol);
  }

  /// perf misses the info of a program that is gone before it can ask.
  void load_program(const BpfEventRecord& event) {
    const std::vector<KsymbolRecord> symbols = std::exchange(pending_, {});
    const auto id = static_cast<ProgramId>(event.program);
    if (!programs_.contains(id)) {
      if (programs_.size() >= kMaxPrograms) return;
      ProgramInfo& info = (programs_[id] = std::make_shared<Program>())->info;
      info.id = id;
      info.tag = hex_bytes(bytes_of(event.tag));
      adopt_symbols(info, symbols);
    }
    const Program& program = *programs_[id];
    for (const BpfFunction& function : program.info.functions)
      code_[function.address] = {function.size, nullptr, &program, function.code_offset};
  }

  std::map<ProgramId, std::shared_ptr<Program>> programs_;
  std::map<std::uint64_t, Code> code_;  ///< By address.
  std::vector<KsymbolRecord> pending_;
};

}  // namespace sideband::tool
