#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/jit/code_file.hpp"

namespace sideband::detail {

/// `/tmp/perf-PID.map`. Each line has a function's start and size in hex, and then its name.
class PerfMap final : public CodeFile {
 public:
  using CodeFile::CodeFile;

  [[nodiscard]] std::string name(const CodeEntry& entry) const override {
    const std::string text = read(entry.record, kMaxNameLength);
    std::string_view line = std::string_view{text}.substr(0, text.find('\n'));
    return take_number(line) == entry.start && take_number(line) ? std::string{trim(line)} : "";
  }

 private:
  static std::optional<std::uint64_t> take_number(std::string_view& line) noexcept {
    line = trim(line);
    std::string_view word = line.substr(0, line.find_first_of(" \t"));
    line.remove_prefix(word.size());
    if (word.starts_with("0x") || word.starts_with("0X")) word.remove_prefix(2);
    return parse_unsigned(word, 16);
  }

  std::uint64_t parse(std::uint64_t offset, Bytes piece, const OnEntry& add) override {
    const std::size_t complete = piece.rfind('\n') + 1;
    if (complete == 0) return piece.size() == kPiece ? kPiece : 0;  // Nobody writes so long a line.
    for (Bytes rest = piece.substr(0, complete); !rest.empty();) {
      const std::uint64_t record = offset + complete - rest.size();
      std::string_view line = take_until(rest, '\n');
      const auto start = take_number(line);
      const auto length = take_number(line);
      if (start && length) add(untimed({*start, *length, record}, offset + complete - rest.size()));
    }
    return complete;
  }
};

}  // namespace sideband::detail
