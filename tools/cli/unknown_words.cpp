#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "cli/usage.hpp"
#include "sideband/detail/config/suggest.hpp"

namespace sideband::tool {
namespace {

std::vector<std::string> words_known_to(const Usage& usage, std::string_view name) {
  std::vector<std::string> known;
  for (const CommandUsage& command : usage.commands) {
    if (name.empty()) known.push_back(command.name);
    if (command.name != name) continue;
    for (const ArgumentUsage& argument : command.arguments)
      known.insert(known.end(), argument.flags.begin(), argument.flags.end());
  }
  return known;
}

}  // namespace

std::string explain_unknown(const Usage& usage, std::string_view command,
                            const std::vector<std::string>& words) {
  const auto word =
      std::find_if(words.begin(), words.end(), [](const std::string& at) { return at != "--"; });
  if (word == words.end()) return "-- was not expected";
  return concat(*word, " was not expected",
                did_you_mean(word->substr(0, word->find('=')), words_known_to(usage, command)));
}

}  // namespace sideband::tool
