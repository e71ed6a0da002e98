#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "cli/usage.hpp"

namespace sideband::tool {

inline ArgumentUsage describe_argument(const CLI::Option& option,
                                       const std::string& default_group) {
  ArgumentUsage argument;
  for (const std::string& name : option.get_snames()) argument.flags.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) argument.flags.push_back("--" + name);
  argument.help = option.get_description();
  argument.group = option.get_group() == default_group ? "" : option.get_group();
  argument.required = option.get_required();
  argument.repeats = option.get_expected_max() > 1 ||
                     option.get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  if (option.get_items_expected_max() == 0) return argument;

  // CLI11 exposes the choices only in the type's name, such as `TEXT:{a,b}`.
  const std::string type = option.get_type_name();
  std::string_view rest = type;
  const std::string_view name = take_until(rest, '{');
  for (const std::string_view choice : split(take_until(rest, '}'), ','))
    argument.choices.emplace_back(choice);
  argument.value = argument.flags.empty() ? option.get_name(true) : std::string{name};
  if (!argument.choices.empty()) argument.value = joined(argument.choices, "|");
  return argument;
}

inline Usage describe_usage(const CLI::App& app) {
  Usage usage{app.get_description(), {}};
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; })) {
    usage.commands.push_back(
        {command->get_name(), command->get_description(), command->get_footer(), {}});
    for (const CLI::Option* option : command->get_options()) {
      if (option != command->get_help_ptr())
        usage.commands.back().arguments.push_back(
            describe_argument(*option, command->get_help_ptr()->get_group()));
    }
  }
  return usage;
}

}  // namespace sideband::tool
