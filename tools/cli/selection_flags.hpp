#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "filter/selection.hpp"

namespace sideband::tool {

inline TimeArgument time_argument(const std::string& flag, const std::string& value) {
  const auto argument = parse_time_argument(value);
  if (argument) return *argument;
  throw CLI::ValidationError{
      flag, concat(value, " is not a time such as 2025-01-31T14:05:00Z, 1738332300, 10s or -5m")};
}

/// `FROM..TO`, of which either may be left out.
inline void add_time_range(CLI::App& command, const std::string& flag,
                           std::optional<Selection>& times, const char* help) {
  const auto store = [&times, flag](const std::string& value) {
    const std::size_t dots = value.find("..");
    if (dots == std::string::npos)
      throw CLI::ValidationError{flag, concat(value, " is not a range such as 10s..20s or -5m..")};
    times.emplace();
    if (dots != 0) times->from = time_argument(flag, value.substr(0, dots));
    if (dots + 2 != value.size()) times->to = time_argument(flag, value.substr(dots + 2));
  };
  command.add_option_function<std::string>(flag, store, help)->type_name("FROM..TO");
}

inline Filter filter_argument(Filter::Field field, const std::string& value) {
  if (field == Filter::Field::pid) {
    const auto pid = parse_unsigned(trim(value));
    if (!pid) throw CLI::ValidationError{"--pid", concat(value, " is not a whole number")};
    return {field, std::to_string(*pid)};
  }
  if (field != Filter::Field::label) return {field, value};
  const std::size_t sign = value.find('=');
  if (sign == 0) throw CLI::ValidationError{"--label", concat(value, " has no key")};
  return {field, sign == std::string::npos ? "*" : value.substr(sign + 1), value.substr(0, sign)};
}

inline std::vector<CLI::Option*> add_debug_files(CLI::App& command, SymbolOptions& symbols) {
  const auto add_folder = [&symbols](const std::string& folder) {
    symbols.debug_dirs.push_back(folder);
  };
  return {
      add_repeatable(command, "--debug-dir", "DIR", add_folder, "Where to look for debug files")
          ->check(CLI::ExistingDirectory.description("")),
      command.add_option("--vmlinux", symbols.vmlinux, "The kernel's image, with symbols or DWARF")
          ->type_name("FILE")
          ->check(CLI::ExistingFile.description(""))};
}

/// Adds the flags of every command that reads recordings. If the command's PATH is optional, pass
/// it as `path`: the filters then require it.
inline void add_selection(CLI::App& command, Selection& selection, CLI::Option* path = nullptr) {
  using Field = Filter::Field;
  const auto time = [&](const std::string& flag, std::optional<TimeArgument>& argument,
                        const char* help) {
    const auto store = [&argument, flag](const std::string& value) {
      argument = time_argument(flag, value);
    };
    return command.add_option_function<std::string>(flag, store, help)->type_name("TIME");
  };
  const auto filter = [&](const char* flag, const char* type, Field field, const char* help) {
    const auto store = [&selection, field](const std::string& value) {
      selection.filters.push_back(filter_argument(field, value));
    };
    return add_repeatable(command, flag, type, store, help);
  };
  const auto store_length = [&selection](const std::string& value) {
    const auto length = parse_duration(unquote(value));
    if (!length || *length > std::chrono::hours{24})
      throw CLI::ValidationError{"--longer-than",
                                 concat(value, " is not a duration of up to 24 h, such as 20ms")};
    selection.longer_than = *length;
  };
  const std::vector<CLI::Option*> options{
      time("--from", selection.from,
           "A date and time, Unix seconds, 10s after the start or -5m before the end"),
      time("--to", selection.to, "Likewise"),
      command
          .add_option_function<std::string>("--longer-than", store_length,
                                            "Only waits or requests that took longer")
          ->type_name("TIME"),
      filter("--service", "NAME", Field::service, "Only this service; may be a glob"),
      filter("--pid", "PID", Field::pid, "Only this process"),
      filter("--thread", "NAME", Field::thread, "Only threads with this name, glob or id"),
      filter("--label", "KEY=VALUE", Field::label,
             "Only samples with this label; VALUE may be a glob, or left out"),
      filter("--scope", "TEXT", Field::scope, "Only the service's samples, or other processes'")
          ->transform(CLI::IsMember({"self", "host"}, CLI::ignore_case)),
      filter("--function", "PATTERN", Field::function,
             "Only stacks with a function whose name contains this, or matches this glob")};
  for (CLI::Option* option : options) {
    option->group("Selecting");
    if (path != nullptr) option->needs(path);
  }
  std::vector<CLI::Option*> naming = add_debug_files(command, selection.symbols);
  naming.push_back(command.add_flag("--lines", selection.symbols.lines,
                                    "Add lines and inlined frames wherever debug info is found"));
  for (CLI::Option* option : naming) option->group("Symbols");
}

}  // namespace sideband::tool
