#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/debug_sections.hpp"
#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// Calls `visit(child)` for each child of `parent`.
template <class Visit>
void for_each_child(Dwarf_Die parent, Visit visit) {
  Dwarf_Die child;
  for (int end = ::dwarf_child(&parent, &child); end == 0; end = ::dwarf_siblingof(&child, &child))
    visit(Dwarf_Die{child});
}

/// Calls `visit(die, ancestors)` for all that is below `root`, which is the first ancestor.
template <class Visit>
void for_each_descendant(Dwarf_Die root, Visit visit) {
  constexpr std::size_t kMaxDepth = 256;
  std::vector<Dwarf_Die> path{root};
  Dwarf_Die die;
  for (bool found = ::dwarf_child(&root, &die) == 0; found;) {
    visit(Dwarf_Die{die}, std::span<const Dwarf_Die>{path});
    if (Dwarf_Die child; path.size() < kMaxDepth && ::dwarf_child(&die, &child) == 0) {
      path.push_back(std::exchange(die, child));
      continue;
    }
    while (!(found = ::dwarf_siblingof(&die, &die) == 0) && path.size() > 1) {
      die = path.back();
      path.pop_back();
    }
  }
}

inline int tag_of(Dwarf_Die die) { return ::dwarf_tag(&die); }

// These look through declarations and abstract origins, and give nothing for an absent attribute.

inline std::string_view text_of(Dwarf_Die die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* const text = ::dwarf_formstring(::dwarf_attr_integrate(&die, name, &attribute));
  return text != nullptr ? text : "";
}

inline std::optional<std::uint64_t> number_of(Dwarf_Die die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  if (::dwarf_formudata(::dwarf_attr_integrate(&die, name, &attribute), &value) != 0)
    return std::nullopt;
  return value;
}

inline std::optional<Dwarf_Die> referent_of(Dwarf_Die die, unsigned name) {
  Dwarf_Attribute attribute;
  if (::dwarf_formref_die(::dwarf_attr_integrate(&die, name, &attribute), &die) == nullptr)
    return std::nullopt;
  return die;
}

/// The linker's name, or else the source's.
inline std::string_view linkage_name_of(Dwarf_Die die) {
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name}) {
    if (const std::string_view text = text_of(die, name); !text.empty()) return text;
  }
  return text_of(die, DW_AT_name);
}

/// Calls `visit(start, end)`. Code that the linker has dropped is left at address 0 or 1.
template <class Visit>
void for_each_range(Dwarf_Die die, Visit visit) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (std::ptrdiff_t next = 0; (next = ::dwarf_ranges(&die, next, &base, &start, &end)) > 0;) {
    if (start > 1 && start < end) visit(start, end);
  }
}

inline bool has_dwarf(const ElfImage& image) {
  const std::vector<Section> sections = image.sections();
  return std::any_of(sections.begin(), sections.end(), [](const Section& at) {
    return at.type != SHT_NOBITS && (at.name == ".debug_info" || at.name == ".zdebug_info");
  });
}

/// An image's DWARF, read into memory. For one thread; the image must outlive it.
class DebugInfo {
 public:
  /// Gets a `dwz` file by its build id, and returns its path. It is called if the file is not found
  /// locally. Only the tool has one.
  using Fetcher = std::string (*)(const std::string& build_id);

  /// The error's code is `ENODATA` if there is none, and `EFBIG` if it would take more than
  /// `max_bytes`.
  static Result<DebugInfo> open(const ElfImage& image, std::uint64_t max_bytes,
                                Fetcher fetch = nullptr) {
    DebugInfo info;
    info.reads_split_units_ = fetch != nullptr;
    if (const auto read = info.read(info.own_, image, max_bytes); !read) return read.error();
    // Find the `dwz` file ourselves: libdw would map whatever is at the recorded path, unchecked.
    const char* path = nullptr;
    const void* id = nullptr;
    const ssize_t size = ::dwelf_dwarf_gnu_debugaltlink(info.get(), &path, &id);
    if (size <= 0) return info;
    const std::string wanted =
        hex_bytes({static_cast<const char*>(id), static_cast<std::size_t>(size)});
    info.dwz_image_ = find_dwz_file(image, path, wanted);
    if (!info.dwz_image_ && fetch != nullptr)
      info.dwz_image_ = open_dwz_file(fetch(wanted), wanted);
    if (!info.dwz_image_)
      return Error{concat("its dwz file ", path, " is missing, or of another build"), ENOENT};
    if (const auto read = info.read(info.dwz_, *info.dwz_image_, max_bytes); !read)
      return read.error();
    ::dwarf_setalt(info.get(), info.dwz_.dwarf.get());
    return info;
  }

  /// Reads only `.debug_frame`.
  static Result<DebugInfo> open_frames(const ElfImage& image, std::uint64_t max_bytes) {
    DebugInfo info;
    if (const auto read = info.read(info.own_, image, max_bytes, "frame"); !read)
      return read.error();
    return info;
  }

  /// The unit that has the functions of `unit`. With split DWARF it is in another file. libdw maps
  /// that, so a rebuild could kill the process with SIGBUS, and only the tool reads it.
  [[nodiscard]] std::optional<Dwarf_Die> full_unit(Dwarf_Die unit) const {
    std::uint8_t type = 0;
    Dwarf_Die split{};
    ::dwarf_cu_info(unit.cu, nullptr, &type, nullptr, reads_split_units_ ? &split : nullptr,
                    nullptr, nullptr, nullptr);
    if (type != DW_UT_skeleton) return unit;
    return split.addr != nullptr ? std::optional{split} : std::nullopt;
  }

  [[nodiscard]] std::uint64_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] Dwarf* get() const noexcept { return own_.dwarf.get(); }

  [[nodiscard]] std::vector<Dwarf_Die> units() const {
    std::vector<Dwarf_Die> found;
    Dwarf_Die die;
    for (Dwarf_CU* unit = nullptr;
         ::dwarf_get_units(get(), unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
      if (die.addr != nullptr) found.push_back(die);
    }
    return found;
  }

 private:
  struct End {
    void operator()(Dwarf* dwarf) const noexcept { ::dwarf_end(dwarf); }
  };

  struct Part {
    DebugSections sections;
    std::unique_ptr<Dwarf, End> dwarf;
  };

  DebugInfo() = default;

  Result<void> read(Part& part, const ElfImage& image, std::uint64_t max_bytes,
                    std::string_view only = {}) {
    part.sections = DebugSections{image, only};
    bytes_ += part.sections.bytes();
    if (bytes_ > max_bytes)
      return Error{
          concat("its debug info is larger than ", std::to_string(max_bytes >> 20U), " MiB"),
          EFBIG};
    part.dwarf.reset(::dwarf_begin_elf(part.sections.load(), DWARF_C_READ, nullptr));
    if (!part.dwarf) return Error{"it has no debug info", ENODATA};
    ::dwarf_new_oom_handler(part.dwarf.get(), &out_of_memory);
    return {};
  }

  /// libdw's own handler would end the process. With this one, any call of libdw may throw.
  __attribute__((noreturn)) static void out_of_memory() { throw std::bad_alloc{}; }

  static std::unique_ptr<ElfImage> find_dwz_file(const ElfImage& image, const std::string& link,
                                                 const std::string& id) {
    const std::string own = image.path();
    // A distribution's package may have been unpacked anywhere.
    const std::string moved = concat(own.substr(0, own.rfind("/.build-id/")),
                                     link.substr(std::min(link.find("/.dwz/"), link.size())));
    for (const std::string& path :
         {link.starts_with('/') ? link : concat(own.substr(0, own.rfind('/') + 1), link), moved,
          concat("/usr/lib/debug/", build_id_path(id))}) {
      if (auto found = open_dwz_file(path, id)) return found;
    }
    return nullptr;
  }

  /// Null unless the file has this build id. It has no segments, so `ElfImage::build_id` is empty.
  static std::unique_ptr<ElfImage> open_dwz_file(const std::string& path, const std::string& id) {
    auto found = ElfImage::from_path(path);
    if (!found) return nullptr;
    const ElfHandle elf = found->open();
    const void* bytes = nullptr;
    const ssize_t size = ::dwelf_elf_gnu_build_id(elf.get(), &bytes);
    if (size <= 0 ||
        hex_bytes({static_cast<const char*>(bytes), static_cast<std::size_t>(size)}) != id)
      return nullptr;
    return std::make_unique<ElfImage>(std::move(*found));
  }

  std::unique_ptr<ElfImage> dwz_image_;
  Part dwz_;
  Part own_;
  std::uint64_t bytes_ = 0;
  bool reads_split_units_ = false;
};

}  // namespace sideband::detail
