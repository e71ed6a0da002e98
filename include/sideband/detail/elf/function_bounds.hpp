#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The bounds of functions, from the search table in `.eh_frame_hdr`, which libdw does not expose.
/// A static program has none, so there it is made from `.eh_frame`.
class FunctionBounds {
 public:
  /// The image outlives this object.
  explicit FunctionBounds(const ElfImage& image)
      : image_{&image}, base_{image.eh_frame_header().address} {
    // Version 1, and the encodings that every linker uses: 32-bit offsets and count.
    constexpr Bytes kUsualHeader = "\x01\x1B\x03\x3B";
    const Extent& header = image.eh_frame_header();
    if (header.size == 0) read_records();
    const std::string bytes = image.read(header.offset, std::min(header.size, kMaxBytes));
    ByteReader reader{bytes};
    if (reader.take(4) != kUsualHeader) return;
    reader.take(4);
    const auto count = reader.read<std::uint32_t>();
    ByteReader table{reader.take(count, sizeof(Entry))};
    entries_.resize(table.rest().size() / sizeof(Entry));
    for (Entry& entry : entries_) entry = table.read<Entry>();
  }

  /// The last function that starts at or before `address`, which may end before it.
  [[nodiscard]] std::optional<Extent> last_before(std::uint64_t address) const {
    auto entry = std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& at) {
      return add_offset(base_, at.start) <= address;
    });
    if (entry == entries_.begin()) return std::nullopt;
    --entry;
    // An FDE starts with its length and its CIE. The function's start and size come next.
    const std::uint64_t fields = add_offset(base_, entry->fde) + 8;
    const std::string bytes = image_->read_loaded(fields, 8);
    ByteReader reader{bytes};
    const std::uint64_t start = add_offset(fields, reader.read<std::int32_t>());
    if (start != add_offset(base_, entry->start)) return std::nullopt;
    return Extent{start, 0, reader.read<std::uint32_t>()};
  }

 private:
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{64} << 20U;

  /// Both are offsets from `base_`.
  struct Entry {
    std::int32_t start;
    std::int32_t fde;  ///< The function's record in `.eh_frame`.
  };

  static std::uint64_t add_offset(std::uint64_t base, std::int32_t offset) noexcept {
    return base + static_cast<std::uint64_t>(offset);
  }

  void read_records() {
    const auto section = image_->section(".eh_frame");
    if (!section) return;
    base_ = section->address;
    const std::string bytes = image_->read(section->offset, std::min(section->size, kMaxBytes));
    for (ByteReader reader{bytes}; !reader.rest().empty();) {
      const auto at = static_cast<std::uint32_t>(bytes.size() - reader.rest().size());
      ByteReader record{reader.take(reader.read<std::uint32_t>())};
      if (record.read<std::uint32_t>() == 0) continue;  // A CIE.
      entries_.push_back({static_cast<std::int32_t>(at + 8 + record.read<std::uint32_t>()),
                          static_cast<std::int32_t>(at)});
    }
    std::sort(entries_.begin(), entries_.end(),
              [](const Entry& left, const Entry& right) { return left.start < right.start; });
  }

  const ElfImage* image_;
  std::uint64_t base_;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
