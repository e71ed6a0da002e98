#pragma once

#include <cmath>
#include <protozero/varint.hpp>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>

#include "sideband/detail/os/text.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Numbers for a page, as varints in base64. A browser reads millions of these much faster than
/// JSON.
class Column {
 public:
  void add(std::uint64_t value) { protozero::write_varint(std::back_inserter(bytes_), value); }
  void add_rounded(double value) {
    add(static_cast<std::uint64_t>(std::llround(std::clamp(value, 0.0, 0x1p62))));
  }

  [[nodiscard]] std::string text() const { return base64(bytes_); }

 private:
  std::string bytes_;
};

}  // namespace sideband::tool
