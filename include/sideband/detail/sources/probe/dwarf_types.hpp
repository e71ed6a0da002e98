#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sideband/detail/elf/dwarf.hpp"
#include "sideband/detail/sources/probe/expression.hpp"

namespace sideband::detail {

class DwarfTypes final : public Types {
 public:
  /// The type of a variable, a member or the like.
  TypeId of(Dwarf_Die owner) {
    auto type = referent_of(owner, DW_AT_type);
    if (!type || ::dwarf_peel_type(&*type, &*type) != 0) return {};
    dies_.push_back(referent_of(*type, DW_AT_signature).value_or(*type));
    return static_cast<TypeId>(dies_.size());
  }

  Type describe(TypeId id) override {
    if (id == TypeId{}) return {.name = "void"};
    Dwarf_Die die = dies_[raw(id) - 1];
    Type type{.name = std::string{text_of(die, DW_AT_name)}};
    if (Dwarf_Word size = 0; ::dwarf_aggregate_size(&die, &size) == 0) type.size = size;
    if (type.name.empty()) type.name = "(unnamed)";
    switch (tag_of(die)) {
      case DW_TAG_enumeration_type:
        if (const TypeId underlying = of(die); underlying != TypeId{})
          die = dies_[raw(underlying) - 1];
        [[fallthrough]];
      case DW_TAG_base_type:
        classify(type, number_of(die, DW_AT_encoding).value_or(DW_ATE_signed));
        break;
      case DW_TAG_pointer_type: return {Type::Kind::pointer, {}, 8, false, of(die)};
      case DW_TAG_reference_type:
      case DW_TAG_rvalue_reference_type: return {Type::Kind::reference, {}, 8, false, of(die)};
      case DW_TAG_array_type: {
        int dimensions = 0;
        for_each_child(die, [&](Dwarf_Die /*range*/) { ++dimensions; });
        if (dimensions <= 1) return {Type::Kind::array, {}, type.size, false, of(die)};
        return {.name = "(an array of several dimensions)", .size = type.size};
      }
      case DW_TAG_structure_type:
      case DW_TAG_class_type:
      case DW_TAG_union_type: type.kind = Type::Kind::record; break;
      default: break;
    }
    return type;
  }

  std::vector<Member> members(TypeId id) override {
    std::vector<Member> found;
    if (id == TypeId{}) return found;
    for_each_child(dies_[raw(id) - 1], [&](Dwarf_Die child) {
      const bool member = tag_of(child) == DW_TAG_member || tag_of(child) == DW_TAG_inheritance;
      const auto bytes = number_of(child, DW_AT_data_member_location);
      // Static members, and virtual bases, are not at a fixed offset.
      if (!member || ::dwarf_hasattr(&child, DW_AT_declaration) != 0 ||
          (!bytes && ::dwarf_hasattr(&child, DW_AT_data_member_location) != 0))
        return;
      const std::uint64_t bits = number_of(child, DW_AT_bit_size).value_or(0);
      std::uint64_t offset =
          number_of(child, DW_AT_data_bit_offset).value_or(8 * bytes.value_or(0));
      // The older form counts from the top of the storage unit.
      if (const auto from_top = number_of(child, DW_AT_bit_offset))
        offset += 8 * number_of(child, DW_AT_byte_size).value_or(0) - *from_top - bits;
      found.push_back({std::string{text_of(child, DW_AT_name)}, of(child), offset,
                       static_cast<unsigned>(std::min<std::uint64_t>(bits, 64))});
    });
    return found;
  }

 private:
  static void classify(Type& type, std::uint64_t encoding) noexcept {
    type.is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
    if (type.is_signed || encoding == DW_ATE_unsigned || encoding == DW_ATE_unsigned_char ||
        encoding == DW_ATE_boolean || encoding == DW_ATE_UTF)
      type.kind = Type::Kind::integer;
    if (encoding == DW_ATE_float) type.kind = Type::Kind::floating;
  }

  std::vector<Dwarf_Die> dies_;
};

}  // namespace sideband::detail
