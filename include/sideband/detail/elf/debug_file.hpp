#pragma once

#include <elfutils/libdwelf.h>
#include <zlib.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The content of `.gnu_debuglink`.
struct DebugLink {
  std::string name;
  std::uint32_t checksum = 0;
};

inline std::optional<DebugLink> read_debug_link(const ElfImage& image) {
  const ElfHandle elf = image.open();
  GElf_Word checksum = 0;
  const char* const name = ::dwelf_elf_gnu_debuglink(elf.get(), &checksum);
  if (name == nullptr) return std::nullopt;
  return DebugLink{name, checksum};
}

inline std::uint32_t debug_link_checksum(const ElfImage& image) {
  uLong checksum = 0;
  for (std::uint64_t offset = 0;;) {
    const std::string piece = image.read(offset, 65536);
    if (piece.empty()) return static_cast<std::uint32_t>(checksum);
    checksum = ::crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    offset += piece.size();
  }
}

/// The separate debug file of `image`, which was loaded from `path`, in the places where GDB looks.
/// It must have the same build id or, for an image without one, the link's checksum.
inline std::optional<ElfImage> find_debug_file(const ElfImage& image, std::string_view path,
                                               const std::vector<std::string>& debug_dirs) {
  const std::string& id = image.build_id();
  const auto link = read_debug_link(image);
  const std::string_view folder = path.substr(0, path.rfind('/') + 1);

  std::vector<std::string> candidates;
  for (const std::string& root : debug_dirs) {
    if (id.size() <= 2) break;
    candidates.push_back(concat(root, "/", build_id_path(id)));
  }
  if (link) {
    candidates.push_back(concat(folder, link->name));
    candidates.push_back(concat(folder, ".debug/", link->name));
    for (const std::string& root : debug_dirs) {
      candidates.push_back(concat(root, folder, link->name));
      candidates.push_back(concat(root, "/", link->name));
    }
  }
  for (const std::string& candidate : candidates) {
    auto file = open_regular_file(candidate);
    auto debug = file ? ElfImage::from_file(std::move(*file)) : std::nullopt;
    if (!debug || debug->version() == image.version()) continue;
    if (id.empty() && debug->version().size > std::int64_t{4} << 30U)
      continue;  // It is read whole.
    if (id.empty() ? debug_link_checksum(*debug) == link->checksum : debug->build_id() == id) {
      return debug;
    }
  }
  return std::nullopt;
}

}  // namespace sideband::detail
