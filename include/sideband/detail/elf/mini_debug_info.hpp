#pragma once

#include <lzma.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The small ELF file of symbols that Fedora and others pack into `.gnu_debugdata` when they strip
/// an image. Empty if there is none, or it would take over 64 MiB.
inline std::optional<ElfImage> read_mini_debug_info(const ElfImage& image) {
  constexpr std::size_t kMaxSize = std::size_t{64} << 20U;
  const auto section = image.section(".gnu_debugdata");
  if (!section || section->size == 0 || section->size > kMaxSize) return std::nullopt;
  const std::string packed = image.read(section->offset, section->size);
  for (std::size_t room = 8 * section->size;; room *= 4) {
    std::string bytes(std::min(room, kMaxSize), '\0');
    std::uint64_t memory_limit = 2 * kMaxSize;
    std::size_t read = 0;
    std::size_t written = 0;
    const lzma_ret outcome = ::lzma_stream_buffer_decode(
        &memory_limit, 0, nullptr, reinterpret_cast<const std::uint8_t*>(packed.data()), &read,
        packed.size(), reinterpret_cast<std::uint8_t*>(bytes.data()), &written, bytes.size());
    if (outcome == LZMA_OK) return ElfImage::from_bytes(bytes.substr(0, written));
    if (outcome != LZMA_BUF_ERROR || room >= kMaxSize) return std::nullopt;
  }
}

}  // namespace sideband::detail
