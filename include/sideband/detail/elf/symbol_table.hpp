#pragma once

#include <gelf.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The functions of one symbol table, by address. Names stay in the file until they are asked for,
/// so a table costs 24 bytes a function.
class SymbolTable {
 public:
  /// `type` is `SHT_SYMTAB` or `SHT_DYNSYM`. The image must outlive the table.
  SymbolTable(const ElfImage& image, std::uint32_t type) : image_{&image} {
    const std::vector<Section> sections = image.sections();
    const auto table = std::find_if(sections.begin(), sections.end(),
                                    [&](const Section& section) { return section.type == type; });
    if (table == sections.end() || table->link >= sections.size()) return;
    names_ = static_cast<const Extent&>(sections[table->link]);

    const ElfHandle elf = image.open();
    const auto index = static_cast<std::size_t>(table - sections.begin());
    Elf_Data* const data = ::elf_getdata(::elf_getscn(elf.get(), index), nullptr);
    GElf_Sym symbol{};
    for (int at = 0; ::gelf_getsym(data, at, &symbol) != nullptr; ++at) {
      const unsigned kind = GELF_ST_TYPE(symbol.st_info);
      const bool code =
          kind == STT_FUNC || kind == STT_GNU_IFUNC || (kind == STT_NOTYPE && symbol.st_size != 0);
      if (!code || symbol.st_shndx == SHN_UNDEF) continue;
      // Without a size only the first byte is known to belong to the symbol.
      entries_.push_back({symbol.st_value, std::max<std::uint64_t>(symbol.st_size, 1),
                          symbol.st_name, GELF_ST_BIND(symbol.st_info) == STB_LOCAL});
    }
    entries_.shrink_to_fit();
    std::sort(entries_.begin(), entries_.end(),
              [](const Entry& left, const Entry& right) { return left.address < right.address; });
  }

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }

  /// The position of a symbol that covers `address`. An address between symbols has none.
  [[nodiscard]] std::optional<std::size_t> find(std::uint64_t address) const noexcept {
    constexpr int kMaxNested = 32;  // Assembly may have entry points inside a function.
    auto entry = std::partition_point(entries_.begin(), entries_.end(),
                                      [&](const Entry& at) { return at.address <= address; });
    for (int step = 0; step < kMaxNested && entry != entries_.begin(); ++step) {
      --entry;
      if (address - entry->address < entry->size) {
        return static_cast<std::size_t>(entry - entries_.begin());
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::uint64_t start(std::size_t position) const noexcept {
    return entries_[position].address;
  }

  [[nodiscard]] std::uint64_t size(std::size_t position) const noexcept {
    return entries_[position].size;
  }

  /// Of the symbol's aliases, the one that a programmer would write: `write`, not `__libc_write`.
  /// Empty if the file can no longer be read.
  [[nodiscard]] std::string name(std::size_t position) const {
    constexpr std::size_t kMaxAliases = 32;
    using Rank = std::tuple<bool, std::size_t, std::size_t, std::string>;
    std::optional<Rank> best;
    for (std::size_t back = 0; back <= std::min(position, kMaxAliases); ++back) {
      const Entry& alias = entries_[position - back];
      if (alias.address != start(position)) break;
      std::string text = read_string(*image_, names_, alias.name);
      text.resize(std::min(text.size(), text.find('@')));  // The symbol's version.
      if (text.empty()) continue;
      Rank rank{alias.local, text.find_first_not_of('_'), text.size(), text};
      if (!best || rank < *best) best = std::move(rank);
    }
    return best ? std::get<std::string>(*best) : std::string{};
  }

 private:
  struct Entry {
    std::uint64_t address;
    std::uint64_t size;
    std::uint32_t name;
    bool local;
  };

  const ElfImage* image_;
  Extent names_;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
