#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// The bounds of functions, from the search table in `.eh_frame_hdr`, which libdw does not expose.
/// It knows no names, but keeps the samples of a function that has no symbol together.
class FunctionStarts final : public SymbolSource {
 public:
  static std::unique_ptr<SymbolSource> open(ModuleFiles& files) {
    if (files.image() == nullptr) return nullptr;
    return std::unique_ptr<SymbolSource>{new FunctionStarts{*files.image()}};
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    const std::uint64_t base = image_->eh_frame_header().address;
    auto entry = std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& at) {
      return add_offset(base, at.start) <= address;
    });
    if (entry == entries_.begin()) return std::nullopt;
    --entry;
    // An FDE starts with its length and its CIE. The function's start and size come next.
    const std::uint64_t fields = add_offset(base, entry->fde) + 8;
    const std::string bytes = image_->read_loaded(fields, 8);
    ByteReader reader{bytes};
    const std::uint64_t start = add_offset(fields, reader.read<std::int32_t>());
    const auto size = reader.read<std::uint32_t>();
    if (start != add_offset(base, entry->start) || address - start >= size) return std::nullopt;
    return start;
  }

  FunctionName function_name(std::uint64_t /*address*/) override { return {}; }

 private:
  /// Both are offsets from the start of `.eh_frame_hdr`.
  struct Entry {
    std::int32_t start;
    std::int32_t fde;  ///< The function's record in `.eh_frame`.
  };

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

  static std::uint64_t add_offset(std::uint64_t base, std::int32_t offset) noexcept {
    return base + static_cast<std::uint64_t>(offset);
  }

  const ElfImage* image_;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
