#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/labels/label_log.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/sources/probe/file_sites.hpp"
#include "sideband/detail/sources/probe/kernel_sites.hpp"

namespace sideband::detail {

/// Where definitions are looked up.
struct ProbeContext {
  std::string program = "/proc/thread-self/exe";  ///< For a definition that names no file.
  std::vector<std::string> debug_dirs = {};
  std::string vmlinux = {};
  ShouldStop should_stop = [] { return false; };
};

/// The arguments of a site, in order; empty where one is unavailable.
using FetchList = std::vector<std::optional<Fetch>>;

/// What a definition would attach to.
struct ProbePlan {
  /// Sites that share a program.
  struct Group {
    FetchList fetches;
    std::vector<Site> sites = {};
  };

  ProbeDefinition definition;
  std::string path = {};               ///< Empty for the kernel.
  std::optional<ElfImage> image = {};  ///< Likewise.
  std::vector<Group> groups = {};
  std::string left_out = {};  ///< Which matching sites cannot be probed, and why; empty if none.

  [[nodiscard]] std::size_t site_count() const noexcept {
    std::size_t count = 0;
    for (const Group& group : groups) count += group.sites.size();
    return count;
  }
};

/// A name without a slash may also be that of a library which is loaded, or is the system's.
inline std::string locate_probed_file(const ProbeDefinition& definition,
                                      const ProbeContext& context) {
  if (definition.exec.empty()) return context.program;
  std::string path = definition.path_of(definition.exec);
  if (definition.exec.find('/') != std::string::npos) return path;
  std::vector<std::string> candidates;
  for (const MemoryArea& area : own_memory_areas()) {
    const std::string_view name = base_name(area.path);
    if (name == definition.exec || name.starts_with(concat(definition.exec, "."))) return area.path;
    if (name.starts_with("libc.so"))
      candidates = {path, concat(area.path.substr(0, area.path.rfind('/') + 1), definition.exec)};
  }
  const auto found = std::find_if(candidates.begin(), candidates.end(), [](const std::string& at) {
    return ::access(at.c_str(), F_OK) == 0;
  });
  return found != candidates.end() ? *found : path;
}

inline Result<ElfImage> open_probed_file(const std::string& path) {
  auto file = open_for_reading(path);
  if (!file) return file.error();
  auto image = ElfImage::from_file(std::move(*file));
  if (!image || image->machine() != kOwnMachine)
    return Error{concat(path, " is not an ELF file for this machine"), ENOEXEC};
  return std::move(*image);
}

inline Result<std::vector<Site>> find_vmlinux_sites(const ProbeDefinition& definition,
                                                    const ProbeContext& context) {
  const auto image = open_probed_file(context.vmlinux);
  if (!image) return image.error();
  if (image->build_id() != kernel_build_id())
    return Error{concat(context.vmlinux, " is not of the running kernel's build"), ENOEXEC};
  std::uint64_t slide = 0;
  for_each_kernel_function("", [&](std::string_view name, std::uint64_t address) {
    slide = name == "_stext" ? address : slide;
  });
  if (slide == 0) return Error{"kernel addresses are hidden; grant CAP_SYSLOG", EPERM};
  for (const Section& section : image->sections())
    slide -= section.name == ".text" ? section.address : 0;
  return FileSites{*image, context.vmlinux, context.debug_dirs, slide}.find(definition,
                                                                            context.should_stop);
}

inline Result<std::vector<Site>> find_sites(ProbePlan& plan, const ProbeContext& context) try {
  const ProbeDefinition& definition = plan.definition;
  if (definition.module == "vmlinux" && !context.vmlinux.empty())
    return find_vmlinux_sites(definition, context);
  if (!definition.module.empty()) return find_kernel_sites(definition);
  plan.path = locate_probed_file(definition, context);
  auto image = open_probed_file(plan.path);
  if (!image) return image.error();
  std::vector<std::string> debug_dirs = context.debug_dirs;
  debug_dirs.emplace_back("/usr/lib/debug");
  const std::string shown = plan.path.starts_with("/proc/") ? read_link(plan.path) : plan.path;
  return FileSites{plan.image.emplace(std::move(*image)), shown, debug_dirs}.find(
      definition, context.should_stop);
} catch (const std::bad_alloc&) {
  return Error{"there is not enough memory to read its debug info", ENOMEM};
}

/// Fails if an argument is wrong at every site, or if there are too many. An argument that only
/// some sites lack is merely unavailable there.
inline Result<void> check_arguments(const ProbeDefinition& definition,
                                    const std::vector<Site>& sites) {
  for (const ArgumentSpec& spec : definition.arguments) {
    std::vector<Error> errors;
    for (const Site& site : sites) {
      const auto same = std::find_if(site.arguments.begin(), site.arguments.end(),
                                     [&](const SiteArgument& at) { return at.key == spec.key; });
      if (same != site.arguments.end() && same->fetch.error().code == ENOENT)
        errors.push_back(same->fetch.error());
    }
    if (errors.size() == sites.size()) return errors.front();
  }
  for (const Site& site : sites) {
    const auto strings = std::count_if(
        site.arguments.begin(), site.arguments.end(),
        [](const SiteArgument& at) { return at.fetch && at.fetch->string_bytes != 0; });
    if (site.arguments.size() > kMaxProbeArguments || strings > 4)
      return Error{
          concat(site.function, " would have more than 12 arguments, or more than 4 strings"),
          E2BIG};
  }
  return {};
}

/// Whether it has x86's `lock` among its prefixes, for which the kernel refuses a uprobe.
inline bool is_locked_instruction(const ElfImage& image, std::uint64_t address) {
  const std::string code = image.read_loaded(address, 4);
  const std::size_t first = code.find_first_not_of("\x64\x65\x66\x67\xF2\xF3");
  return image.machine() == EM_X86_64 && first != std::string::npos && code[first] == '\xF0';
}

/// Removes the sites at atomic instructions, since one would make the kernel refuse the whole
/// probe.
inline void leave_out_atomics(ProbePlan& plan, std::vector<Site>& sites) {
  std::vector<std::string> names;
  std::erase_if(sites, [&](const Site& site) {
    const bool refused = plan.image && is_locked_instruction(*plan.image, site.address);
    if (refused) names.push_back(site.function);
    return refused;
  });
  if (names.empty()) return;
  plan.left_out = concat(
      names.front(),
      names.size() == 1 ? ""
                        : concat(" and ", counted(names.size() - 1, "other site", "other sites")),
      ": the kernel cannot probe an atomic instruction; name a later line");
}

inline Result<ProbePlan> plan_probe(const ProbeDefinition& definition,
                                    const ProbeContext& context) {
  ProbePlan plan{definition};
  auto sites = find_sites(plan, context);
  if (!sites) return sites.error();
  if (sites->size() > kMaxSites) return too_many_sites();
  leave_out_atomics(plan, *sites);
  if (sites->empty() && !plan.left_out.empty()) return Error{plan.left_out, ENOTSUP};
  if (const auto checked = check_arguments(definition, *sites); !checked) return checked.error();
  for (Site& site : *sites) {
    FetchList fetches;
    for (SiteArgument& argument : site.arguments) argument.key = unreserved_label_key(argument.key);
    for (const SiteArgument& argument : site.arguments)
      fetches.push_back(argument.fetch ? std::optional{*argument.fetch} : std::nullopt);
    const auto same =
        std::find_if(plan.groups.begin(), plan.groups.end(),
                     [&](const ProbePlan::Group& at) { return at.fetches == fetches; });
    (same != plan.groups.end() ? *same : plan.groups.emplace_back(ProbePlan::Group{fetches}))
        .sites.push_back(std::move(site));
  }
  return plan;
}

}  // namespace sideband::detail
