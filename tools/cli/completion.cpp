#include "cli/usage.hpp"
#include "sideband/detail/config/values.hpp"

namespace sideband::tool {
namespace {

/// How a shell spells each way to complete a value.
struct CompletionSyntax {
  std::string_view words_before;
  std::string_view words_after;
  std::string_view files;
  std::string_view folders;
  std::string_view commands;
};

constexpr CompletionSyntax kBashSyntax{"-W '", "'", "-f", "-d", "-c"};
constexpr CompletionSyntax kZshSyntax{"(", ")", "_files", "_files -/", "_normal"};

std::string completion_for(const ArgumentUsage& argument, const CompletionSyntax& syntax) {
  std::vector<std::string> words = argument.choices;
  // Leave out placeholders, such as `label:KEY`.
  std::erase_if(words, [](const std::string& word) { return word != lowercase(word); });
  if (!words.empty()) return concat(syntax.words_before, joined(words, " "), syntax.words_after);
  if (is_one_of(argument.value, "FILE PATH BEFORE AFTER")) return std::string{syntax.files};
  if (argument.value == "DIR") return std::string{syntax.folders};
  return std::string{argument.value == "COMMAND" ? syntax.commands : ""};
}

std::string bash_case(const CommandUsage& command) {
  std::string flags = "--help";
  std::string values;
  std::string positional;
  for (const ArgumentUsage& argument : command.arguments) {
    const std::string offer = completion_for(argument, kBashSyntax);
    if (argument.flags.empty()) {
      positional = offer;
      continue;
    }
    flags += concat(" ", joined(argument.flags, " "));
    if (!argument.value.empty())
      values += concat("        ", joined(argument.flags, "|"), ") offer=(", offer, ") ;;\n");
  }
  return concat("    ", command.name, ")\n      case $previous in\n", values,
                "        *) if [[ $word == -* ]]; then offer=(-W '", flags, "'); else offer=(",
                positional, "); fi ;;\n      esac ;;\n");
}

/// For a description within single quotes.
std::string zsh_quoted(std::string_view text) {
  std::string quoted;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == ':') quoted += '\\';
    quoted += letter == '\'' ? std::string{"'\\''"} : std::string(1, letter);
  }
  return quoted;
}

std::string zsh_specs(const ArgumentUsage& argument) {
  const std::string value = argument.value.empty() ? ""
                                                   : concat(":", zsh_quoted(argument.value), ":",
                                                            completion_for(argument, kZshSyntax));
  const std::string_view repeats = argument.repeats ? "*" : "";
  if (argument.flags.empty())
    return concat(" \\\n      '", repeats, argument.value == "COMMAND" ? ":" : "", value, "'");
  std::string specs;
  for (const std::string& flag : argument.flags) {
    specs += concat(" \\\n      '", repeats, flag, "[", zsh_quoted(argument.help), "]", value, "'");
  }
  return specs;
}

}  // namespace

std::string bash_completion(const Usage& usage) {
  std::string names = "--help --version";
  std::string cases;
  for (const CommandUsage& command : usage.commands) {
    names += concat(" ", command.name);
    cases += bash_case(command);
  }
  return concat(R"sh(# bash completion for sideband
_sideband() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} offer=()
  # Bash splits --flag=value at the sign.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $word != = ]] || word=
  case ${COMP_WORDS[1]} in
)sh",
                cases, "  esac\n  ((COMP_CWORD > 1)) || offer=(-W '", names, R"sh(')
  COMPREPLY=()
  ((${#offer[@]})) || return 0
  [[ ${offer[0]} != -[fd] ]] || compopt -o filenames 2>/dev/null
  mapfile -t COMPREPLY < <(compgen "${offer[@]}" -- "$word")
}
complete -F _sideband sideband
)sh");
}

std::string zsh_completion(const Usage& usage) {
  std::string names;
  std::string cases;
  for (const CommandUsage& command : usage.commands) {
    names += concat("\n    '", command.name, ":", zsh_quoted(command.help), "'");
    cases += concat("    ", command.name, ") _arguments -S '--help[Print help]'");
    for (const ArgumentUsage& argument : command.arguments) cases += zsh_specs(argument);
    cases += " ;;\n";
  }
  return concat("#compdef sideband\n_sideband() {\n  local -a names=(", names, R"sh()
  if ((CURRENT == 2)); then
    _describe command names
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
)sh",
                cases, R"sh(  esac
}
if [[ $funcstack[1] == _sideband ]]; then _sideband "$@"; else compdef _sideband sideband; fi
)sh");
}

}  // namespace sideband::tool
