#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/bpf/btf.hpp"
#include "sideband/detail/sources/probe/expression.hpp"
#include "sideband/detail/sources/probe/function_pattern.hpp"

namespace sideband::detail {

/// The kernel's types and prototypes, or those of a module on top of them.
class KernelTypes final : public Types {
 public:
  /// `module` is empty for the kernel itself.
  explicit KernelTypes(const std::string& module)
      : core_{Btf::from_file("/sys/kernel/btf/vmlinux")} {
    if (core_ && !module.empty())
      module_ = Btf::from_file(concat("/sys/kernel/btf/", module), &*core_);
    const std::optional<Btf>& own = module.empty() ? core_ : module_;
    tables_ = own ? own->get() : nullptr;
    first_own_ = module_ ? ::btf__type_cnt(core_->get()) : 1;
  }

  [[nodiscard]] bool present() const noexcept { return tables_ != nullptr; }

  /// The function's parameters, where the calling convention has them at its entry.
  std::optional<std::vector<ProbedVariable>> parameters(const std::string& function) {
    const btf_type* prototype = nullptr;
    for (std::uint32_t id = first_own_;
         present() && prototype == nullptr && id < ::btf__type_cnt(tables_); ++id) {
      const btf_type* const type = ::btf__type_by_id(tables_, id);
      if (::btf_is_func(type) && name_of(type->name_off) == function)
        prototype = ::btf__type_by_id(tables_, type->type);
    }
    if (prototype == nullptr) return std::nullopt;

    std::vector<ProbedVariable> variables;
    // A large result or parameter moves those after it.
    bool in_order = describe(static_cast<TypeId>(prototype->type)).size <= 16;
    for (const btf_param& parameter : std::span{::btf_params(prototype), ::btf_vlen(prototype)}) {
      if (parameter.type == 0) break;  // `...`
      const auto type = static_cast<TypeId>(parameter.type);
      in_order =
          in_order && describe(type).size - 1 < 8 && variables.size() < kArgumentRegisters.size();
      variables.push_back(
          {name_of(parameter.name_off),
           true,
           type,
           {{in_order ? Result<Place>{Place{
                            static_cast<RegisterNumber>(kArgumentRegisters[variables.size()])}}
                      : Error{"BTF does not say where it is; set SIDEBAND_VMLINUX"}}}});
    }
    return variables;
  }

  Type describe(TypeId id) override {
    const btf_type* const found = resolved(id);
    if (found == nullptr) return {.name = "void"};
    Type type{.name = name_of(found->name_off),
              .size = static_cast<std::uint64_t>(
                  std::max<std::int64_t>(::btf__resolve_size(tables_, raw(id)), 0))};
    if (::btf_is_ptr(found))
      return {Type::Kind::pointer, {}, 8, false, static_cast<TypeId>(found->type)};
    if (::btf_is_array(found))
      return {
          Type::Kind::array, {}, type.size, false, static_cast<TypeId>(::btf_array(found)->type)};
    if (::btf_is_composite(found) || ::btf_is_fwd(found)) type.kind = Type::Kind::record;
    if (::btf_is_int(found) || ::btf_is_any_enum(found)) {
      type.kind = Type::Kind::integer;
      type.is_signed = ::btf_is_int(found) ? (::btf_int_encoding(found) & BTF_INT_SIGNED) != 0
                                           : ::btf_kflag(found);
    }
    return type;
  }

  std::vector<Member> members(TypeId id) override {
    std::vector<Member> found;
    const btf_type* const type = resolved(id);
    for (std::uint32_t at = 0; type != nullptr && ::btf_is_composite(type) && at < ::btf_vlen(type);
         ++at) {
      const btf_member& member = ::btf_members(type)[at];
      found.push_back({name_of(member.name_off), static_cast<TypeId>(member.type),
                       ::btf_member_bit_offset(type, at), ::btf_member_bitfield_size(type, at)});
    }
    return found;
  }

 private:
  [[nodiscard]] const char* name_of(std::uint32_t offset) const noexcept {
    return ::btf__name_by_offset(tables_, offset);
  }

  [[nodiscard]] const btf_type* resolved(TypeId id) const noexcept {
    const btf_type* type = ::btf__type_by_id(tables_, raw(id));
    while (type != nullptr && (::btf_is_mod(type) || ::btf_is_typedef(type)))
      type = ::btf__type_by_id(tables_, type->type);
    return type == nullptr || ::btf_is_void(type) ? nullptr : type;
  }

  std::optional<Btf> core_;
  std::optional<Btf> module_;
  const btf* tables_ = nullptr;
  std::uint32_t first_own_ = 1;
};

/// Calls `visit(name, address)` for each function of a module, or with an empty one of the kernel.
template <class Visit>
void for_each_kernel_function(const std::string& module, Visit visit) {
  const auto kallsyms = open_for_reading("/proc/kallsyms");
  if (!kallsyms) return;
  const std::string owner = module.empty() ? "" : concat("[", module, "]");
  for_each_line(*kallsyms, [&](std::string_view line) {
    const std::uint64_t address = parse_unsigned(take_until(line, ' '), 16).value_or(0);
    const bool code = take_until(line, ' ').find_first_of("tTW") != std::string_view::npos;
    const std::string_view name = take_until(line, '\t');
    if (code && line == owner && !name.starts_with("__pfx_") && !is_split_part(name))
      visit(name, address);
  });
}

/// The entries of functions, by kallsyms, with their parameters by BTF.
inline Result<std::vector<Site>> find_kernel_sites(const ProbeDefinition& definition) {
  if (definition.function.empty())
    return Error{"a line of the kernel needs module=vmlinux, and SIDEBAND_VMLINUX with DWARF",
                 ENODATA};
  std::string module = definition.module == "vmlinux" ? "" : definition.module;
  std::replace(module.begin(), module.end(), '-', '_');
  const std::string where = module.empty() ? "the kernel" : concat("the module ", module);
  const FunctionPattern pattern{definition.function};
  std::multimap<std::string, std::uint64_t> matched;
  for_each_kernel_function(module, [&](std::string_view name, std::uint64_t address) {
    if (pattern.matches(std::string{name.substr(0, name.find('.'))}))
      matched.emplace(name, address);
  });
  if (matched.size() > kMaxSites) return too_many_sites();
  if (matched.empty()) {
    std::set<std::string> known;
    for_each_kernel_function(
        module, [&](std::string_view name, std::uint64_t /*address*/) { known.emplace(name); });
    return known.empty()
               ? Error{concat(where, " is not loaded, or /proc/kallsyms cannot be read"), ENOENT}
               : pattern.not_found(where, known);
  }

  KernelTypes types{module};
  std::vector<Site> sites;
  for (const auto& [name, address] : matched) {
    const auto parameters = matched.count(name) == 1 ? types.parameters(name) : std::nullopt;
    const std::string unknown = types.present() ? concat("BTF does not describe ", name,
                                                         ", or several functions have its name")
                                                : concat(where, " has no BTF");
    resolve_arguments(sites.emplace_back(Site{name, address}), definition,
                      parameters.value_or(std::vector<ProbedVariable>{}), types,
                      parameters ? "" : unknown);
  }
  return sites;
}

}  // namespace sideband::detail
