#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "sideband/detail/sources/heap/live_blocks.hpp"

namespace sideband::detail {

/// One process's sampled mappings, which may be unmapped in parts. Like `LiveBlocks`, it starts as
/// zeros. It takes no lock, since only the owner of a range unmaps it.
class LiveMappings {
 public:
  /// Stands for the mapping in `LiveBlocks`, since its first address may be used again while it
  /// lives.
  std::uint64_t next_name() noexcept { return 1ULL << 63U | ++named_ << 12U; }

  /// False if there is no room.
  bool add(std::uint64_t from, std::uint64_t to, std::uint64_t name, std::uint64_t whole) noexcept {
    for (std::size_t index = 0; index < pieces_.size(); ++index) {
      Piece& piece = pieces_[index];
      if (std::uint64_t none = 0;
          piece.start.load() != 0 || !piece.start.compare_exchange_strong(none, UINT64_MAX))
        continue;
      piece.end = to;
      piece.name = name;
      piece.whole = whole;
      for (std::size_t used = used_.load();
           used <= index && !used_.compare_exchange_weak(used, index + 1);) {
      }
      piece.start = from;
      return true;
    }
    return false;
  }

  /// Returns whether any of the range was sampled.
  bool remove(std::uint64_t start, std::uint64_t end, LiveBlocks& blocks) noexcept {
    bool found = false;
    for (Piece& piece : std::span{pieces_}.first(used_.load())) {
      std::uint64_t first = piece.start;
      const std::uint64_t last = piece.end;
      if (first == 0 || first >= end || last <= start) continue;
      const std::uint64_t name = piece.name;
      const std::uint64_t whole = piece.whole;
      if (!piece.start.compare_exchange_strong(first, 0)) continue;
      found = true;
      if (first < start) add(first, start, name, whole);
      if (end < last) add(end, last, name, whole);
      const std::uint64_t left = bytes_of_name(name);
      left == 0 ? blocks.remove(name)
                : blocks.shrink(
                      name, std::min(static_cast<double>(left) / static_cast<double>(whole), 1.0));
    }
    return found;
  }

 private:
  struct Piece {
    std::atomic<std::uint64_t> start;  ///< 0 for a free one. It is set last.
    std::atomic<std::uint64_t> end;
    std::atomic<std::uint64_t> name;
    std::atomic<std::uint64_t> whole;  ///< The size of the mapping at first.
  };

  [[nodiscard]] std::uint64_t bytes_of_name(std::uint64_t name) const noexcept {
    std::uint64_t bytes = 0;
    for (const Piece& piece : std::span{pieces_}.first(used_.load())) {
      const std::uint64_t start = piece.start;
      if (start != 0 && start < piece.end && piece.name == name) bytes += piece.end - start;
    }
    return bytes;
  }

  std::array<Piece, 4096> pieces_;
  std::atomic<std::size_t> used_;
  std::atomic<std::uint64_t> named_;
};

}  // namespace sideband::detail
