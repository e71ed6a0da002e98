#pragma once

#include <gelf.h>
#include <libelf.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

struct EndElf {
  void operator()(Elf* elf) const noexcept { ::elf_end(elf); }
};

/// libelf's view of an image. It belongs to one thread and must not outlive the image.
using ElfHandle = std::unique_ptr<Elf, EndElf>;

/// A part of an image: where the linker put it, and where it is in the file.
struct Extent {
  std::uint64_t address = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  [[nodiscard]] bool contains(std::uint64_t at) const noexcept { return at - address < size; }
};

struct Segment : Extent {
  bool executable = false;
};

struct Section : Extent {
  std::string name;
  std::uint32_t type = 0;
  std::uint32_t link = 0;
  std::uint64_t entry_size = 0;
  std::uint64_t flags = 0;
};

/// Changes when a file is written or replaced.
struct FileVersion {
  FileIdentity identity;
  std::int64_t size = 0;
  WallTime modified;

  static FileVersion of(const struct stat& status) noexcept {
    return {{status.st_dev, status.st_ino}, status.st_size, WallTime{to_nanos(status.st_mtim)}};
  }

  bool operator==(const FileVersion&) const = default;
};

/// The entries of a dynamic section that give the addresses of the symbols, and of the tables near
/// them.
inline constexpr std::array<std::int64_t, 9> kTableTags{DT_SYMTAB,   DT_STRTAB, DT_HASH,
                                                        DT_GNU_HASH, DT_VERSYM, DT_VERDEF,
                                                        DT_VERNEED,  DT_RELA,   DT_JMPREL};

/// The GNU build id among ELF notes, in hex; empty if there is none.
inline std::string find_build_id(Bytes notes) {
  const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
  for (ByteReader reader{notes}; !reader.rest().empty();) {
    const auto note = reader.read<Elf64_Nhdr>();
    const Bytes name = reader.take(padded(note.n_namesz));
    const Bytes content = reader.take(padded(note.n_descsz));
    if (note.n_type == NT_GNU_BUILD_ID && until_nul(name) == "GNU") {
      return hex_bytes(content.substr(0, note.n_descsz));
    }
  }
  return {};
}

inline std::string kernel_build_id() { return find_build_id(read_file("/sys/kernel/notes")); }

/// An immutable ELF file, open or copied into memory, which any agent thread may read.
///
/// Files are read and never mapped. A mapping would kill the application with SIGBUS if someone
/// truncated the file, and its pages would count as the application's memory.
class ElfImage {
 public:
  static std::optional<ElfImage> from_file(Descriptor file) {
    struct stat status {};
    if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    ElfImage image;
    image.file_ = std::move(file);
    image.version_ = FileVersion::of(status);
    return parse(std::move(image));
  }

  static std::optional<ElfImage> from_path(const std::string& path) {
    auto file = open_for_reading(path);
    return file ? from_file(std::move(*file)) : std::nullopt;
  }

  static std::optional<ElfImage> from_bytes(std::string bytes) {
    ElfImage image;
    image.bytes_ = std::move(bytes);
    return parse(std::move(image));
  }

  /// Null if the file has been overwritten since it was opened.
  [[nodiscard]] ElfHandle open() const {
    ::elf_version(EV_CURRENT);
    if (file_) return ElfHandle{::elf_begin(unchanged_fd(), ELF_C_READ, nullptr)};
    // libelf writes to the buffer only when asked to change the image.
    return ElfHandle{::elf_memory(const_cast<char*>(bytes_.data()), bytes_.size())};
  }

  /// Short or empty past the end, and once the file has been overwritten.
  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t size) const {
    const std::uint64_t end = file_ ? static_cast<std::uint64_t>(version_.size) : bytes_.size();
    if (offset >= end) return {};
    size = std::min(size, end - offset);
    return file_ ? read_at(unchanged_fd(), offset, size) : bytes_.substr(offset, size);
  }

  /// Like `read`, by link-time address.
  [[nodiscard]] std::string read_loaded(std::uint64_t address, std::uint64_t size) const {
    const Segment* const segment = segment_at(address);
    if (segment == nullptr) return {};
    const std::uint64_t into = address - segment->address;
    return read(segment->offset + into, std::min(size, segment->size - into));
  }

  [[nodiscard]] const Segment* segment_at(std::uint64_t address) const noexcept {
    for (const Segment& segment : segments_) {
      if (segment.contains(address)) return &segment;
    }
    return nullptr;
  }

  /// All sections, by index. They are read anew on each call.
  [[nodiscard]] std::vector<Section> sections() const {
    const ElfHandle elf = open();
    std::size_t count = 0;
    std::size_t names = 0;
    if (::elf_getshdrnum(elf.get(), &count) != 0 || ::elf_getshdrstrndx(elf.get(), &names) != 0) {
      return {};
    }
    GElf_Shdr table{};
    ::gelf_getshdr(::elf_getscn(elf.get(), names), &table);
    const std::string text =
        read(table.sh_offset, std::min<std::uint64_t>(table.sh_size, 1U << 20U));
    std::vector<Section> found;
    for (std::size_t index = 0; index < std::min<std::size_t>(count, SHN_LORESERVE); ++index) {
      GElf_Shdr header{};
      ::gelf_getshdr(::elf_getscn(elf.get(), index), &header);
      found.push_back({{header.sh_addr, header.sh_offset, header.sh_size},
                       std::string{until_nul(Bytes{text}.substr(
                           std::min<std::size_t>(header.sh_name, text.size()), 256))},
                       header.sh_type,
                       header.sh_link,
                       header.sh_entsize,
                       header.sh_flags});
    }
    return found;
  }

  /// The first of that name that has content.
  [[nodiscard]] std::optional<Section> section(std::string_view name) const {
    for (Section& candidate : sections()) {
      if (candidate.name == name && candidate.type != SHT_NOBITS) return std::move(candidate);
    }
    return std::nullopt;
  }

  [[nodiscard]] const std::vector<Segment>& segments() const noexcept { return segments_; }
  [[nodiscard]] const Extent& eh_frame_header() const noexcept { return eh_frame_header_; }
  [[nodiscard]] const Extent& dynamic_section() const noexcept { return dynamic_section_; }
  [[nodiscard]] const std::string& build_id() const noexcept { return build_id_; }
  /// The file's present path; empty for a copy in memory.
  [[nodiscard]] std::string path() const {
    return read_link(concat("/proc/thread-self/fd/", std::to_string(file_.get())));
  }
  [[nodiscard]] std::uint16_t machine() const noexcept { return machine_; }
  [[nodiscard]] std::uint64_t entry_point() const noexcept { return entry_point_; }
  [[nodiscard]] const FileVersion& version() const noexcept { return version_; }

 private:
  ElfImage() = default;

  static std::optional<ElfImage> parse(ElfImage image) {
    const ElfHandle elf = image.open();
    GElf_Ehdr header{};
    if (::gelf_getehdr(elf.get(), &header) == nullptr || header.e_ident[EI_CLASS] != ELFCLASS64) {
      return std::nullopt;
    }
    image.entry_point_ = header.e_entry;
    image.machine_ = header.e_machine;
    for (int index = 0; index < header.e_phnum; ++index) {
      GElf_Phdr part{};
      if (::gelf_getphdr(elf.get(), index, &part) == nullptr) return std::nullopt;
      const Extent extent{part.p_vaddr, part.p_offset, part.p_filesz};
      if (part.p_type == PT_LOAD) image.segments_.push_back({extent, (part.p_flags & PF_X) != 0});
      if (part.p_type == PT_GNU_EH_FRAME) image.eh_frame_header_ = extent;
      if (part.p_type == PT_DYNAMIC) image.dynamic_section_ = extent;
      if (part.p_type == PT_NOTE && image.build_id_.empty()) image.read_build_id(extent);
    }
    // Go's linker puts it in no segment of notes.
    if (const auto note =
            image.build_id_.empty() ? image.section(".note.gnu.build-id") : std::nullopt)
      image.read_build_id(*note);
    return image;
  }

  void read_build_id(const Extent& notes) {
    constexpr std::uint64_t kMaxNoteBytes = 65536;
    notes_ = {0, notes.offset, std::min(notes.size, kMaxNoteBytes)};
    build_id_ = find_build_id(read(notes_.offset, notes_.size));
  }

  /// The descriptor, or -1 if the file's content has changed. A file that was only touched still
  /// has its size and build id, and counts as unchanged.
  [[nodiscard]] int unchanged_fd() const {
    const int fd = file_.get();
    struct stat status {};
    if (::fstat(fd, &status) != 0 || status.st_size != version_.size) return -1;
    if (FileVersion::of(status) == version_) return fd;
    const bool same_build =
        !build_id_.empty() && find_build_id(read_at(fd, notes_.offset, notes_.size)) == build_id_;
    return same_build ? fd : -1;
  }

  Descriptor file_;
  FileVersion version_;
  std::string bytes_;

  std::vector<Segment> segments_;
  Extent eh_frame_header_;
  Extent dynamic_section_;
  Extent notes_;
  std::string build_id_;
  std::uint64_t entry_point_ = 0;
  std::uint16_t machine_ = 0;
};

/// The NUL-terminated string at `offset` of a string table, cut at 16 KiB.
inline std::string read_string(const ElfImage& image, const Extent& table, std::uint64_t offset) {
  if (offset >= table.size) return {};
  std::string bytes = image.read(table.offset + offset, 256);
  if (bytes.find('\0') == std::string::npos) bytes = image.read(table.offset + offset, 16384);
  return std::string{until_nul(bytes)};
}

/// Where a folder of debug files keeps the one with this build id, which has over two digits.
inline std::string build_id_path(std::string_view id) {
  return concat(".build-id/", id.substr(0, 2), "/", id.substr(2), ".debug");
}

}  // namespace sideband::detail
