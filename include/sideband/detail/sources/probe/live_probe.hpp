#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/sources/probe/attachment.hpp"
#include "sideband/detail/sources/probe/handler.hpp"
#include "sideband/detail/sources/probe/prologue.hpp"

namespace sideband::detail {

/// A probe's loaded programs, which can be attached and detached. Use it on one thread, which must
/// live as long as they are attached.
class LiveProbe {
 public:
  /// The plan, the budget and the filter outlive the result. Its groups get numbers from
  /// `first_group` on.
  LiveProbe(const ProbePlan& plan, std::shared_ptr<HandlerObject> object, GroupId first_group,
            const ProbeBudget& budget, const HitOutput& output, const ProcessFilter& filter)
      : plan_{&plan},
        object_{std::move(object)},
        first_group_{first_group},
        budget_{&budget},
        output_{&output},
        filter_{&filter} {}

  /// Loads and attaches, by links where the kernel has them. It fails if that would take more than
  /// `max_held` descriptors, since each takes time to close at exit.
  Result<void> start(std::size_t max_held) {
    const auto at_entries = [](const ProbePlan::Group& group) {
      return std::all_of(group.sites.begin(), group.sites.end(),
                         [](const Site& site) { return site.at_entry; });
    };
    const std::vector<ProbePlan::Group>& groups = plan_->groups;
    if (plan_->image || std::all_of(groups.begin(), groups.end(), at_entries)) {
      if (groups.size() > max_held)
        return too_many_to_detach(counted(groups.size(), "program", "programs"), max_held);
      if (load_all(AttachMethod::link) && (!plan_->image || has_uprobe_links(programs_.front())) &&
          attach())
        return {};
    }
    // Load before checking the number of sites: a program that does not load is the likelier error.
    if (const auto loaded = load_all(AttachMethod::events); !loaded) return loaded.error();
    if (plan_->site_count() > max_held)
      return too_many_to_detach(
          counted(plan_->site_count(), "site that the kernel takes only singly",
                  "sites that the kernel takes only one by one"),
          max_held);
    return attach();
  }

  Result<void> attach() { return attach(programs_, Reach::own_process, held_); }

  /// Whether it is attached, but children's calls do not reach it. A kernel probe sees all tasks.
  [[nodiscard]] bool misses_children() const noexcept {
    return plan_->image && !held_.empty() && held_for_children_.empty();
  }

  /// Every process on the host that maps the file then traps, and the programs keep the children's.
  Result<void> attach_for_children() {
    if (children_programs_.empty()) {
      auto loaded = load(Callers::children);
      if (!loaded) return loaded.error();
      children_programs_ = std::move(*loaded);
    }
    return attach(children_programs_, Reach::host, held_for_children_);
  }

  void detach_from_children() noexcept { held_for_children_.clear(); }

  /// Removes our breakpoints from children that are not probed. A child has copies of them, and
  /// with a link it would trap for ever without running a program. The kernel removes them when
  /// another link to the same places is closed, so this opens and closes one.
  void sweep_children() {
    if (!misses_children() || method_ != AttachMethod::link) return;
    Assembler idle;
    idle.exit_with(0);
    bpf_prog_load_opts options{};
    options.expected_attach_type = static_cast<bpf_attach_type>(kUprobeMulti);
    if (!idle_)
      idle_ =
          load_program(BPF_PROG_TYPE_KPROBE, "sideband_idle", std::move(idle).finish(), options);
    ProbePlan::Group all;
    for (const ProbePlan::Group& group : plan_->groups)
      all.sites.insert(all.sites.end(), group.sites.begin(), group.sites.end());
    std::vector<Descriptor> temporary_link;
    if (idle_)
      static_cast<void>(
          attach_group(*plan_, all, *idle_, method_, Reach::own_process, temporary_link));
  }

  void detach() noexcept {
    held_.clear();
    detach_from_children();
  }
  [[nodiscard]] std::size_t held() const noexcept { return held_.size(); }

 private:
  static Error too_many_to_detach(const std::string& what, std::size_t max_held) {
    return {concat("it has ", what, ", and only ", std::to_string(max_held),
                   " more could be detached within the second that exit may take; narrow it"),
            E2BIG};
  }

  Result<void> attach(const std::vector<Descriptor>& programs, Reach reach,
                      std::vector<Descriptor>& held) {
    for (std::size_t index = 0; index < programs.size(); ++index) {
      if (const auto done =
              attach_group(*plan_, plan_->groups[index], programs[index], method_, reach, held);
          !done) {
        held.clear();
        return done.error();
      }
    }
    return {};
  }

  Result<void> load_all(AttachMethod method) {
    method_ = method;
    auto loaded = load(plan_->image ? Callers::root : Callers::all);
    if (!loaded) return loaded.error();
    programs_ = std::move(*loaded);
    return {};
  }

  Result<std::vector<Descriptor>> load(Callers callers) {
    std::vector<Descriptor> programs;
    for (const ProbePlan::Group& group : plan_->groups) {
      const auto id = static_cast<GroupId>(raw(first_group_) + programs.size());
      std::vector<bpf_insn> code =
          Prologue::write({id, group.fetches, !plan_->image, object_ != nullptr, *budget_, *output_,
                           *filter_, callers});
      bpf_prog_load_opts options{};
      if (method_ == AttachMethod::link)
        options.expected_attach_type =
            static_cast<bpf_attach_type>(plan_->image ? kUprobeMulti : kKprobeMulti);
      auto program = object_ ? load_with_handler(std::move(code), group.fetches.size(), options)
                             : load_program(BPF_PROG_TYPE_KPROBE, program_name(), code, options);
      if (!program) return program.error();
      programs.push_back(std::move(*program));
    }
    return programs;
  }

  [[nodiscard]] std::string program_name() const {
    std::string name = concat("probe_", plan_->definition.name);
    std::replace_if(
        name.begin(), name.end(), [](char letter) { return !is_alphanumeric(letter); }, '_');
    return name;
  }

  /// The handler becomes a static subprogram, so that the verifier knows what it is passed. Its
  /// names and lines move along with its code.
  Result<Descriptor> load_with_handler(std::vector<bpf_insn> code, std::size_t arguments,
                                       bpf_prog_load_opts options) {
    const auto name = object_->choose(plan_->definition, arguments);
    if (!name) return name.error();
    const auto loaded = object_->code_of(*name);
    if (!loaded) return loaded.error();
    HandlerObject::Code handler = **loaded;
    std::optional<Btf> types = object_->copy_types();
    if (!types || handler.functions.empty() || handler.lines.empty())
      return Error{"the kernel did not take the object's BTF", EINVAL};

    const auto prototype =
        static_cast<int>(::btf__type_by_id(types->get(), handler.functions.front().type_id)->type);
    const auto add_function = [&](const std::string& called, int type) {
      return static_cast<std::uint32_t>(
          ::btf__add_func(types->get(), called.c_str(), BTF_FUNC_STATIC, type));
    };
    handler.functions.front().type_id = add_function(*name, prototype);
    const auto shift = static_cast<std::uint32_t>(code.size());
    for (bpf_func_info& function : handler.functions) function.insn_off += shift;
    for (bpf_line_info& line : handler.lines) line.insn_off += shift;
    const int result = ::btf__add_int(types->get(), "int", 4, BTF_INT_SIGNED);
    handler.functions.insert(
        handler.functions.begin(),
        {0, add_function(program_name(), ::btf__add_func_proto(types->get(), result))});
    handler.lines.insert(
        handler.lines.begin(),
        {0, types->add_string("[prologue]"),
         types->add_string("// Fetches the arguments, and records the hit."), 1U << 10U});
    if (const int status = ::btf__load_into_kernel(types->get()); status != 0)
      return system_error("BPF_BTF_LOAD", -status);

    code.insert(code.end(), handler.instructions.begin(), handler.instructions.end());
    options.prog_btf_fd = static_cast<std::uint32_t>(::btf__fd(types->get()));
    options.func_info = handler.functions.data();
    options.func_info_cnt = static_cast<std::uint32_t>(handler.functions.size());
    options.func_info_rec_size = sizeof(bpf_func_info);
    options.line_info = handler.lines.data();
    options.line_info_cnt = static_cast<std::uint32_t>(handler.lines.size());
    options.line_info_rec_size = sizeof(bpf_line_info);
    auto program =
        load_program(BPF_PROG_TYPE_KPROBE, program_name(), code, options, handler.licence.c_str());
    if (program || program.error().message.find("GPL") == std::string::npos) return program;
    return Error{
        R"(the kernel wants a licence like the GPL in the handler's file; add: char LICENSE[] SEC("license") = "GPL";)",
        program.error().code};
  }

  const ProbePlan* plan_;
  std::shared_ptr<HandlerObject> object_;
  GroupId first_group_;
  const ProbeBudget* budget_;
  const HitOutput* output_;
  const ProcessFilter* filter_;
  AttachMethod method_ = AttachMethod::link;
  std::vector<Descriptor> programs_;
  std::vector<Descriptor> held_;
  std::vector<Descriptor> children_programs_;
  std::vector<Descriptor> held_for_children_;
  Result<Descriptor> idle_ = Error{};
};

}  // namespace sideband::detail
