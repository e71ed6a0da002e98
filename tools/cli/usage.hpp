#pragma once

#include <string>
#include <vector>

#include "util/console.hpp"

// A description of the command line, and the completions, manual and messages that are made from
// it.

namespace sideband::tool {

struct ArgumentUsage {
  std::vector<std::string> flags;  ///< With their dashes; none for a positional argument.
  std::string value;               ///< Its name; empty for a flag that takes none.
  std::vector<std::string> choices;
  std::string help;
  std::string group;  ///< Empty for a command's own arguments.
  bool required = false;
  bool repeats = false;
};

struct CommandUsage {
  std::string name;
  std::string help;
  std::string footer;
  std::vector<ArgumentUsage> arguments;
};

struct Usage {
  std::string help;
  std::vector<CommandUsage> commands;
};

std::string bash_completion(const Usage& usage);
std::string zsh_completion(const Usage& usage);

/// The message for words that `command` does not know. `command` is empty if none was given yet.
std::string explain_unknown(const Usage& usage, std::string_view command,
                            const std::vector<std::string>& words);

/// In roff, for section 1.
std::string manual_page(const Usage& usage);

inline std::string joined(const std::vector<std::string>& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text += concat(text.empty() ? "" : separator, word);
  return text;
}

}  // namespace sideband::tool
