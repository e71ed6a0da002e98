#pragma once

#include <memory>

#include "views/top/top_view.hpp"

struct screen;

namespace sideband::tool {

/// Shows a `TopView` on the whole terminal, and puts the terminal back afterwards.
class Terminal {
 public:
  static Result<std::unique_ptr<Terminal>> open();

  explicit Terminal(screen* opened) noexcept : screen_{opened} {}
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  void draw(const TopView& view) const;

  /// Waits up to 100 ms for a key or a resize, and handles it. False if the user quits.
  bool interact(TopView& view);

 private:
  void edit_filter(int key, std::string& filter);

  screen* screen_;
  bool typing_ = false;
};

}  // namespace sideband::tool
