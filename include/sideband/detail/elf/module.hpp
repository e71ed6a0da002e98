#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/elf/loaded_image.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Never reused within one agent, so caches can be keyed by it.
enum class ModuleId : std::uint32_t {};

/// An executable or library that a process has mapped. Immutable.
///
/// Addresses in a module are link-time addresses, or file offsets where there is no image.
struct Module : std::enable_shared_from_this<Module> {
  ModuleId id{};
  std::string path;
  std::uint64_t inode = 0;
  bool is_main = false;
  std::optional<ElfImage> image;  ///< Empty if what was mapped can no longer be read.
};

/// Opens the files behind executable areas, and holds them open so that a redeploy cannot change
/// what they say. A file that is not the one that was mapped is never used.
class ModuleRegistry {
 public:
  /// Each module's image holds a descriptor, so modules past `max_modules` get none.
  explicit ModuleRegistry(std::size_t max_modules, const ProcessView& root = ProcessView::own())
      : max_modules_{max_modules} {
    struct stat status {};
    if (::stat(root.thread_path("exe").c_str(), &status) == 0) main_inode_ = status.st_ino;
  }

  /// `mapped_at` is when the area was seen to be mapped in `process`.
  std::shared_ptr<const Module> open(const MemoryArea& area, Instant mapped_at,
                                     const ProcessView& process) {
    const std::optional<MappedFile> source = find_mapped_file(area, process);
    // A file that was written after it was mapped may be the next version of an unloaded plugin.
    const bool rewritten = source && source->version.modified > to_wall(mapped_at) &&
                           source->version.modified <= wall_now();
    const FileVersion version = source && !rewritten ? source->version : FileVersion{};
    for (const Entry& entry : entries_) {
      const Module& known = *entry.module;
      const bool same = known.inode == area.inode && known.path == area.path;
      // The open file keeps its inode from being reused, also once its path is out of reach.
      if (same && !source && known.image && entry.start == area.start) return entry.module;
      // Without a file to compare, a copy from memory is reused only for the same address.
      const bool trusted = version != FileVersion{} || !known.image || entry.start == area.start;
      if (same && entry.version == version && entry.rewritten == rewritten && trusted) {
        return entry.module;
      }
    }
    if (entries_.size() >= max_modules_) release_unused();

    auto module = std::make_shared<Module>();
    module->id = static_cast<ModuleId>(++last_id_);
    module->path = area.path;
    module->inode = area.inode;
    module->is_main = area.inode != 0 && area.inode == main_inode_;
    if (entries_.size() >= max_modules_ && !is_essential(*module)) return module;

    if (area.path == "[vdso]") {
      module->image = copy_vdso(area, process);
    } else if (!source) {
      module->image = copy_loaded_image(area, process);
    } else if (!rewritten) {
      module->image = process.is_own() ? ElfImage::from_path(source->path) : open_warily(*source);
      if (module->image && module->image->version() != version) module->image.reset();
    }
    entries_.push_back({module, version, area.start, rewritten});
    return module;
  }

  /// Closes the modules that nothing else refers to.
  void release_unused() {
    std::erase_if(entries_, [](const Entry& entry) { return entry.module.use_count() == 1; });
  }

 private:
  struct MappedFile {
    std::string path;
    FileVersion version;
  };

  struct Entry {
    std::shared_ptr<const Module> module;
    FileVersion version;
    std::uint64_t start;
    bool rewritten;
  };

  /// These get an image even past the limit. Nearly every stack passes through them, and they come
  /// last in the address space, so the limit would hit them first.
  static bool is_essential(const Module& module) noexcept {
    const std::string_view name = base_name(module.path);
    return name == "[vdso]" || name.starts_with("libc.so") || name.starts_with("ld-") ||
           module.is_main;
  }

  /// A path that leads to the mapped file. The last one needs CAP_SYS_ADMIN.
  static std::optional<MappedFile> find_mapped_file(const MemoryArea& area,
                                                    const ProcessView& process) {
    for (const std::string& path :
         {area.path, process.thread_path("exe"), process.path(concat("root", area.path)),
          process.path(concat("map_files/", hex(area.start), "-", hex(area.end)))}) {
      struct stat status {};
      if (::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
          status.st_ino == area.inode)
        return MappedFile{path, FileVersion::of(status)};
    }
    return std::nullopt;
  }

  /// Another process may have put a link to a device there by now, and opening one can have
  /// effects.
  static std::optional<ElfImage> open_warily(const MappedFile& file) {
    const auto place = Descriptor::adopt(::open(file.path.c_str(), O_PATH | O_CLOEXEC), "open");
    if (!place || FileIdentity::of(place->get()) != file.version.identity) return std::nullopt;
    return ElfImage::from_path(concat("/proc/thread-self/fd/", std::to_string(place->get())));
  }

  std::size_t max_modules_;
  std::uint64_t main_inode_ = 0;
  std::uint32_t last_id_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
