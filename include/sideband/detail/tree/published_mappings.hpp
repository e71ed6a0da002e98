#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "sideband/detail/tree/membership.hpp"

// A child tells the agent its mappings where the agent cannot read them: because the child has
// become another user's, or will be gone by then.

namespace sideband::detail {

/// Copies the executable lines of `maps`, as far as they fit. The last are the oldest mappings,
/// which the agent knows from the parent.
inline std::size_t copy_executable_lines(int maps, std::span<char> into) noexcept {
  std::array<char, 1024> piece{};
  std::size_t kept = 0;
  std::size_t size = 0;
  for (ssize_t got = 0; (got = ::read(maps, piece.data(), piece.size())) > 0;) {
    for (const char letter : std::span{piece}.first(static_cast<std::size_t>(got))) {
      if (size == into.size()) return kept;
      into[size++] = letter;
      if (letter != '\n') continue;
      std::string_view line{into.data() + kept, size - kept};
      take_until(line, ' ');
      size = kept = line.size() > 2 && line[2] == 'x' ? size : kept;
    }
  }
  return kept;
}

/// It is async-signal-safe, and briefly takes a descriptor.
inline void publish_mappings(const Membership& self) noexcept {
  const SamplePool* const pool = Membership::pool();
  const int maps = pool != nullptr ? ::open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC) : -1;
  if (maps < 0) return;
  const auto slot =
      pool->write(Membership::process(), [&](PoolRecord& record, std::span<char> data) {
        record.kind = PoolRecord::Kind::mappings;
        record.size = copy_executable_lines(maps, data);
      });
  ::close(maps);
  if (!slot || pool->is_filling_up(*slot)) self.tree().ring();
}

/// The result is in address order, without overlaps, whatever the text is.
inline std::vector<MemoryArea> parse_published_mappings(const std::string& text) {
  std::vector<MemoryArea> areas;
  for (const std::string_view line : split(text, '\n')) {
    auto area = parse_memory_area(line);
    if (area && area->executable && area->start < area->end &&
        (areas.empty() || areas.back().end <= area->start))
      areas.push_back(std::move(*area));
  }
  return areas;
}

}  // namespace sideband::detail
