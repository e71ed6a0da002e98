#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/sources/probe/dwarf_sites.hpp"

namespace sideband::detail {

/// Calls `visit(name, address, is_indirect)` for each function that the image defines.
template <class Visit>
void for_each_function_symbol(const ElfImage& image, Visit visit) {
  const ElfHandle elf = image.open();
  std::size_t index = 0;
  for (const Section& table : image.sections()) {
    Elf_Scn* const section = ::elf_getscn(elf.get(), index++);
    if (table.type != SHT_SYMTAB && table.type != SHT_DYNSYM) continue;
    Elf_Data* const data = ::elf_getdata(section, nullptr);
    GElf_Sym symbol{};
    for (int at = 0; ::gelf_getsym(data, at, &symbol) != nullptr; ++at) {
      const unsigned kind = GELF_ST_TYPE(symbol.st_info);
      const char* const name = ::elf_strptr(elf.get(), table.link, symbol.st_name);
      if ((kind == STT_FUNC || kind == STT_GNU_IFUNC) && symbol.st_shndx != SHN_UNDEF &&
          name != nullptr)
        visit(std::string_view{name}, symbol.st_value, kind == STT_GNU_IFUNC);
    }
  }
}

/// Finds sites in a program, a library or a `vmlinux`: by DWARF, and by symbols where that ends.
class FileSites {
 public:
  /// `slide` is given for the kernel. `image` outlives this object.
  FileSites(const ElfImage& image, std::string path, const std::vector<std::string>& debug_dirs,
            std::optional<std::uint64_t> slide = {})
      : image_{&image},
        path_{std::move(path)},
        slide_{slide},
        debug_file_{has_dwarf(image) ? std::nullopt : find_debug_file(image, path_, debug_dirs)} {}

  Result<std::vector<Site>> find(const ProbeDefinition& definition, const ShouldStop& should_stop) {
    constexpr std::uint64_t kMaxDebugInfoSize = std::uint64_t{1} << 30U;
    const auto info = DebugInfo::open(described(), kMaxDebugInfoSize);
    if (!info && info.error().code != ENODATA)
      return Error{concat(path_, ": ", info.error().message), info.error().code};
    if (!info && (definition.function.empty() || definition.names_variables())) {
      const std::string& id = image_->build_id();
      return Error{
          concat(path_, ": ", info.error().message,
                 ", which lines and variables need; build it with -g, or set SIDEBAND_DEBUG_DIRS",
                 id.size() <= 2 ? "" : concat(" to a folder that has ", build_id_path(id))),
          ENODATA};
    }
    std::optional<DwarfSites> dwarf;
    if (info)
      dwarf.emplace(*info, *image_, slide_, base_name(path_).find(".so") != std::string_view::npos);
    auto found = definition.function.empty() ? dwarf->of_line(definition, path_)
                                             : of_functions(definition, dwarf, should_stop);
    if (!found) return found.error();
    std::vector<Site> sites;
    for (auto& [address, site] : *found) {
      const Segment* const segment = image_->segment_at(address);
      if (segment != nullptr && segment->executable) sites.push_back(std::move(site));
    }
    if (sites.empty())
      return Error{concat(path_, " has no code there; name the program, not its debug file"),
                   ENOENT};
    return sites;
  }

 private:
  [[nodiscard]] const ElfImage& described() const noexcept {
    return debug_file_ ? *debug_file_ : *image_;
  }

  Result<std::map<std::uint64_t, Site>> of_functions(const ProbeDefinition& definition,
                                                     std::optional<DwarfSites>& dwarf,
                                                     const ShouldStop& should_stop) {
    const FunctionPattern pattern{definition.function};
    std::set<std::uint64_t> split_parts;
    std::map<std::uint64_t, std::string> by_symbol;
    bool indirect = false;
    for_each_function_symbol(described(),
                             [&](std::string_view symbol, std::uint64_t address, bool is_indirect) {
                               if (is_split_part(symbol))
                                 return static_cast<void>(split_parts.insert(address));
                               std::string name = plain_symbol_name(symbol);
                               if (!pattern.matches(name)) return;
                               indirect = indirect || is_indirect;
                               if (!is_indirect) by_symbol.emplace(address, std::move(name));
                             });

    std::map<std::uint64_t, Site> sites;
    if (dwarf) sites = dwarf->of_functions(definition, split_parts, should_stop);
    for (const auto& [address, name] : by_symbol) {
      if (sites.contains(address) || sites.size() > kMaxSites) continue;
      sites[address] = dwarf ? dwarf->at_symbol(definition, name, address)
                             : without_debug_info(definition, name, address + slide_.value_or(0));
    }
    if (indirect && by_symbol.empty())
      return Error{
          concat(definition.function,
                 " is chosen at load time among variants for each CPU; name those, with a glob"),
          ENOENT};
    if (!sites.empty()) return sites;

    std::set<std::string> known;
    for_each_function_symbol(
        described(), [&](std::string_view symbol, std::uint64_t /*address*/, bool /*is_indirect*/) {
          known.insert(plain_symbol_name(symbol));
        });
    Error error = pattern.not_found(path_, known);
    if (!dwarf)
      error.message +=
          " (It has no debug info, so inlined functions are unknown, and it may be stripped.)";
    if (dwarf && !definition.inlines) error.message += " (Inlined copies do not count here.)";
    return error;
  }

  const ElfImage* image_;
  std::string path_;
  std::optional<std::uint64_t> slide_;
  std::optional<ElfImage> debug_file_;
};

}  // namespace sideband::detail
