#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// How many batches may be started and unfinished at a time.
inline constexpr std::size_t kMaxInTransit = 8;

/// A batch whose upload has started, and that is neither delivered nor dropped yet.
struct InTransit {
  std::uint64_t sequence = 0;
  std::uint32_t requests = 0;  ///< How many of its requests are finished.
  std::uint32_t failures = 0;  ///< How often its current request has failed.
  /// How many of those failures were directly followed by another batch's success.
  std::uint32_t isolated_failures = 0;

  bool operator==(const InTransit&) const = default;
};

/// How far one process's batches have been uploaded.
struct UploadProgress {
  std::uint64_t next = 0;  ///< The first batch whose upload has not started.
  std::uint64_t end = 0;   ///< The process made at least this many batches.
  std::vector<InTransit> in_transit = {};

  bool operator==(const UploadProgress&) const = default;

  [[nodiscard]] std::uint64_t unsent() const noexcept {
    return in_transit.size() + std::max(end, next) - next;
  }

  /// `NEXT END`, and ` SEQUENCE:REQUESTS:FAILURES:ISOLATED_FAILURES` for each in transit.
  [[nodiscard]] std::string text() const {
    std::string line = concat(std::to_string(next), " ", std::to_string(end));
    for (const InTransit& batch : in_transit) {
      line += concat(" ", std::to_string(batch.sequence), ":", std::to_string(batch.requests), ":",
                     std::to_string(batch.failures), ":", std::to_string(batch.isolated_failures));
    }
    return line;
  }

  static std::optional<UploadProgress> parse(std::string_view line) {
    bool valid = true;
    const auto take = [&](char separator) {
      const auto number = parse_unsigned(take_until(line, separator));
      valid = valid && number;
      return number.value_or(0);
    };
    const auto take_small = [&](char separator) {
      return static_cast<std::uint32_t>(take(separator));
    };
    UploadProgress progress{take(' '), take(' ')};
    while (!line.empty() && progress.in_transit.size() < kMaxInTransit) {
      progress.in_transit.push_back({take(':'), take_small(':'), take_small(':'), take_small(' ')});
    }
    return valid && line.empty() ? std::optional{progress} : std::nullopt;
  }
};

}  // namespace sideband::detail
