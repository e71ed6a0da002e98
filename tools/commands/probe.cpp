#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "commands/commands.hpp"
#include "sideband/config.hpp"
#include "sideband/detail/sources/probe/handler.hpp"
#include "sideband/detail/sources/probe/plan.hpp"
#include "util/output_file.hpp"
#include "util/text_width.hpp"
#include "views/json.hpp"
#include "views/table.hpp"

namespace sideband::tool {
namespace {

bool report_syntax(const ProbeDefinitions& definitions) {
  for (const SyntaxError& error : definitions.errors) {
    if (error.column == 0) {
      print_message(error.message);
      continue;
    }
    print_message(concat("line ", std::to_string(error.line), ", column ",
                         std::to_string(error.column), ": ", error.message));
    print_message(concat("  ", error.text));
    print_message(concat(
        "  ", std::string(display_width(printable(error.text.substr(0, error.column - 1))), ' '),
        "^"));
  }
  return definitions.errors.empty();
}

std::string fetch_text(const SiteArgument& argument) {
  return argument.fetch ? describe(*argument.fetch, argument.notation)
                        : concat("unavailable: ", argument.fetch.error().message);
}

std::string site_text(const Site& site, std::size_t width) {
  std::string text =
      wrap(concat(site.function, site.inlined_in.empty() ? "" : ", inlined in ", site.inlined_in,
                  site.address == 0 ? "" : concat(", at 0x", hex(site.address))),
           "    ", width);
  for (const SiteArgument& argument : site.arguments)
    text += wrap(concat(argument.key, ": ", fetch_text(argument)), "      ", width);
  std::string available;
  std::string missing;
  for (const SiteVariable& variable : site.variables) {
    std::string& list = variable.unavailable_reason.empty() ? available : missing;
    list += concat(list.empty() ? "" : ", ", variable.name, " (",
                   variable.unavailable_reason.empty() ? brief_name(variable.type)
                                                       : variable.unavailable_reason,
                   ")");
  }
  if (!available.empty()) text += wrap(available, "      variables: ", width);
  if (!missing.empty()) text += wrap(missing, "      not here:  ", width);
  return text;
}

std::string plan_text(const ProbePlan& plan, const std::string& handler) {
  const std::size_t width = output_width();
  std::string text =
      wrap(concat(plan.definition.name, ": ", counted(plan.site_count(), "site", "sites"), " in ",
                  plan.image ? plan.path : plan.definition.module, ", ",
                  counted(plan.groups.size(), "program", "programs"),
                  handler.empty() ? "" : ", with the handler ", handler),
           "", width);
  std::size_t number = 0;
  for (const ProbePlan::Group& group : plan.groups) {
    text += concat("  program ", std::to_string(++number), "\n");
    for (const Site& site : group.sites) text += site_text(site, width);
  }
  return text;
}

Json site_json(const Site& site, std::size_t program) {
  Json arguments = Json::array();
  for (const SiteArgument& argument : site.arguments) {
    arguments.push_back({{"name", argument.key}});
    arguments.back()[argument.fetch ? "fetch" : "unavailable"] =
        argument.fetch ? describe(*argument.fetch, argument.notation)
                       : argument.fetch.error().message;
  }
  Json variables = Json::array();
  for (const SiteVariable& variable : site.variables) {
    variables.push_back({{"name", variable.name}, {"type", variable.type}});
    if (!variable.unavailable_reason.empty())
      variables.back()["unavailable"] = variable.unavailable_reason;
  }
  return {{"function", site.function},
          {"inlined_in", site.inlined_in.empty() ? Json{} : Json(site.inlined_in)},
          {"address", concat("0x", hex(site.address))},
          {"program", program},
          {"arguments", arguments},
          {"variables", variables}};
}

Json plan_json(const ProbePlan& plan, const std::string& handler) {
  Json sites = Json::array();
  for (std::size_t index = 0; index < plan.groups.size(); ++index) {
    for (const Site& site : plan.groups[index].sites) sites.push_back(site_json(site, index + 1));
  }
  return {{"name", plan.definition.name},
          {"file", plan.image ? plan.path : plan.definition.module},
          {"handler", handler.empty() ? Json{} : Json(handler)},
          {"programs", plan.groups.size()},
          {"sites", sites}};
}

/// The name of the probe's BPF handler; empty if it has none.
Result<std::string> handler_of(const ChosenProbe& probe, const ProbePlan& plan) {
  std::size_t arguments = 0;
  for (const ProbePlan::Group& group : plan.groups)
    arguments = std::max(arguments, group.fetches.size());
  return probe.object ? probe.object->choose(probe.definition, arguments) : std::string{};
}

}  // namespace

bool check_probe_syntax(const std::string& definitions) {
  return report_syntax(read_definitions(definitions));
}

ExitStatus run_probe(const ProbeOptions& options) {
  const Config config = Config::from_env();
  std::string typed = options.definitions.empty() ? config.probes : "";
  for (const std::string& definition : options.definitions) typed += definition + "\n";
  const ProbeDefinitions definitions = read_definitions(typed);
  ExitStatus status = report_syntax(definitions) ? ExitStatus::done : ExitStatus::wrong_usage;
  if (definitions.valid.empty() && status == ExitStatus::done)
    return fail({"there is no definition; see sideband probe --help"}, ExitStatus::wrong_usage);

  ProbeContext context{options.program, options.symbols.debug_dirs,
                       options.symbols.vmlinux.empty() ? config.vmlinux : options.symbols.vmlinux};
  context.debug_dirs.insert(context.debug_dirs.end(), config.debug_dirs.begin(),
                            config.debug_dirs.end());
  const auto report_problem = [&](std::string_view name, std::string_view cause) {
    print_message(concat("probe ", name, ": ", cause));
    status = std::max(status, ExitStatus::failed);
  };
  std::string text;
  Json json = Json::array();
  for (const ChosenProbe& probe : choose_probes(definitions.valid, report_problem)) {
    const ProbeDefinition& definition = probe.definition;
    const bool lacks_executable =
        definition.exec.empty() && definition.module.empty() && context.program.empty();
    const auto plan = lacks_executable ? Error{"name the service's executable with --exec"}
                                       : plan_probe(definition, context);
    const auto handler = plan ? handler_of(probe, *plan) : plan.error();
    if (!handler) {
      report_problem(definition.name, handler.error().message);
      continue;
    }
    if (!plan->left_out.empty())
      print_message(concat("warning: probe ", definition.name, " leaves out ", plan->left_out));
    text += plan_text(*plan, *handler);
    json.push_back(plan_json(*plan, *handler));
  }
  const auto written = write_standard_output(options.json ? dump(json) : text);
  return written ? status : fail(written.error());
}

}  // namespace sideband::tool
