#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "console.hpp"

namespace sideband::tool {

/// Aligned columns of text that a terminal only displays.
class Table {
 public:
  enum class Fit {
    number,    ///< Right-aligned, and never cut.
    text,      ///< Cut at its end if the table is too wide.
    function,  ///< Likewise, but a long one first loses its parameters and template arguments.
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

/// `text` broken at spaces into lines that start with `indent`.
std::string wrap(std::string_view text, std::string_view indent, std::size_t width);

}  // namespace sideband::tool
