#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "commands/commands.hpp"
#include "model/kinds.hpp"
#include "sideband/detail/config/values.hpp"
#include "util/numbers.hpp"

// Flags that several commands have. CLI11 is slow to compile, so only main.cpp includes the headers
// that use it.

namespace sideband::tool {

inline void add_paths(CLI::App& command, std::vector<std::string>& paths) {
  command.add_option("PATH", paths, "Recordings, or folders to search for them")
      ->type_name("")
      ->required();
}

inline void add_setting(CLI::App& command, Variables& variables, const char* flags,
                        const char* type, const std::string& variable, const char* help) {
  const auto store = [&variables, variable](const std::string& value) {
    variables[variable] = value;
  };
  command.add_option_function<std::string>(flags, store, help)->type_name(type);
}

inline void add_duration(CLI::App& command, const std::string& flag, Nanos& field, Nanos least,
                         const char* help) {
  const auto store = [&field, flag, least](const std::string& value) {
    const auto time = parse_duration(unquote(value));
    if (!time || *time > std::chrono::hours{1} || *time < least) {
      throw CLI::ValidationError{
          flag, concat(value, " is not a duration from ", format_time(least), " to 1 h")};
    }
    field = *time;
  };
  command.add_option_function<std::string>(flag, store, help)->type_name("TIME");
}

inline void add_rows(CLI::App& command, std::optional<std::size_t>& rows) {
  const auto store = [&rows](const std::string& value) {
    rows = parse_unsigned(value);
    if (!rows) throw CLI::ValidationError{"--top", concat(value, " is not a whole number")};
    if (rows == 0U) rows = SIZE_MAX;
  };
  command.add_option_function<std::string>("-n,--top", store, "Rows in each table; 0 for all")
      ->type_name("N");
}

inline CLI::Option* add_type_option(CLI::App& command,
                                    const std::function<void(const ProfileKind&)>& take,
                                    const std::string& help) {
  std::vector<std::string> names;
  names.reserve(kProfileKinds.size());
  for (const ProfileKind& kind : kProfileKinds) names.emplace_back(kind.name);
  const auto store = [take](const std::string& value) {
    for (const ProfileKind& kind : kProfileKinds) {
      if (kind.name == value) take(kind);
    }
  };
  const auto without_hyphens = [](std::string value) {
    std::replace(value.begin(), value.end(), '-', '_');
    return value;
  };
  return command.add_option_function<std::string>("--type", store, help)
      ->transform(CLI::IsMember(names, CLI::ignore_case, without_hyphens));
}

inline void add_type(CLI::App& command, ProfileKind& type) {
  add_type_option(
      command, [&type](const ProfileKind& kind) { type = kind; },
      concat("Which samples [", type.name, "]"));
}

/// A flag that may be repeated, with one value each time, which is passed to `store`. CLI11's own
/// list options would parse a value such as `[unknown]` as a list.
inline CLI::Option* add_repeatable(CLI::App& command, const std::string& flag, const char* type,
                                   const std::function<void(const std::string&)>& store,
                                   const char* help) {
  const auto callback = [flag, store](const CLI::results_t& values) {
    for (const std::string& value : values) {
      // An unset shell variable must not select everything.
      if (value.empty()) throw CLI::ValidationError{flag, "it is empty"};
      store(value);
    }
    return true;
  };
  return command.add_option(flag, CLI::callback_t{callback}, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

}  // namespace sideband::tool
