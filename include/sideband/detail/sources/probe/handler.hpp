#pragma once

#include <bpf/libbpf.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/assembler.hpp"
#include "sideband/detail/bpf/btf.hpp"
#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/sources/probe/parser.hpp"

namespace sideband::detail {

/// The name of a handler's section. A slash and a definition may follow it.
inline constexpr std::string_view kHandlerSection = "sideband";

/// A user's BPF object. libbpf creates its maps and relocates its programs. We keep each program's
/// code, to load it later behind a prologue, and give libbpf an empty placeholder to load.
class HandlerObject {
 public:
  /// A handler is called as `(context, failed, a, b, c)`.
  static constexpr std::size_t kMaxArguments = 3;

  struct Code {
    std::vector<bpf_insn> instructions;
    std::vector<bpf_func_info> functions;
    std::vector<bpf_line_info> lines;
    std::string licence;
  };

  static Result<std::shared_ptr<HandlerObject>> open(const std::string& path) {
    // libbpf has one table of section handlers for the whole process, so use a name that the
    // application will not.
    static const int kRegistered = [] {
      libbpf_prog_handler_opts options{};
      options.sz = sizeof options;
      options.prog_prepare_load_fn = &keep_code;
      return ::libbpf_register_prog_handler("sideband+", BPF_PROG_TYPE_KPROBE, {}, &options);
    }();
    auto bytes = read_small_file(path, std::size_t{16} << 20U);
    if (!bytes) return bytes.error();
    auto object = std::make_shared<HandlerObject>();
    object->path_ = path;
    object->bytes_ = std::move(*bytes);
    bpf_object_open_opts options{};
    options.sz = sizeof options;
    options.object_name = "sideband";
    if (kRegistered >= 0)
      object->object_.reset(
          ::bpf_object__open_mem(object->bytes_.data(), object->bytes_.size(), &options));
    if (!object->object_)
      return Error{
          concat(path, " is not a BPF object; compile it with clang -target bpf -O2 -g -c"),
          ENOEXEC};
    if (object->handlers().empty())
      return Error{
          concat(path, R"( has no program in a section "sideband" or "sideband/DEFINITION")"),
          ENOENT};
    return object;
  }

  /// For each handler's function name, the definition in its section's name.
  [[nodiscard]] std::map<std::string, std::string> handlers() const {
    std::map<std::string, std::string> found;
    for_each_program([&](bpf_program* program) {
      std::string_view section = ::bpf_program__section_name(program);
      if (take_until(section, '/') == kHandlerSection)
        found[::bpf_program__name(program)] = section;
    });
    return found;
  }

  /// The name of the definition's handler, if it can take so many arguments.
  [[nodiscard]] Result<std::string> choose(const ProbeDefinition& definition,
                                           std::size_t arguments) const {
    const std::map<std::string, std::string> all = handlers();
    std::string name = definition.handler;
    if (name.empty()) name = all.size() == 1 ? all.begin()->first : definition.name;
    if (!all.contains(name)) {
      std::set<std::string> known;
      for (const auto& [function, section] : all) known.insert(function);
      return Error{concat(path_, " has no handler ", name,
                          ", so choose one with handler=", did_you_mean(name, known)),
                   ENOENT};
    }
    const btf* const types = ::bpf_object__btf(object_.get());
    const int function =
        types != nullptr ? ::btf__find_by_name_kind(types, name.c_str(), BTF_KIND_FUNC) : -1;
    if (function < 0) return Error{concat(path_, " has no BTF; compile it with -g"), ENODATA};
    const std::size_t declared = ::btf_vlen(::btf__type_by_id(
        types, ::btf__type_by_id(types, static_cast<std::uint32_t>(function))->type));
    const std::size_t takes = std::min(std::max<std::size_t>(declared, 2) - 2, kMaxArguments);
    if (arguments <= takes) return name;
    return Error{concat("it has ", counted(arguments, "argument", "arguments"),
                        ", and the handler ", name, " takes ", std::to_string(takes),
                        " after its context and error; none can take more than 3"),
                 E2BIG};
  }

  /// The relocated code of a handler. The first call creates the object's maps.
  Result<const Code*> code_of(const std::string& name) {
    if (!loaded_) {
      const auto all = handlers();
      for_each_program([&](bpf_program* program) {
        ::bpf_program__set_autoload(program, all.contains(::bpf_program__name(program)));
      });
      loading() = this;
      const int status = ::bpf_object__load(object_.get());
      loading() = nullptr;
      for_each_program(&::bpf_program__unload);
      loaded_ = status == 0 ? Result<void>{}
                            : system_error(concat("libbpf cannot load ", path_), -status);
    }
    if (!*loaded_) return loaded_->error();
    if (!code_.contains(name))
      return Error{"another copy of Sideband in this process has taken handlers' sections", EBUSY};
    return &code_[name];
  }

  [[nodiscard]] std::optional<Btf> copy_types() const {
    return Btf::copy_of(::bpf_object__btf(object_.get()));
  }

 private:
  struct Close {
    void operator()(bpf_object* object) const noexcept { ::bpf_object__close(object); }
  };

  template <class Visit>
  void for_each_program(Visit visit) const {
    for (bpf_program* program = nullptr;
         (program = ::bpf_object__next_program(object_.get(), program)) != nullptr;)
      visit(program);
  }

  static HandlerObject*& loading() noexcept {
    static constinit thread_local HandlerObject* object = nullptr;
    return object;
  }

  template <class Record>
  static std::vector<Record> copy_records(const void* first, std::size_t count, std::size_t size) {
    std::vector<Record> records;
    const Bytes bytes{static_cast<const char*>(first), count * size};
    for (std::size_t at = 0; size >= sizeof(Record) && at < bytes.size(); at += size)
      records.push_back(load<Record>(bytes, at));
    return records;
  }

  static int keep_code(bpf_program* program, bpf_prog_load_opts* options, long /*cookie*/) noexcept
      try {
    if (loading() == nullptr) return 0;
    const std::span instructions{::bpf_program__insns(program), ::bpf_program__insn_cnt(program)};
    loading()->code_[::bpf_program__name(program)] = {
        {instructions.begin(), instructions.end()},
        copy_records<bpf_func_info>(options->func_info, options->func_info_cnt,
                                    options->func_info_rec_size),
        copy_records<bpf_line_info>(options->line_info, options->line_info_cnt,
                                    options->line_info_rec_size),
        loading()->licence()};
    options->func_info = options->line_info = nullptr;
    options->func_info_cnt = options->line_info_cnt = 0;
    Assembler placeholder;
    placeholder.exit_with(0);
    std::vector<bpf_insn> code = std::move(placeholder).finish();
    return ::bpf_program__set_insns(program, code.data(), code.size());
  } catch (const std::exception&) {
    return -ENOMEM;
  }

  /// Read from the ELF section, since libbpf has no call for it.
  [[nodiscard]] std::string licence() const {
    const auto image = ElfImage::from_bytes(bytes_);
    for (const Section& section : image ? image->sections() : std::vector<Section>{}) {
      if (section.name == "license")
        return std::string{until_nul(image->read(section.offset, section.size))};
    }
    return {};
  }

  std::string path_;
  std::string bytes_;
  std::unique_ptr<bpf_object, Close> object_;
  std::optional<Result<void>> loaded_;
  std::map<std::string, Code> code_;
};

/// A definition that is to be attached, and its object if it has one.
struct ChosenProbe {
  ProbeDefinition definition;
  std::shared_ptr<HandlerObject> object;
};

inline constexpr std::size_t kMaxProbes = 16;

/// The definitions in an object's sections, with the options of `options`.
template <class ReportError, class Take>
void for_each_defined_in(const HandlerObject& object, const ProbeDefinition& options,
                         ReportError& report_error, Take take) {
  std::map<std::string, std::string> defined = object.handlers();
  std::erase_if(defined, [](const auto& handler) { return handler.second.empty(); });
  if (defined.empty())
    report_error(options.object, "no section's name has a definition; put one after the option");
  for (const auto& [function, text] : defined) {
    ProbeDefinition base = options;
    base.text = text;
    base.handler = function;
    SyntaxError error{{}, 0, 0, "its section's name has no definition"};
    const auto parsed = DefinitionParser::parse(std::move(base), error);
    parsed && !parsed->name.empty() ? take(*parsed) : report_error(function, error.describe());
  }
}

/// Opens the definitions' objects, adds the definitions in their sections, and resolves duplicate
/// names. It calls `report_error(name, cause)` for each probe that it leaves out.
template <class ReportError>
std::vector<ChosenProbe> choose_probes(const std::vector<ProbeDefinition>& definitions,
                                       ReportError report_error) {
  std::vector<ChosenProbe> chosen;
  const auto add = [&](ChosenProbe probe) {
    const auto same = std::find_if(chosen.begin(), chosen.end(), [&](const ChosenProbe& at) {
      return at.definition.name == probe.definition.name;
    });
    if (same != chosen.end() && !probe.definition.force)
      return report_error(probe.definition.name,
                          "an earlier probe has its name; force=yes; replaces that");
    if (same == chosen.end() && chosen.size() == kMaxProbes)
      return report_error(probe.definition.name, "there may be at most 16 probes");
    (same != chosen.end() ? *same : chosen.emplace_back()) = std::move(probe);
  };
  std::map<std::string, Result<std::shared_ptr<HandlerObject>>> objects{
      {"", std::shared_ptr<HandlerObject>{}}};
  for (const ProbeDefinition& definition : definitions) {
    const std::string path = definition.object.empty() ? "" : definition.path_of(definition.object);
    if (!objects.contains(path)) objects.emplace(path, HandlerObject::open(path));
    const auto& object = objects.at(path);
    if (!object) {
      report_error(definition.name.empty() ? definition.object : definition.name,
                   object.error().message);
    } else if (!definition.name.empty()) {
      add({definition, *object});
    } else {
      for_each_defined_in(**object, definition, report_error, [&](const ProbeDefinition& found) {
        add({found, *object});
      });
    }
  }
  return chosen;
}

}  // namespace sideband::detail
