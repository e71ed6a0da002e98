#pragma once

#include <elf.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/elf/image.hpp"

namespace sideband::detail {

/// The stubs through which a module calls other modules. They have no symbols.
class Plt {
 public:
  /// The image must outlive this object.
  explicit Plt(const ElfImage& image) : image_{&image} {
    for (const Section& section : image.sections()) {
      if (section.name.starts_with(".plt") || section.name == ".iplt") stubs_.push_back(section);
    }
  }

  /// The stub around `address`, as link-time addresses.
  [[nodiscard]] std::optional<Extent> stub_at(std::uint64_t address) const noexcept {
    for (const Section& section : stubs_) {
      if (!section.contains(address)) continue;
      const std::uint64_t size = section.entry_size == 8 ? 8 : 16;
      return Extent{address - (address - section.address) % size, 0, size};
    }
    return std::nullopt;
  }

  /// The function that the stub jumps to; empty if no relocation names it.
  [[nodiscard]] std::string target(const Extent& stub) const {
    const std::string code = image_->read_loaded(stub.address, stub.size);
    const std::size_t jump = code.find("\xFF\x25");  // x86-64: jmp *slot(%rip)
    if (jump == std::string::npos || jump + 6 > code.size()) return {};
    const auto distance = static_cast<std::uint64_t>(load<std::int32_t>(code, jump + 2));
    return symbol_of_slot(stub.address + jump + 6 + distance);
  }

 private:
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
  std::vector<Section> stubs_;
};

}  // namespace sideband::detail
