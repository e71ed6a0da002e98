#pragma once

#include <gelf.h>
#include <zstd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// libelf's view of an image, with its debug sections made ready for libdw. The image outlives it.
class DebugSections {
 public:
  DebugSections() = default;

  /// libdw reads all sections at once. With `only`, such as `frame`, it gets just that one.
  explicit DebugSections(const ElfImage& image, std::string_view only = {}) : elf_{image.open()} {
    const std::vector<Section> sections = image.sections();
    for (std::size_t index = 0; index < sections.size(); ++index) {
      const Section& section = sections[index];
      const bool is_old_form = section.name.starts_with(".zdebug_");
      if ((!is_old_form && !section.name.starts_with(".debug_")) || section.type == SHT_NOBITS)
        continue;
      if (!only.empty() && section.name.substr(section.name.find('_') + 1) != only) {
        change_header(index, [](GElf_Shdr& header) { header.sh_type = SHT_NOBITS; });
        continue;
      }
      std::uint64_t expanded = 0;
      if (is_old_form) {
        expanded =
            __builtin_bswap64(ByteReader{image.read(section.offset + 4, 8)}.read<std::uint64_t>());
      } else if ((section.flags & SHF_COMPRESSED) != 0) {
        const auto head =
            ByteReader{image.read(section.offset, sizeof(Elf64_Chdr))}.read<Elf64_Chdr>();
        expanded = head.ch_size;
        if (head.ch_type == kZstd) packed_.emplace_back(index, expanded);
      }
      constexpr std::uint64_t kHuge = std::uint64_t{1} << 40U;
      bytes_ += std::min(section.size, kHuge) + std::min(expanded, kHuge);
    }
  }

  /// The memory that reading them takes.
  [[nodiscard]] std::uint64_t bytes() const noexcept { return bytes_; }

  /// Reads and expands them. libelf knows zstd only from 0.189, and only if it was built with it.
  Elf* load() {
    for (const auto& [index, size] : std::exchange(packed_, {})) {
      Elf_Scn* const section = ::elf_getscn(elf_.get(), index);
      if (::elf_compress(section, 0, 0) >= 0) continue;
      const Elf_Data* const stored = ::elf_rawdata(section, nullptr);
      Elf_Data* const data = ::elf_getdata(section, nullptr);
      if (stored == nullptr || data == nullptr || stored->d_size < sizeof(Elf64_Chdr)) continue;
      std::vector<char>& bytes = expanded_.emplace_back(size);
      if (::ZSTD_decompress(bytes.data(), size,
                            static_cast<const char*>(stored->d_buf) + sizeof(Elf64_Chdr),
                            stored->d_size - sizeof(Elf64_Chdr)) != size)
        continue;
      data->d_buf = bytes.data();
      data->d_size = size;
      data->d_type = ELF_T_BYTE;
      change_header(index,
                    [](GElf_Shdr& header) { header.sh_flags &= ~std::uint64_t{SHF_COMPRESSED}; });
    }
    return elf_.get();
  }

 private:
  static constexpr std::uint32_t kZstd = 2;  // ELFCOMPRESS_ZSTD

  /// Only in memory.
  template <class Change>
  void change_header(std::size_t index, Change change) {
    Elf_Scn* const section = ::elf_getscn(elf_.get(), index);
    GElf_Shdr header{};
    if (::gelf_getshdr(section, &header) == nullptr) return;
    change(header);
    ::gelf_update_shdr(section, &header);
  }

  ElfHandle elf_;
  std::uint64_t bytes_ = 0;
  std::vector<std::pair<std::size_t, std::uint64_t>> packed_;  ///< Indexes, and expanded sizes.
  std::vector<std::vector<char>> expanded_;
};

}  // namespace sideband::detail
