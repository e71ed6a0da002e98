#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "util/console.hpp"

namespace sideband::tool {

/// Aligned columns of text. Control characters in cells are escaped.
class Table {
 public:
  enum class Fit {
    number,    ///< Right-aligned, and never cut.
    text,      ///< Cut at its end if the table is too wide.
    function,  ///< Likewise, but a long one first loses its parameters and template arguments.
    whole,     ///< Left-aligned, and never cut.
  };

  struct Column {
    std::string title;
    Fit fit;
  };

  explicit Table(std::vector<Column> columns);

  void add(std::vector<std::string> cells);

  [[nodiscard]] std::string render(std::size_t width) const;

 private:
  [[nodiscard]] std::vector<std::size_t> column_widths(std::size_t width) const;

  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

/// The options for a command's tables.
struct TextLayout {
  std::optional<std::size_t> rows;
  std::size_t width = 0;
  bool full_names = false;

  /// `usual`, unless names are to stay whole.
  [[nodiscard]] Table::Fit fit(Table::Fit usual) const noexcept {
    return full_names ? Table::Fit::whole : usual;
  }
};

/// "TITLE (SHOWN of ALL)", or the title alone if all are shown.
std::string table_title(std::string_view title, std::size_t shown, std::size_t all);

/// `text` broken at spaces into lines that start with `indent`.
std::string wrap(std::string_view text, std::string_view indent, std::size_t width);

}  // namespace sideband::tool
