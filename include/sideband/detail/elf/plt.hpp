#pragma once

#include <elf.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The stubs through which a module calls other modules. They have no symbols.
class Plt {
 public:
  /// The image must outlive this object.
  explicit Plt(const ElfImage& image) : image_{&image} {
    for (const Section& section : image.sections()) {
      if (section.name.starts_with(".plt") || section.name == ".iplt")
        tables_.push_back(read_layout(section));
    }
  }

  /// The stub around `address`, as link-time addresses.
  [[nodiscard]] std::optional<Extent> stub_at(std::uint64_t address) const noexcept {
    for (const Table& table : tables_) {
      if (!table.contains(address)) continue;
      const std::uint64_t first = table.address + table.header_size;
      if (address < first) return Extent{table.address, 0, table.header_size};
      return Extent{address - (address - first) % table.stride, 0, table.stride};
    }
    return std::nullopt;
  }

  /// The function that the stub jumps to; empty if no relocation names it.
  [[nodiscard]] std::string target(const Extent& stub) const {
    const std::string code = image_->read_loaded(stub.address, stub.size);
    const auto slot = image_->machine() == EM_AARCH64 ? aarch64_slot(code, stub.address)
                                                      : x86_64_slot(code, stub.address);
    return slot ? symbol_of_slot(*slot) : std::string{};
  }

 private:
  struct Table : Extent {
    std::uint64_t header_size =
        /// The size of the lazy binder's stub at the start; 0 if it is as long as the other stubs.
        0;
    std::uint64_t stride = 0;
  };

  [[nodiscard]] Table read_layout(const Section& section) const {
    const Extent& extent = section;
    if (image_->machine() != EM_AARCH64) return {extent, 0, section.entry_size == 8 ? 8U : 16U};
    // Branch protection makes stubs longer, so that `br x17` is no longer the fourth instruction.
    const std::string code = image_->read_loaded(section.address, 48);
    const std::uint64_t header_size = code.find("\xF0\x7B\xBF\xA9") < 8 ? 32 : 0;
    return {extent, header_size,
            code.find("\x20\x02\x1F\xD6", header_size) == header_size + 12 ? 16U : 24U};
  }

  /// From `jmp *slot(%rip)`.
  static std::optional<std::uint64_t> x86_64_slot(Bytes code, std::uint64_t address) noexcept {
    const std::size_t jump = code.find("\xFF\x25");
    if (jump == Bytes::npos || jump + 6 > code.size()) return std::nullopt;
    return address + jump + 6 + static_cast<std::uint64_t>(load<std::int32_t>(code, jump + 2));
  }

  /// From `adrp x16, page` and `ldr x17, [x16, offset]`.
  static std::optional<std::uint64_t> aarch64_slot(Bytes code, std::uint64_t address) noexcept {
    for (std::size_t at = 0; at + 8 <= code.size(); at += 4) {
      const auto page = load<std::uint32_t>(code, at);
      if ((page & 0x9F00001FU) != 0x90000010U) continue;
      const std::uint32_t pages = (page >> 5U & 0x7FFFFU) << 2U | (page >> 29U & 3U);
      const std::int64_t distance = std::int64_t{static_cast<std::int32_t>(pages << 11U)} * 2;
      return (address + at) / 4096 * 4096 + static_cast<std::uint64_t>(distance) +
             std::uint64_t{load<std::uint32_t>(code, at + 4) >> 10U & 0xFFFU} * 8;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string symbol_of_slot(std::uint64_t slot) const {
    const std::vector<Section> sections = image_->sections();
    // .rela.plt comes last and is the likelier one; .rela.dyn can have megabytes.
    for (auto table = sections.rbegin(); table != sections.rend(); ++table) {
      if (table->type != SHT_RELA || table->link >= sections.size()) continue;
      const Section& symbols = sections[table->link];
      if (symbols.type != SHT_DYNSYM || symbols.link >= sections.size()) continue;
      const auto index = find_relocation(*table, slot);
      if (!index) continue;
      const std::string entry =
          image_->read(symbols.offset + *index * sizeof(Elf64_Sym), sizeof(Elf64_Sym));
      return read_string(*image_, sections[symbols.link],
                         ByteReader{entry}.read<Elf64_Sym>().st_name);
    }
    return {};
  }

  [[nodiscard]] std::optional<std::uint64_t> find_relocation(const Section& table,
                                                             std::uint64_t slot) const {
    constexpr std::uint64_t kPiece = 2048 * sizeof(Elf64_Rela);
    for (std::uint64_t done = 0; done < table.size; done += kPiece) {
      const std::string piece =
          image_->read(table.offset + done, std::min(kPiece, table.size - done));
      if (piece.empty()) break;
      for (ByteReader reader{piece}; !reader.rest().empty();) {
        const auto relocation = reader.read<Elf64_Rela>();
        if (relocation.r_offset == slot) return ELF64_R_SYM(relocation.r_info);
      }
    }
    return std::nullopt;
  }

  const ElfImage* image_;
  std::vector<Table> tables_;
};

}  // namespace sideband::detail
