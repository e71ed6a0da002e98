#include "filter/selection.hpp"

#include <array>

#include "sideband/detail/os/bytes.hpp"

namespace sideband::tool {

std::vector<std::string> Selection::patterns(Filter::Field field) const {
  std::vector<std::string> found;
  for (const Filter& filter : filters) {
    if (filter.field == field) found.push_back(filter.pattern);
  }
  return found;
}

std::string flag_text(const Filter& filter) {
  constexpr std::array<std::string_view, 6> kFlags{"--service ", "--pid ",   "--thread ",
                                                   "--label ",   "--scope ", "--function "};
  const std::string_view flag = kFlags[raw(filter.field)];
  if (filter.key.empty()) return concat(flag, filter.pattern);
  return concat(flag, filter.key, filter.pattern == "*" ? "" : concat("=", filter.pattern));
}

std::string flag_text(const Selection& selection) {
  std::string text;
  if (selection.from) text += concat(" --from ", selection.from->typed);
  if (selection.to) text += concat(" --to ", selection.to->typed);
  for (const Filter& filter : selection.filters) text += concat(" ", flag_text(filter));
  if (selection.longer_than)
    text +=
        concat(" --longer-than ", std::to_string(selection.longer_than->count() / 1'000'000), "ms");
  return text.erase(0, 1);
}

}  // namespace sideband::tool
