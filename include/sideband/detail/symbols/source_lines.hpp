#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/scope_index.hpp"

namespace sideband::detail {

/// A function that the compiler copied into its caller, and the place in it.
struct InlinedCall {
  std::string_view name;
  std::string_view system_name;
  SourceLine source;
};

struct SourcePlace {
  std::vector<InlinedCall> inlined;  ///< Innermost first.
  SourceLine source;                 ///< In the function that has the symbol.
  bool lacks_inlined = false;        ///< They are in a file of split DWARF that was not read.
};

/// The source lines and inlined calls of one image. For one thread; the image must outlive it.
class SourceLines {
 public:
  explicit SourceLines(DebugInfo info) : info_{std::move(info)}, scopes_{info_} {}

  /// Valid until the next call. The file is empty where nothing is known.
  const SourcePlace& at(std::uint64_t address) {
    if (places_.size() >= kMaxPlaces || text_bytes_ >= kMaxTextBytes) {
      places_.clear();
      texts_.clear();
      text_bytes_ = 0;
    }
    const auto [entry, is_new] = places_.try_emplace(address);
    if (is_new) entry->second = look_up(address);
    return entry->second;
  }

 private:
  static constexpr unsigned kCallDiscriminator = 0x2136;  ///< DW_AT_GNU_discriminator.
  static constexpr std::size_t kMaxPlaces = 65536;
  static constexpr std::size_t kMaxTextBytes = std::size_t{8} << 20U;

  std::string_view intern(std::string text) {
    const auto [entry, is_new] = texts_.insert(std::move(text));
    text_bytes_ += is_new ? entry->size() : 0;
    return *entry;
  }

  std::string_view path(Dwarf_Die unit, const char* file) {
    if (file == nullptr) return {};
    const std::string_view folder = text_of(unit, DW_AT_comp_dir);
    const bool whole =
        *file == '/' || folder.empty() || std::string_view{file}.starts_with(concat(folder, "/"));
    return intern(whole ? file : concat(folder, "/", file));
  }

  SourceLine line_at(Dwarf_Die unit, std::uint64_t address) {
    Dwarf_Line* const row = ::dwarf_getsrc_die(&unit, address);
    int line = 0;
    int column = 0;
    if (::dwarf_lineno(row, &line) != 0 || ::dwarf_linecol(row, &column) != 0) return {};
    unsigned discriminator = 0;
    ::dwarf_linediscriminator(row, &discriminator);
    return {path(unit, ::dwarf_linesrc(row, nullptr, nullptr)),
            static_cast<std::uint32_t>(line),
            static_cast<std::uint32_t>(column),
            {},
            0,
            discriminator};
  }

  SourceLine call_site(Dwarf_Die unit, Dwarf_Die call) {
    Dwarf_Files* files = nullptr;
    const auto file = number_of(call, DW_AT_call_file);
    if (!file || ::dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return {};
    return {path(unit, ::dwarf_filesrc(files, *file, nullptr, nullptr)),
            static_cast<std::uint32_t>(number_of(call, DW_AT_call_line).value_or(0)),
            static_cast<std::uint32_t>(number_of(call, DW_AT_call_column).value_or(0)),
            {},
            0,
            static_cast<std::uint32_t>(number_of(call, kCallDiscriminator).value_or(0))};
  }

  /// GCC calls every inlined lambda just `operator()`.
  std::string_view shown_name(std::string_view name, std::string_view file) {
    if (name.empty()) return "[inlined]";
    const bool bare = name.starts_with("operator()") && !file.empty();
    return intern(bare ? concat(name, "@", base_name(file)) : demangle(std::string{name}));
  }

  SourcePlace look_up(std::uint64_t address) {
    const std::vector<Dwarf_Die> scopes = scopes_.at(address);
    if (scopes.empty()) return {};
    SourcePlace place{{}, line_at(scopes.front(), address), !info_.full_unit(scopes.front())};
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      const int tag = tag_of(*scope);
      if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_subprogram) continue;
      place.source.start_line =
          static_cast<std::uint32_t>(number_of(*scope, DW_AT_decl_line).value_or(0));
      if (tag == DW_TAG_subprogram) break;
      const std::string_view name = linkage_name_of(*scope);
      place.inlined.push_back({shown_name(name, place.source.file), name, place.source});
      place.source = call_site(scopes.front(), *scope);
    }
    return place;
  }

  DebugInfo info_;
  ScopeIndex scopes_;
  std::unordered_map<std::uint64_t, SourcePlace> places_;
  std::unordered_set<std::string> texts_;
  std::size_t text_bytes_ = 0;
};

}  // namespace sideband::detail
