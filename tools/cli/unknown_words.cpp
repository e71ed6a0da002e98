#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "cli/usage.hpp"
#include "sideband/base/values.hpp"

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
  constexpr std::size_t kLongestCompared = 40;
  const auto word =
      std::find_if(words.begin(), words.end(), [](const std::string& at) { return at != "--"; });
  if (word == words.end()) return "-- was not expected";
  const std::string typed = word->substr(0, std::min(word->find('='), kLongestCompared));
  std::string nearest;
  std::size_t least = std::min<std::size_t>(typed.size() / 2, 3);
  for (const std::string& known : words_known_to(usage, command)) {
    if (const std::size_t distance = edit_distance(typed, known); distance < least) {
      least = distance;
      nearest = known;
    }
  }
  return concat(*word, " was not expected",
                nearest.empty() ? "" : concat(" (did you mean ", nearest, "?)"));
}

}  // namespace sideband::tool
