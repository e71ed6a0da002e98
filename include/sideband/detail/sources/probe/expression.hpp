#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/sources/probe/site.hpp"

namespace sideband::detail {

enum class TypeId : std::uint32_t {};

/// C's types, as DWARF or BTF describes them.
class Types {
 public:
  /// Without typedefs and qualifiers.
  struct Type {
    enum class Kind : std::uint8_t { other, integer, floating, pointer, reference, array, record };

    Kind kind = Kind::other;
    std::string name = {};
    std::uint64_t size = 0;  ///< 0 if the type is only declared.
    bool is_signed = false;
    TypeId target = {};  ///< What it points to, or holds.
  };

  struct Member {
    std::string name;  ///< Empty for a base class or an anonymous member.
    TypeId type;
    std::uint64_t bit_offset;
    unsigned bits;  ///< Of a bit field.
  };

  Types() = default;
  Types(const Types&) = delete;
  Types& operator=(const Types&) = delete;
  virtual ~Types() = default;

  virtual Type describe(TypeId id) = 0;
  virtual std::vector<Member> members(TypeId id) = 0;

  /// Roughly as C writes it.
  std::string spell(TypeId id) {
    std::string marks;
    Type type = describe(id);
    for (; marks.size() < 16; type = describe(type.target)) {
      if (type.kind == Type::Kind::pointer) {
        marks.insert(0, "*");
      } else if (type.kind == Type::Kind::reference || type.kind == Type::Kind::array) {
        marks.insert(0, type.kind == Type::Kind::array ? "[]" : "&");
      } else {
        break;
      }
    }
    return type.name + marks;
  }
};

/// A part of a variable. Optimizers spread a struct over registers.
struct Piece {
  Result<Place> place;
  std::uint64_t size = UINT32_MAX;
};

struct ProbedVariable {
  std::string name;
  bool is_parameter = false;
  TypeId type{};
  std::vector<Piece> pieces = {};
};

/// Follows an argument's members and indexes from its variable.
class ExpressionWalk {
 public:
  static SiteArgument resolve(const ArgumentSpec& spec, const ProbedVariable& variable,
                              Types& types) {
    ExpressionWalk walk{variable, types};
    SiteArgument argument{spec.key, walk.run(spec)};
    if (walk.type_.kind == Kind::floating && spec.cast.form == Cast::Form::declared)
      argument.notation = SiteArgument::Notation::floating;
    if (spec.cast.form == Cast::Form::hex_number) argument.notation = SiteArgument::Notation::hex;
    return argument;
  }

  static SiteArgument from_register(const ArgumentSpec& spec) {
    const Cast& cast = spec.cast;
    const bool string = cast.form == Cast::Form::string;
    return {spec.key,
            Fetch{{.base = spec.from_register, .in_memory = string},
                  cast.bits,
                  cast.form == Cast::Form::signed_number,
                  string ? kProbeStringBytes : 0},
            cast.form == Cast::Form::hex_number ? SiteArgument::Notation::hex
                                                : SiteArgument::Notation::decimal};
  }

 private:
  using Kind = Types::Type::Kind;

  ExpressionWalk(const ProbedVariable& variable, Types& types)
      : types_{&types}, pieces_{variable.pieces} {
    set_type(variable.type);
  }

  void set_type(TypeId id) {
    id_ = id;
    type_ = types_->describe(id);
  }

  [[nodiscard]] Error type_error(std::string_view what) const {
    return {concat(types_->spell(id_), " ", what), ENOENT};
  }

  Result<Fetch> run(const ArgumentSpec& spec) {
    for (const Access& access : spec.path) {
      if (const auto done = access.member.empty() ? index(access.index) : select(access.member);
          !done)
        return done.error();
    }
    if (type_.kind == Kind::reference) dereference();
    return spec.cast.form == Cast::Form::string ? as_string() : as_number(spec.cast);
  }

  /// Where the `bits` bits at the present offset are.
  [[nodiscard]] Result<Place> place(std::uint64_t bits) const {
    std::uint64_t offset = bit_offset_;
    for (const Piece& piece : pieces_) {
      if (pieces_.size() > 1 && offset >= 8 * piece.size) {
        offset -= 8 * piece.size;
        continue;
      }
      if (!piece.place) return piece.place;
      Place found = *piece.place;
      if (found.in_memory)
        found.add(static_cast<std::uint64_t>(static_cast<std::int64_t>(offset) >> 3U));
      found.shift =
          static_cast<unsigned>(found.in_memory ? offset % 8 : std::min<std::uint64_t>(offset, 64));
      const bool whole = piece.size == UINT32_MAX || offset + bits <= 8 * piece.size;
      if (found.shift + bits > 64 || !whole) return Error{"it is spread over several places"};
      return found;
    }
    return Error{"optimized out"};
  }

  /// Moves to what the pointer points to. The type is followed even if the place is unavailable, so
  /// that a misspelt member is still reported as misspelt.
  void dereference() {
    Result<Place> pointer = place(64);
    if (pointer && std::exchange(pointer->in_memory, true)) pointer->loads.push_back(0);
    pieces_ = {{std::move(pointer)}};
    bit_offset_ = 0;
    set_type(type_.target);
  }

  Result<void> index(std::int64_t number) {
    if (type_.kind == Kind::reference) dereference();
    if (type_.kind != Kind::pointer && type_.kind != Kind::array)
      return type_error("is neither an array nor a pointer");
    const std::uint64_t stride = types_->describe(type_.target).size;
    if (stride == 0) return Error{"the size of its elements is not in the debug info"};
    const std::uint64_t offset = static_cast<std::uint64_t>(number) * stride;
    // An array of one element at a struct's end is often longer.
    if (type_.kind == Kind::array && type_.size > stride && offset >= type_.size)
      return type_error(concat("has only ", std::to_string(type_.size / stride), " elements"));
    type_.kind == Kind::pointer ? dereference() : set_type(type_.target);
    bit_offset_ += 8 * offset;
    return {};
  }

  Result<void> select(const std::string& name) {
    constexpr std::size_t kMaxSearched = 256;
    if (type_.kind == Kind::reference) dereference();
    if (type_.kind == Kind::pointer) dereference();
    if (type_.kind != Kind::record) return type_error("has no members");
    if (type_.size == 0)
      return Error{concat(type_.name, " is only declared in this file's debug info")};

    std::set<std::string> known;
    std::vector<std::pair<TypeId, std::uint64_t>> records{{id_, 0}};
    for (std::size_t next = 0; next < std::min(records.size(), kMaxSearched); ++next) {
      const auto [record, start] = records[next];
      for (const Types::Member& member : types_->members(record)) {
        if (member.name == name) {
          bit_offset_ += start + member.bit_offset;
          field_bits_ = member.bits;
          set_type(member.type);
          return {};
        }
        if (member.name.empty()) records.emplace_back(member.type, start + member.bit_offset);
        if (!member.name.empty()) known.insert(member.name);
      }
    }
    return type_error(concat("has no member ", name, did_you_mean(name, known)));
  }

  Result<Fetch> as_string() {
    if (type_.kind == Kind::pointer && types_->describe(type_.target).kind == Kind::record)
      dereference();
    if (type_.name.starts_with("basic_string<char,")) {
      if (type_.size == 0)
        return Error{
            "std::string is only declared in the debug info; Clang needs -fstandalone-debug"};
      if (!select("_M_dataplus") || !select("_M_p"))
        return Error{"only libstdc++'s strings are understood"};
    }
    const bool array = type_.kind == Kind::array;
    if ((!array && type_.kind != Kind::pointer) || types_->describe(type_.target).size > 1)
      return type_error("is no string");
    const auto bytes = static_cast<unsigned>(
        array && type_.size > 1 ? std::min<std::uint64_t>(type_.size + 1, kProbeStringBytes)
                                : kProbeStringBytes);
    if (!array) dereference();
    const Result<Place> found = place(8);
    if (found && (!found->in_memory || pieces_.size() > 1))
      return Error{"it is spread over several places"};
    return found ? Result<Fetch>{Fetch{*found, 64, false, bytes}} : found.error();
  }

  Result<Fetch> as_number(const Cast& cast) {
    if (type_.name.starts_with("basic_string<char,") && type_.kind == Kind::record)
      return Error{"it is a std::string; add :string"};
    if (type_.kind == Kind::record) return Error{"it is a struct; name a member"};
    if (type_.kind == Kind::array) return Error{"it is an array; give an index, or :string"};
    if (type_.kind == Kind::other || type_.size == 0 || type_.size > 8 ||
        (type_.kind == Kind::floating && type_.size < 4))
      return Error{"its type is no number of at most 64 bits"};
    Fetch fetch{{},
                field_bits_ != 0 ? field_bits_ : 8 * static_cast<unsigned>(type_.size),
                type_.is_signed};
    // A cast cannot widen a value: the bits beyond its declared width are not part of it.
    if (cast.form != Cast::Form::declared && cast.bits <= fetch.bits)
      fetch = {{}, cast.bits, cast.form == Cast::Form::signed_number};
    if (cast.form != Cast::Form::declared && cast.form != Cast::Form::signed_number)
      fetch.is_signed = false;
    const Result<Place> found = place(fetch.bits);
    if (!found) return found.error();
    fetch.place = *found;
    return fetch;
  }

  Types* types_;
  std::vector<Piece> pieces_;
  std::uint64_t bit_offset_ = 0;
  unsigned field_bits_ = 0;
  TypeId id_{};
  Types::Type type_;
};

inline const ProbedVariable* find_variable(const std::vector<ProbedVariable>& variables,
                                           std::string_view name) noexcept {
  const auto found = std::find_if(variables.begin(), variables.end(),
                                  [&](const ProbedVariable& at) { return at.name == name; });
  return found != variables.end() ? &*found : nullptr;
}

inline bool is_member_of_this(const std::vector<ProbedVariable>& variables, const std::string& name,
                              Types& types) {
  const ProbedVariable* const self = find_variable(variables, "this");
  return self != nullptr && ExpressionWalk::resolve({.key = name, .path = {{name}}}, *self, types)
                                    .fetch.error()
                                    .code != ENOENT;
}

/// Gives a site its arguments, and the list of what it offers. `variables` has the innermost first.
/// If they are not known, `unknown` says why.
inline void resolve_arguments(Site& site, const ProbeDefinition& definition,
                              const std::vector<ProbedVariable>& variables, Types& types,
                              std::string_view unknown = {}) {
  std::set<std::string> names;
  for (const ProbedVariable& variable : variables) {
    if (!names.insert(variable.name).second) continue;
    const auto usable = std::find_if(variable.pieces.begin(), variable.pieces.end(),
                                     [](const Piece& at) { return at.place.has_value(); });
    site.variables.push_back(
        {variable.name, types.spell(variable.type),
         usable != variable.pieces.end() ? "" : variable.pieces.front().place.error().message});
  }
  for (const ArgumentSpec& spec : definition.arguments) {
    const ProbedVariable* const named = find_variable(variables, spec.variable);
    if (spec.from_register) {
      site.arguments.push_back(ExpressionWalk::from_register(spec));
    } else if (!unknown.empty()) {
      site.arguments.push_back({spec.key, Error{std::string{unknown}, ENOENT}});
    } else if (named != nullptr) {
      site.arguments.push_back(ExpressionWalk::resolve(spec, *named, types));
    } else if (spec.variable != ArgumentSpec::kAllParameters &&
               is_member_of_this(variables, spec.variable, types)) {
      ArgumentSpec member = spec;
      member.path.insert(member.path.begin(), {spec.variable});
      site.arguments.push_back(
          ExpressionWalk::resolve(member, *find_variable(variables, "this"), types));
    } else if (spec.variable != ArgumentSpec::kAllParameters) {
      site.arguments.push_back(
          {spec.key, Error{concat(site.function, " has no variable ", spec.variable,
                                  did_you_mean(spec.variable, names)),
                           ENOENT}});
    } else {
      for (const ProbedVariable& variable : variables) {
        const auto has_its_key = [&](const ArgumentSpec& at) { return at.key == variable.name; };
        if (variable.is_parameter &&
            std::none_of(definition.arguments.begin(), definition.arguments.end(), has_its_key))
          site.arguments.push_back(ExpressionWalk::resolve({variable.name}, variable, types));
      }
    }
  }
}

}  // namespace sideband::detail
