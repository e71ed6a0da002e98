#include <map>
#include <set>

#include "cli/usage.hpp"
#include "sideband/detail/os/version.hpp"

namespace sideband::tool {
namespace {

/// Escapes text so that roff prints it literally, even at the start of a line.
std::string roff(std::string_view text) {
  const std::map<char, std::string_view> escapes{{'-', "\\-"}, {'\\', "\\e"}, {'\'', "\\(aq"}};
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  for (const char letter : text) {
    const auto escape = escapes.find(letter);
    escaped += escape == escapes.end() ? std::string_view{&letter, 1} : escape->second;
  }
  return escaped;
}

std::string manual_term(const ArgumentUsage& argument) {
  std::string flags = concat("\\fB", roff(joined(argument.flags, ", ")), "\\fR");
  if (argument.value.empty()) return flags;
  const std::string value = concat("\\fI", roff(argument.value), "\\fR");
  if (argument.flags.empty()) return concat(value, argument.repeats ? "..." : "");
  return concat(flags, " ", value);
}

std::string manual_entry(const ArgumentUsage& argument) {
  return concat(".TP\n", manual_term(argument), "\n", roff(argument.help),
                argument.required && !argument.flags.empty() ? " (required)" : "", "\n");
}

std::string manual_section(const CommandUsage& command) {
  std::string synopsis = concat("\\fBsideband ", command.name, R"(\fR [\fIOPTIONS\fR])");
  std::string entries;
  std::set<std::string> groups;
  for (const ArgumentUsage& argument : command.arguments) {
    if (argument.flags.empty()) {
      const std::string term = manual_term(argument);
      synopsis += argument.required ? concat(" ", term) : concat(" [", term, "]");
    }
    if (argument.group.empty()) {
      entries += manual_entry(argument);
    } else {
      groups.insert(argument.group);
    }
  }
  for (const std::string& group : groups)
    entries += concat(".PP\nIt also takes the options under \\fB", roff(group), "\\fR.\n");
  return concat(".SS ", command.name, "\n", synopsis, "\n.PP\n", roff(command.help), ".\n",
                command.footer.empty() ? "" : roff(command.footer) + "\n", entries);
}

/// A group of options that commands share is listed once.
std::string manual_groups(const Usage& usage) {
  std::map<std::string, std::string> groups;
  std::set<std::string> listed;
  for (const CommandUsage& command : usage.commands) {
    for (const ArgumentUsage& argument : command.arguments) {
      const std::string entry = manual_entry(argument);
      if (!argument.group.empty() && listed.insert(argument.group + entry).second)
        groups[argument.group] += entry;
    }
  }
  std::string text;
  for (const auto& [group, entries] : groups) text += concat(".SS ", roff(group), "\n", entries);
  return text;
}

}  // namespace

std::string manual_page(const Usage& usage) {
  std::string commands;
  for (const CommandUsage& command : usage.commands) commands += manual_section(command);
  return concat(R"(.TH SIDEBAND 1 "" "sideband )", kVersion, R"(" "User Commands"
.nh
.ad l
.SH NAME
sideband \- profile Linux services and BPF programs
.SH SYNOPSIS
\fBsideband\fR \fICOMMAND\fR [\fIOPTIONS\fR] [\fIARGUMENTS\fR]
.SH DESCRIPTION
)",
                roff(usage.help), R"(
Data goes to standard output, and messages to standard error.
Defaults are shown in brackets.
.SH COMMANDS
)",
                commands, ".SH SHARED OPTIONS\n", manual_groups(usage), R"(.SH EXIT STATUS
0 if done, 1 if failed, 2 for wrong usage.
.SH SEE ALSO
\fBbpftool\fR(8), \fBperf\fR(1)
)");
}

}  // namespace sideband::tool
