#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// Where functions begin, by the search table in `.eh_frame_hdr`, which libdw does not expose.
/// It keeps the samples of a function that has no symbol together.
class FunctionStarts {
 public:
  /// The image must outlive this object.
  explicit FunctionStarts(const ElfImage& image) : image_{&image} {
    // Version 1, and the encodings that every linker uses: 32-bit offsets and count.
    constexpr Bytes kUsualHeader = "\x01\x1B\x03\x3B";
    const Extent& header = image.eh_frame_header();
    const std::string bytes = image.read(header.offset, header.size);
    ByteReader reader{bytes};
    if (reader.take(4) != kUsualHeader) return;
    reader.take(4);
    const auto count = reader.read<std::uint32_t>();
    ByteReader table{reader.take(count, sizeof(Entry))};
    entries_.resize(table.rest().size() / sizeof(Entry));
    for (Entry& entry : entries_) entry = table.read<Entry>();
  }

  /// The start of the function that covers `address`.
  [[nodiscard]] std::optional<std::uint64_t> find(std::uint64_t address) const {
    const std::uint64_t base = image_->eh_frame_header().address;
    auto entry = std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& at) {
      return displaced(base, at.start) <= address;
    });
    if (entry == entries_.begin()) return std::nullopt;
    --entry;

    // After its length and parent, a description has its own copy of the start, then the size.
    const std::uint64_t fields = displaced(base, entry->description) + 8;
    const std::string bytes = image_->read_loaded(fields, 8);
    ByteReader reader{bytes};
    const std::uint64_t start = displaced(fields, reader.read<std::int32_t>());
    const auto size = reader.read<std::uint32_t>();
    if (start != displaced(base, entry->start) || address - start >= size) return std::nullopt;
    return start;
  }

 private:
  struct Entry {
    std::int32_t start;
    std::int32_t description;
  };

  static std::uint64_t displaced(std::uint64_t base, std::int32_t distance) noexcept {
    return base + static_cast<std::uint64_t>(distance);
  }

  const ElfImage* image_;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
