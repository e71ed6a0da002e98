#include "views/table.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "sideband/detail/elf/demangle.hpp"
#include "util/text_width.hpp"

namespace sideband::tool {
namespace {

constexpr std::size_t kGap = 2;
constexpr std::size_t kMinColumnWidth = 12;
constexpr std::size_t kMaxSignatureLength = 48;

std::string fit(std::string text, Table::Fit how, std::size_t width) {
  if (how == Table::Fit::function && display_width(text) > std::min(width, kMaxSignatureLength)) {
    text = brief_name(text);
  }
  if (display_width(text) > width) text = concat(prefix_of_width(text, width - 3), "...");
  const std::string padding(width - display_width(text), ' ');
  return how == Table::Fit::number ? padding + text : text + padding;
}

}  // namespace

Table::Table(std::vector<Column> columns) : columns_{std::move(columns)}, rows_(1) {
  for (const Column& column : columns_) rows_.front().push_back(column.title);
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

std::vector<std::size_t> Table::column_widths(std::size_t width) const {
  std::vector<std::size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      widths[at] = std::max(widths[at], display_width(row[at]));
    }
  }
  for (std::size_t used = std::accumulate(widths.begin(), widths.end(), kGap * widths.size());
       used > width; --used) {
    std::size_t* widest = nullptr;
    for (std::size_t at = 0; at < widths.size(); ++at) {
      const Fit how = columns_[at].fit;
      const bool can_shrink =
          how != Fit::number && how != Fit::whole && widths[at] > kMinColumnWidth;
      if (can_shrink && (widest == nullptr || widths[at] > *widest)) widest = &widths[at];
    }
    if (widest == nullptr) break;
    --*widest;
  }
  return widths;
}

std::string Table::render(std::size_t width) const {
  const std::vector<std::size_t> widths = column_widths(width);
  // Shortened names may need less than their column's width, so the widths are measured again.
  Table fitted = *this;
  for (auto& row : fitted.rows_) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      row[at] = std::string{trim(fit(row[at], columns_[at].fit, widths[at]))};
    }
  }
  const std::vector<std::size_t> tight = fitted.column_widths(SIZE_MAX);

  std::string text;
  for (const auto& row : fitted.rows_) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      const Fit padding = columns_[at].fit == Fit::number ? Fit::number : Fit::text;
      text.append(kGap, ' ').append(fit(row[at], padding, tight[at]));
    }
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string table_title(std::string_view title, std::size_t shown, std::size_t all) {
  if (shown >= all) return std::string{title};
  return concat(title, " (", std::to_string(shown), " of ", std::to_string(all), ")");
}

std::string wrap(std::string_view text, std::string_view indent, std::size_t width) {
  const std::string shown = printable(text);
  std::string wrapped;
  std::string line{indent};
  bool has_word = false;
  for (const std::string_view word : split(shown, ' ')) {
    if (has_word && display_width(line) + 1 + display_width(word) > width) {
      wrapped += concat(line, "\n");
      line.assign(display_width(indent), ' ');
      has_word = false;
    }
    line += concat(std::exchange(has_word, true) ? " " : "", word);
  }
  return concat(wrapped, line, "\n");
}

}  // namespace sideband::tool
