#include "util/text_width.hpp"

#include <clocale>
#include <cstdint>
#include <cwchar>

namespace sideband::tool {

namespace {

struct MeasuredText {
  std::size_t bytes = 0;
  std::size_t columns = 0;
};

/// An invalid byte or an unknown character counts as one column.
MeasuredText measure_text(std::string_view text, std::size_t max_columns) {
  static auto* const kUtf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  auto* const previous = ::uselocale(kUtf8);
  MeasuredText measured;
  while (!text.empty()) {
    wchar_t letter = 0;
    std::mbstate_t state{};
    std::size_t bytes = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const bool valid = bytes != 0 && bytes <= text.size();
    if (!valid) bytes = 1;
    const int width = valid ? ::wcwidth(letter) : 1;
    const std::size_t columns = width < 0 ? 1 : static_cast<std::size_t>(width);
    if (columns > max_columns - measured.columns) break;
    measured = {measured.bytes + bytes, measured.columns + columns};
    text.remove_prefix(bytes);
  }
  ::uselocale(previous);
  return measured;
}

}  // namespace

std::size_t display_width(std::string_view text) { return measure_text(text, SIZE_MAX).columns; }

std::string_view prefix_of_width(std::string_view text, std::size_t columns) {
  return text.substr(0, measure_text(text, columns).bytes);
}

}  // namespace sideband::tool
