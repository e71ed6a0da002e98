#pragma once

#include <cstdint>
#include <vector>

#include "sideband/detail/core/health.hpp"

namespace sideband::detail {

/// What was found while reading a file, apart from the content of its batches.
struct FileFindings {
  std::uint64_t size = 0;
  std::uint64_t batches = 0;
  std::uint64_t damaged_bytes = 0;
  /// Intact batches that were not read, by cause.
  std::vector<ReasonCount> refused;
  /// False for a file that has no batch, and does not even look like the start of one.
  bool is_recording = false;
};

}  // namespace sideband::detail
