#pragma once

#include <elf.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/os/process_view.hpp"

// Images that have no file to open.

namespace sideband::detail {

/// The kernel maps the vDSO whole, section headers included. Every 64-bit process has the same, so
/// ours serves for one that has ended.
inline std::optional<ElfImage> copy_vdso(const MemoryArea& area) {
  constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 20U;
  if (area.start <= UINT32_MAX) return std::nullopt;
  return ElfImage::from_bytes(
      read_own_memory(::getauxval(AT_SYSINFO_EHDR), std::min(area.end - area.start, kMaxSize)));
}

/// Where the ELF header of the file behind `area` is mapped, if `area` itself still is.
inline std::optional<std::uint64_t> find_loaded_header(const MemoryArea& area,
                                                       const std::vector<MemoryArea>& areas) {
  std::optional<std::uint64_t> header;
  for (const MemoryArea& other : areas) {
    if (other.inode != area.inode || other.path != area.path) {
      header.reset();
      continue;
    }
    if (!header && other.offset == 0) header = other.start;
    if (other.start <= area.start && area.start < other.end) return header;
  }
  return std::nullopt;
}

/// glibc adds the load bias to some addresses in a dynamic section.
inline void undo_relocation(std::span<char> dynamic, std::uint64_t bias) noexcept {
  for (; dynamic.size() >= sizeof(Elf64_Dyn); dynamic = dynamic.subspan(sizeof(Elf64_Dyn))) {
    auto entry = load<Elf64_Dyn>({dynamic.data(), dynamic.size()});
    if (entry.d_un.d_ptr >= bias &&
        std::find(kTableTags.begin(), kTableTags.end(), entry.d_tag) != kTableTags.end())
      entry.d_un.d_ptr -= bias;
    std::memcpy(dynamic.data(), &entry, sizeof entry);
  }
}

/// Rebuilds a library whose file is gone from its read-only segments in memory. That gives its
/// build id, its unwind tables and the symbols that it exports. Past 16 MiB only the build id is
/// kept.
inline std::optional<ElfImage> copy_loaded_image(const MemoryArea& area,
                                                 const ProcessView& process) {
  constexpr std::uint64_t kMaxSize = std::uint64_t{16} << 20U;
  constexpr std::size_t kFirstPage = 4096;
  const auto base = find_loaded_header(area, process.areas());
  std::string bytes = base ? process.memory(*base, kFirstPage) : std::string{};
  if (bytes.size() < kFirstPage || !bytes.starts_with(ELFMAG)) return std::nullopt;

  auto header = load<Elf64_Ehdr>(bytes);
  ByteReader table{Bytes{bytes}.substr(std::min<std::uint64_t>(header.e_phoff, kFirstPage))};
  std::vector<Elf64_Phdr> parts;
  Elf64_Phdr dynamic{};
  for (unsigned index = 0; index < header.e_phnum; ++index) {
    const auto part = table.read<Elf64_Phdr>();
    if (part.p_type == PT_LOAD && (part.p_flags & PF_W) == 0) parts.push_back(part);
    if (part.p_type == PT_DYNAMIC) dynamic = part;
  }
  if (!table.ok() || parts.empty()) return std::nullopt;

  parts.push_back(dynamic);
  const bool fits = std::all_of(parts.begin(), parts.end(), [&](const Elf64_Phdr& part) {
    return part.p_offset <= kMaxSize && part.p_filesz <= kMaxSize - part.p_offset;
  });
  const std::uint64_t bias = *base + parts.front().p_offset - parts.front().p_vaddr;
  if (!fits) parts.clear();
  for (const Elf64_Phdr& part : parts) {
    const std::string content = process.memory(bias + part.p_vaddr, part.p_filesz);
    if (content.size() != part.p_filesz) return std::nullopt;
    bytes.resize(std::max(bytes.size(), part.p_offset + content.size()));
    bytes.replace(part.p_offset, content.size(), content);
  }
  if (fits) undo_relocation(std::span{bytes}.subspan(dynamic.p_offset, dynamic.p_filesz), bias);
  header.e_shoff = 0;  // Section headers are not loaded.
  header.e_shnum = 0;
  header.e_shstrndx = 0;
  std::memcpy(bytes.data(), &header, sizeof header);
  return ElfImage::from_bytes(std::move(bytes));
}

}  // namespace sideband::detail
