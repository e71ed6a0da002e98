#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/elf/dwarf.hpp"
#include "sideband/detail/sources/probe/dwarf_views.hpp"
#include "sideband/detail/sources/probe/expression.hpp"

namespace sideband::detail {

/// A point in the code, with everything that the locations of variables depend on.
struct DwarfPoint {
  enum class Kind : std::uint8_t {
    entry,           ///< A function's first instruction: its frame does not exist yet.
    inlined_entry,   ///< Its parameters may not be in their stack slots yet.
    after_prologue,  ///< Without optimization: parameters are in their slots, and locals not.
    statement,
  };

  struct Line {
    std::uint64_t number;
    std::uint64_t view;
  };

  Kind kind;
  std::uint64_t address;
  Dwarf_Die function;            ///< The one that has the frame.
  std::uint64_t after_prologue;  ///< Where the frame is whole; 0 if that is not known.
  std::span<Dwarf_CFI* const> frame_tables;
  /// For the kernel, how far it has been moved. User code is found from the program counter.
  std::optional<std::uint64_t> slide;
  std::optional<Line> line;  ///< Set if the definition names a line.
  /// False where the frame base is wrong. Clang gives offsets from the stack pointer after the
  /// prologue, even for code that runs before the prologue.
  bool frame_base_valid = true;
  /// Whether a register that is given for the whole function really holds the variable throughout.
  bool tracked = true;
};

inline Result<Place> in_register(std::uint64_t number, std::uint64_t offset = 0) {
  if (number >= raw(kCodeRegister))
    return Error{"it is in a floating-point register, which BPF cannot read"};
  return Place{static_cast<RegisterNumber>(number), offset};
}

/// The caller's stack pointer.
inline Result<Place> frame_address(std::span<Dwarf_CFI* const> tables, std::uint64_t address) {
  for (Dwarf_CFI* const table : tables) {
    Dwarf_Frame* found = nullptr;
    if (::dwarf_cfi_addrframe(table, address, &found) != 0) continue;
    const std::unique_ptr<Dwarf_Frame, void (*)(void*)> frame{found, &std::free};
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    if (::dwarf_frame_cfa(found, &steps, &count) == 0 && count == 1 && steps->atom == DW_OP_bregx)
      return in_register(steps->number, steps->number2);
  }
  return Error{"the unwind tables do not say where its frame is"};
}

/// Turns a variable's DWARF location into pieces. What a BPF program could not compute exactly is
/// unavailable.
class DwarfLocation {
 public:
  static std::vector<Piece> of(Dwarf_Die variable, const DwarfPoint& point) {
    DwarfLocation location{point};
    if (::dwarf_attr(&variable, DW_AT_location, &location.attribute_) == nullptr)
      return {{constant_of(variable)}};
    const auto steps = location.expression_here(variable);
    if (!steps) return {{steps.error()}};
    location.is_parameter_ = tag_of(variable) == DW_TAG_formal_parameter;

    std::vector<Piece> pieces;
    std::size_t start = 0;
    for (std::size_t at = 0; at < steps->size(); ++at) {
      if ((*steps)[at].atom == DW_OP_bit_piece) {
        pieces.push_back({Error{"it is spread over several places"}});
        return pieces;
      }
      if ((*steps)[at].atom != DW_OP_piece) continue;
      pieces.push_back({location.evaluate(steps->subspan(start, at - start)),
                        std::min<std::uint64_t>((*steps)[at].number, 1U << 20U)});
      start = at + 1;
    }
    if (pieces.empty()) return {{location.evaluate(*steps)}};
    pieces.push_back({Error{"optimized out"}});
    return pieces;
  }

 private:
  using Steps = std::span<const Dwarf_Op>;

  explicit DwarfLocation(const DwarfPoint& point) noexcept : point_{&point} {}

  static Error too_complex() { return {"the compiler computes it from other values"}; }

  static Result<Place> from_bytes(const Dwarf_Block& block) {
    if (block.length > 8) return too_complex();
    Place place;
    std::memcpy(&place.addend, block.data, block.length);
    return place;
  }

  static Result<Place> constant_of(Dwarf_Die variable) {
    Dwarf_Attribute attribute;
    if (::dwarf_attr_integrate(&variable, DW_AT_const_value, &attribute) == nullptr)
      return Error{"optimized out"};
    // Negative constants have a signed form, and the others' short forms have no sign.
    if (Dwarf_Sword value = 0;
        attribute.form == DW_FORM_sdata && ::dwarf_formsdata(&attribute, &value) == 0)
      return Place{.addend = static_cast<std::uint64_t>(value)};
    if (Dwarf_Word value = 0; ::dwarf_formudata(&attribute, &value) == 0)
      return Place{.addend = value};
    Dwarf_Block block;
    return ::dwarf_formblock(&attribute, &block) == 0 ? from_bytes(block) : too_complex();
  }

  /// GCC lets a value change without an instruction, between the views of one address. At an entry,
  /// the first value is the argument.
  Result<Steps> expression_here(Dwarf_Die variable) {
    std::optional<LocationViews> views;
    if (point_->line) views.emplace(variable);
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    std::vector<Steps> found;
    for (std::ptrdiff_t next = 0; (next = ::dwarf_getlocations(&attribute_, next, &base, &start,
                                                               &end, &steps, &count)) > 0;) {
      has_location_list_ = end != ~Dwarf_Addr{0};
      bool holds = start == point_->address || (start < point_->address && point_->address < end);
      if (const auto view = views ? views->next() : std::nullopt) {
        const std::pair here{point_->address, point_->line->view};
        holds = std::pair{start, view->start} <= here && here < std::pair{end, view->end};
      }
      if (holds) found.emplace_back(steps, count);
    }
    if (found.empty()) return Error{"optimized out"};
    if (found.size() > 1 && point_->line) return Error{"it changes at this very instruction"};
    return found.front();
  }

  /// The register that holds the value, if `step` names one.
  static std::optional<std::uint64_t> register_of(const Dwarf_Op& step) noexcept {
    if (step.atom >= DW_OP_reg0 && step.atom <= DW_OP_reg31) return step.atom - DW_OP_reg0;
    return step.atom == DW_OP_regx ? std::optional{step.number} : std::nullopt;
  }

  static std::optional<std::uint64_t> constant(const Dwarf_Op& step) noexcept {
    if (step.atom >= DW_OP_lit0 && step.atom <= DW_OP_lit31) return step.atom - DW_OP_lit0;
    return step.atom >= DW_OP_const1u && step.atom <= DW_OP_consts ? std::optional{step.number}
                                                                   : std::nullopt;
  }

  Result<Place> in_frame(std::uint64_t offset) {
    Dwarf_Die function = point_->function;
    Dwarf_Attribute attribute;
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    if (::dwarf_getlocation_addr(::dwarf_attr(&function, DW_AT_frame_base, &attribute),
                                 point_->address, &steps, &count, 1) != 1 ||
        count != 1)
      return too_complex();
    const auto base = register_of(*steps);
    if (!base && steps->atom != DW_OP_call_frame_cfa) return too_complex();
    if (base && point_->kind != DwarfPoint::Kind::entry)
      return point_->frame_base_valid ? in_slot(in_register(*base, offset)) : no_frame();
    if (base) {  // The frame base is that register's value after the prologue.
      const auto later = frame_address(point_->frame_tables, point_->after_prologue);
      if (!later || raw(*later->base) != *base) return not_stored();
      offset -= later->addend;
    }
    // Only the caller's part of the stack has been written.
    if (point_->kind == DwarfPoint::Kind::entry && static_cast<std::int64_t>(offset) < 0)
      return not_stored();
    auto place = frame_address(point_->frame_tables, point_->address);
    if (place) place->add(offset);
    return in_slot(std::move(place));
  }

  static Error not_stored() {
    return {"it is not yet stored at the function's entry; probe a line"};
  }

  static Error no_frame() { return {"its function's frame is not whole here; probe another line"}; }

  static bool carries_arguments(std::uint64_t number) noexcept {
    return std::find(kArgumentRegisters.begin(), kArgumentRegisters.end(), number) !=
           kArgumentRegisters.end();
  }

  [[nodiscard]] Result<Place> held_in(std::uint64_t number) const {
    auto place = in_register(number);
    if (!place || has_location_list_) return place;
    if (!point_->tracked) return Error{"its place is unknown with -fno-var-tracking"};
    if (point_->kind == DwarfPoint::Kind::entry && !carries_arguments(number)) return not_stored();
    return place;
  }

  /// Checks a place on the stack. A location without ranges claims to hold in the whole function,
  /// but is true only once the variable has been stored.
  [[nodiscard]] Result<Place> in_slot(Result<Place> place) const {
    const bool stored = has_location_list_ || point_->kind == DwarfPoint::Kind::statement ||
                        (is_parameter_ && point_->kind != DwarfPoint::Kind::inlined_entry);
    return stored ? std::move(place) : not_stored();
  }

  Result<Place> at_address(const Dwarf_Op& step) {
    Dwarf_Addr address = step.number;
    Dwarf_Attribute indexed;
    if (step.atom != DW_OP_addr && (::dwarf_getlocation_attr(&attribute_, &step, &indexed) != 0 ||
                                    ::dwarf_formaddr(&indexed, &address) != 0))
      return too_complex();
    if (address == 0) return Error{"optimized out"};
    return point_->slide ? Place{{}, address + *point_->slide}
                         : Place{kCodeRegister, address - point_->address};
  }

  Result<Place> at_entry(const Dwarf_Op& step) {
    Dwarf_Attribute inner;
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    const bool simple = ::dwarf_getlocation_attr(&attribute_, &step, &inner) == 0 &&
                        ::dwarf_getlocation(&inner, &steps, &count) == 0 && count == 1 &&
                        register_of(*steps);
    return simple && point_->kind == DwarfPoint::Kind::entry ? in_register(*register_of(*steps))
                                                             : Error{"optimized out"};
  }

  Result<Place> first_word(const Dwarf_Op& step) {
    if (const auto value = constant(step)) return Place{.addend = *value};
    if (step.atom >= DW_OP_breg0 && step.atom <= DW_OP_breg31) {
      auto place = in_register(step.atom - DW_OP_breg0, step.number);
      if (place && place->base == kStackRegister && !point_->frame_base_valid) return no_frame();
      // Any register that carries no argument is a frame's base, and at the entry there is no frame
      // yet.
      if (carries_arguments(step.atom - DW_OP_breg0) || has_location_list_) return place;
      return point_->kind == DwarfPoint::Kind::entry ? not_stored() : in_slot(std::move(place));
    }
    switch (step.atom) {
      case DW_OP_bregx: return in_register(step.number, step.number2);
      case DW_OP_fbreg: return in_frame(step.number);
      case DW_OP_addr:
      case DW_OP_addrx: return at_address(step);
      case DW_OP_entry_value:
      case DW_OP_GNU_entry_value: return at_entry(step);
      case DW_OP_GNU_parameter_ref:
      case DW_OP_implicit_pointer:
      case DW_OP_GNU_implicit_pointer: return Error{"optimized out"};
      default: return too_complex();
    }
  }

  Result<Place> evaluate(Steps steps) {
    if (steps.empty()) return Error{"optimized out"};
    if (const auto number = register_of(steps.front()))
      return steps.size() == 1 ? held_in(*number) : too_complex();
    if (Dwarf_Block block; steps.front().atom == DW_OP_implicit_value)
      return ::dwarf_getlocation_implicit_value(&attribute_, steps.data(), &block) == 0
                 ? from_bytes(block)
                 : too_complex();

    Result<Place> place = first_word(steps.front());
    if (!place) return place;
    place->in_memory = steps.back().atom != DW_OP_stack_value;
    const std::size_t end = steps.size() - (place->in_memory ? 0 : 1);
    for (std::size_t at = 1; at < end; ++at) {
      const auto operand = constant(steps[at]);
      const unsigned next = at + 1 < end ? steps[at + 1].atom : 0U;
      if (steps[at].atom == DW_OP_plus_uconst) {
        place->add(steps[at].number);
      } else if (steps[at].atom == DW_OP_deref) {
        place->loads.push_back(0);
      } else if (operand && (next == DW_OP_plus || next == DW_OP_minus)) {
        place->add(next == DW_OP_plus ? *operand : -*operand);
        ++at;
      } else {
        return too_complex();
      }
    }
    return place;
  }

  const DwarfPoint* point_;
  Dwarf_Attribute attribute_{};
  bool has_location_list_ = false;
  bool is_parameter_ = false;
};

}  // namespace sideband::detail
