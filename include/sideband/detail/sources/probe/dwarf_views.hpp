#pragma once

#include <protozero/exception.hpp>
#include <protozero/varint.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sideband/detail/elf/dwarf.hpp"

namespace sideband::detail {

/// GCC numbers the rows at one address, and says at which of them each range of a variable's
/// location list starts and ends. libdw does not read these views.
class LocationViews {
 public:
  struct Pair {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
  };

  explicit LocationViews(Dwarf_Die variable) {
    Dwarf_Attribute attribute;
    Dwarf_Half version = 0;
    // libdw knows no section for this attribute, and so gives its value only as plain data.
    if (::dwarf_attr(&variable, DW_AT_GNU_locviews, &attribute) == nullptr ||
        ::dwarf_cu_info(variable.cu, &version, nullptr, nullptr, nullptr, nullptr, nullptr,
                        nullptr) != 0)
      return;
    attribute.form = DW_FORM_data4;
    Dwarf_Word offset = 0;
    const Bytes lists = section(::dwarf_getelf(::dwarf_cu_getdwarf(variable.cu)),
                                version >= 5 ? "debug_loclists" : "debug_loc");
    if (::dwarf_formudata(&attribute, &offset) == 0 && offset < lists.size())
      rest_ = lists.substr(offset);
  }

  /// The views of the list's next range; empty if it has none.
  std::optional<Pair> next() noexcept {
    if (rest_.empty()) return std::nullopt;
    const char* at = rest_.data();
    const char* const end = at + rest_.size();
    try {
      const Pair pair{protozero::decode_varint(&at, end), protozero::decode_varint(&at, end)};
      rest_ = {at, end};
      return pair;
    } catch (const protozero::exception&) {
      return std::nullopt;
    }
  }

 private:
  /// libdw has expanded it, if it was compressed.
  static Bytes section(Elf* elf, std::string_view suffix) noexcept {
    std::size_t names = 0;
    ::elf_getshdrstrndx(elf, &names);
    for (Elf_Scn* at = nullptr; (at = ::elf_nextscn(elf, at)) != nullptr;) {
      GElf_Shdr header{};
      ::gelf_getshdr(at, &header);
      const char* const name = ::elf_strptr(elf, names, header.sh_name);
      if (name == nullptr || !std::string_view{name}.ends_with(suffix)) continue;
      const Elf_Data* const data = ::elf_getdata(at, nullptr);
      if (data != nullptr && data->d_buf != nullptr)
        return {static_cast<const char*>(data->d_buf), data->d_size};
    }
    return {};
  }

  Bytes rest_;
};

}  // namespace sideband::detail
