#pragma once

#include <elf.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The functions or the variables of one symbol table, by address. Names stay in the file until
/// they are asked for, so a table costs 24 bytes a function.
class SymbolTable {
 public:
  /// One of the symbols at an address.
  struct Alias {
    std::string name;  ///< Without its version.
    bool is_local;
    bool is_weak;
    bool is_function;  ///< By its type, and with a size. Otherwise it may be only a label.
  };

  enum class Content : std::uint8_t { functions, variables };

  /// `type` is `SHT_SYMTAB` or `SHT_DYNSYM`. The image must outlive the table.
  SymbolTable(const ElfImage& image, std::uint32_t type, Content content = Content::functions)
      : image_{&image} {
    constexpr std::uint64_t kPiece = 2048 * sizeof(Elf64_Sym);
    constexpr std::uint64_t kMaxBytes = 8192 * kPiece;  // Some 16 million symbols.
    const std::vector<Section> sections = image.sections();
    const Extent table = find_table(sections, type);
    std::unordered_map<std::uint32_t, bool> inner_labels;
    for (std::uint64_t done = 0; done < std::min(table.size, kMaxBytes); done += kPiece) {
      const std::string piece =
          image.read(table.offset + done, std::min(kPiece, table.size - done));
      if (piece.empty()) break;
      for (ByteReader reader{piece}; !reader.rest().empty();) {
        const auto symbol = reader.read<Elf64_Sym>();
        content == Content::functions ? add(symbol, sections, inner_labels) : add_variable(symbol);
      }
    }
    entries_.shrink_to_fit();
    // Of those at one address, one with a size comes last, and so is found first.
    std::sort(entries_.begin(), entries_.end(), [](const Entry& left, const Entry& right) {
      return std::tie(left.address, left.has_size, left.name) <
             std::tie(right.address, right.has_size, right.name);
    });
  }

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }

  /// The position of a symbol that covers `address`. One without a size is taken to reach up to the
  /// next symbol or the end of its section, unless it lies within another.
  [[nodiscard]] std::optional<std::size_t> find(std::uint64_t address) const noexcept {
    constexpr std::size_t kMaxNested = 32;  // Assembly may have entry points inside a function.
    const auto after = static_cast<std::size_t>(
        std::partition_point(entries_.begin(), entries_.end(),
                             [&](const Entry& at) { return at.address <= address; }) -
        entries_.begin());
    for (std::size_t at = after; at-- > after - std::min(after, kMaxNested);) {
      if (!entries_[at].has_size) continue;
      if (address - start(at) < size(at)) return at;
      if (start(after - 1) - start(at) < size(at)) return std::nullopt;
    }
    if (after == 0 || address - start(after - 1) >= size(after - 1)) return std::nullopt;
    return after - 1;
  }

  [[nodiscard]] std::uint64_t start(std::size_t position) const noexcept {
    return entries_[position].address;
  }
  [[nodiscard]] std::uint64_t size(std::size_t position) const noexcept {
    return entries_[position].size;
  }
  [[nodiscard]] bool has_size(std::size_t position) const noexcept {
    return entries_[position].has_size;
  }

  /// Up to 32 of the symbols at its address. The first is the one that a programmer would write:
  /// `write`, not `__libc_write`. There are none if the file can no longer be read.
  [[nodiscard]] std::vector<Alias> aliases(std::size_t position) const {
    constexpr std::size_t kMaxAliases = 32;
    std::vector<Alias> found;
    for (std::size_t at = position + 1;
         at != 0 && start(at - 1) == start(position) && found.size() < kMaxAliases; --at) {
      const Entry& entry = entries_[at - 1];
      std::string text = read_string(*image_, names_, entry.name);
      text.resize(std::min(text.size(), text.find('@')));
      if (!text.empty())
        found.push_back({std::move(text), entry.binding == STB_LOCAL, entry.binding == STB_WEAK,
                         entry.is_function && entry.has_size});
    }
    const auto rank = [](const Alias& at) {
      return std::tuple{!at.is_function, at.is_local, at.name.find_first_not_of('_'),
                        at.name.size(), std::string_view{at.name}};
    };
    std::sort(found.begin(), found.end(),
              [&](const Alias& left, const Alias& right) { return rank(left) < rank(right); });
    return found;
  }

 private:
  struct Entry {
    std::uint64_t address;
    std::uint64_t size;
    std::uint32_t name;
    std::uint8_t binding;
    bool has_size;
    bool is_function;
  };

  Extent find_table(const std::vector<Section>& sections, std::uint32_t type) {
    for (const Section& section : sections) {
      if (section.type != type || section.link >= sections.size()) continue;
      names_ = static_cast<const Extent&>(sections[section.link]);
      return static_cast<const Extent&>(section);
    }
    return type == SHT_DYNSYM && sections.size() <= 1 ? find_loaded_table() : Extent{};
  }

  /// Without section headers, the dynamic section says where the symbols begin. They end where the
  /// next of its tables does.
  Extent find_loaded_table() {
    const Extent& dynamic = image_->dynamic_section();
    const std::string bytes =
        image_->read(dynamic.offset, std::min<std::uint64_t>(dynamic.size, 65536));
    std::map<std::int64_t, std::uint64_t> values;
    for (ByteReader reader{bytes}; !reader.rest().empty();) {
      const auto entry = reader.read<Elf64_Dyn>();
      values.emplace(entry.d_tag, entry.d_un.d_val);
    }
    const auto place = [&](std::uint64_t address) -> Extent {
      const Segment* const segment = image_->segment_at(address);
      if (segment == nullptr || address == 0) return {};
      return {address, segment->offset + address - segment->address,
              segment->address + segment->size - address};
    };
    names_ = place(values[DT_STRTAB]);
    Extent table = place(values[DT_SYMTAB]);
    for (const std::int64_t tag : kTableTags) {
      if (values[tag] > table.address)
        table.size = std::min(table.size, values[tag] - table.address);
    }
    return table;
  }

  void add_variable(const Elf64_Sym& symbol) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size != 0 &&
        symbol.st_shndx != SHN_UNDEF)
      entries_.push_back({symbol.st_value, symbol.st_size, symbol.st_name,
                          static_cast<std::uint8_t>(ELF64_ST_BIND(symbol.st_info)), true, false});
  }

  void add(const Elf64_Sym& symbol, const std::vector<Section>& sections,
           std::unordered_map<std::uint32_t, bool>& inner_labels) {
    const unsigned kind = ELF64_ST_TYPE(symbol.st_info);
    const auto binding = static_cast<std::uint8_t>(ELF64_ST_BIND(symbol.st_info));
    const bool is_function = kind == STT_FUNC || kind == STT_GNU_IFUNC;
    if ((!is_function && kind != STT_NOTYPE) || symbol.st_shndx == SHN_UNDEF) return;
    std::uint64_t size = symbol.st_size;
    if (size == 0 && symbol.st_shndx < sections.size()) {
      const Section& section = sections[symbol.st_shndx];
      if ((section.flags & SHF_EXECINSTR) != 0 && section.contains(symbol.st_value))
        size = section.address + section.size - symbol.st_value;
    }
    if (symbol.st_size == 0 && !is_function) {
      if (size == 0) return;
      // Such as NASM's `function.loop`, and AArch64's `$x`.
      const auto [label, is_new] = inner_labels.try_emplace(symbol.st_name);
      if (is_new)
        label->second =
            read_string(*image_, names_, symbol.st_name).find_first_of(".$") != std::string::npos;
      if (label->second) return;
    }
    entries_.push_back({symbol.st_value, std::max<std::uint64_t>(size, 1), symbol.st_name, binding,
                        symbol.st_size != 0, is_function});
  }

  const ElfImage* image_;
  Extent names_;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
