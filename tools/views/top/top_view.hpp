#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "views/summary.hpp"
#include "views/table.hpp"

namespace sideband::tool {

enum class TopOrder : std::uint8_t { cpu, runs, name, id };

/// What `top` shows, and where the user is in it. It knows nothing of terminals.
class TopView {
 public:
  struct Page {
    std::vector<std::string> heading;  ///< Its last line has the columns' titles.
    std::vector<std::string> rows;
    std::vector<std::string> warnings;
    std::size_t selected = 0;
  };

  TopView(TopOrder order, std::string filter, bool shows_functions = false)
      : shows_functions_{shows_functions}, order_{order}, filter_{std::move(filter)} {}

  void update(MergedProfile merged);
  [[nodiscard]] Page page(std::size_t width) const;
  /// The rows that pass the filter.
  [[nodiscard]] std::string json() const;

  void move(long rows);
  /// From programs to the selected one's functions, and from there to lines.
  void enter();
  /// Clears the filter, or else goes up a level.
  void leave();
  void next_order();
  [[nodiscard]] std::string& filter() noexcept { return filter_; }

 private:
  struct Row {
    std::string key;  ///< Keeps the selection on its row while the order changes.
    std::string name;
    Nanos cpu{};  ///< Or whichever weight the samples have.
    std::uint64_t runs = 0;
    std::uint64_t number = 0;
    std::vector<std::string> cells;
    const MergedProgram* program = nullptr;
  };

  [[nodiscard]] std::vector<Row> rows() const;
  [[nodiscard]] std::vector<Row> program_rows() const;
  [[nodiscard]] std::vector<Row> function_rows() const;
  [[nodiscard]] std::vector<Row> code_rows() const;
  [[nodiscard]] std::size_t position(const std::vector<Row>& rows) const;
  [[nodiscard]] Table empty_table() const;
  [[nodiscard]] std::string share(Nanos time) const;

  MergedProfile merged_;
  Summary summary_;
  bool shows_functions_;  ///< Of the service, and not BPF programs.
  TopOrder order_;
  std::string filter_;
  std::vector<Row> path_;  ///< The program, then the function, that were entered.
  std::string selected_;
};

}  // namespace sideband::tool
