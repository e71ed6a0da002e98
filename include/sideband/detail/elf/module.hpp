#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/elf/loaded_image.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Never reused, so caches can be keyed by it.
enum class ModuleId : std::uint32_t {};

inline ModuleId next_module_id() noexcept {
  static constinit std::atomic<std::uint32_t> last{0};
  return static_cast<ModuleId>(++last);
}

/// The path of the modules that stand for code from a JIT compiler, and the name of such code that
/// has no other. Recordings hold it.
inline constexpr std::string_view kGeneratedCode = "[jit]";

/// An executable or library that a process has mapped, or code that it has generated. Immutable.
///
/// Addresses in a module are link-time addresses, or file offsets where there is no image. Those in
/// generated code are the run-time ones.
struct Module : std::enable_shared_from_this<Module> {
  ModuleId id{};
  std::string path;
  std::uint64_t inode = 0;
  bool is_main = false;
  std::optional<ElfImage> image;        ///< Empty if what was mapped can no longer be read.
  std::vector<std::string> debug_dirs;  ///< Where its debug file may be.
  // For generated code.
  TaskId process{};
  std::string function;  ///< Empty if it stands for all that has no name.

  [[nodiscard]] bool is_generated() const noexcept { return process != TaskId{}; }
};

/// The name that all code of a module shares where not even the bounds of its functions are known.
inline std::string unknown_code_name(std::string_view path) {
  return path.starts_with('[') ? std::string{path} : concat("[", base_name(path), "]");
}

/// Opens the files behind executable areas, and holds them open so that a redeploy cannot change
/// what they say. A file that is not the one that was mapped is never used.
class ModuleRegistry {
 public:
  /// Each module's image holds a descriptor, so modules past `max_modules` get none.
  explicit ModuleRegistry(std::size_t max_modules, const ProcessView& root = ProcessView::own(),
                          std::vector<std::string> debug_dirs = {})
      : max_modules_{max_modules}, debug_dirs_{std::move(debug_dirs)} {
    debug_dirs_.emplace_back("/usr/lib/debug");
    struct stat status {};
    if (::stat(root.thread_path("exe").c_str(), &status) == 0) main_inode_ = status.st_ino;
  }

  using Finder = std::function<std::shared_ptr<const Module>(const MemoryArea&)>;

  /// For processes that ran at another time or place, whose files `finder` knows.
  explicit ModuleRegistry(Finder finder) : max_modules_{0}, finder_{std::move(finder)} {}

  /// `mapped_at` is when the area was seen to be mapped in `process`.
  std::shared_ptr<const Module> open(const MemoryArea& area, Instant mapped_at,
                                     const ProcessView& process) {
    if (finder_) return finder_(area);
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
    module->id = next_module_id();
    module->debug_dirs = debug_dirs_for(source, process);
    module->path = area.path;
    module->inode = area.inode;
    module->is_main = area.inode != 0 && area.inode == main_inode_;
    if (entries_.size() >= max_modules_ && !is_essential(*module)) return module;

    if (area.path == "[vdso]") {
      module->image = copy_vdso(area);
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

  /// A path that leads to the mapped file. The one through `map_files` needs CAP_SYS_ADMIN. Without
  /// that, a file that has no name can be reached only while the process keeps it open.
  static std::optional<MappedFile> find_mapped_file(const MemoryArea& area,
                                                    const ProcessView& process) {
    const auto reach = [&](const std::string& path) -> std::optional<MappedFile> {
      struct stat status {};
      if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
          status.st_ino != area.inode)
        return std::nullopt;
      return MappedFile{path, FileVersion::of(status)};
    };
    for (const std::string& path :
         {area.path, process.thread_path("exe"), process.path(concat("root", area.path)),
          process.path(concat("map_files/", hex(area.start), "-", hex(area.end)))}) {
      if (auto file = reach(path)) return file;
    }
    constexpr std::size_t kMaxDescriptors = 1024;
    const auto numbers = area.inode != 0 ? list_folder(process.path("fd")) : Error{};
    for (std::size_t index = 0; numbers && index < std::min(numbers->size(), kMaxDescriptors);
         ++index) {
      const std::string path = process.path(concat("fd/", (*numbers)[index]));
      if (without_deleted_mark(read_link(path)) != area.path) continue;
      if (auto file = reach(path)) return file;
    }
    return std::nullopt;
  }

  /// A process in a container may have debug files of its own.
  [[nodiscard]] std::vector<std::string> debug_dirs_for(const std::optional<MappedFile>& file,
                                                        const ProcessView& process) const {
    std::vector<std::string> dirs = debug_dirs_;
    if (file && !process.is_own() && file->path.starts_with("/proc/"))
      dirs.insert(dirs.end(), {process.path("root/usr/lib/debug"), process.path("root")});
    return dirs;
  }

  static std::optional<ElfImage> open_warily(const MappedFile& file) {
    auto opened = open_regular_file(file.path);
    return opened ? ElfImage::from_file(std::move(*opened)) : std::nullopt;
  }

  std::size_t max_modules_;
  Finder finder_;
  std::vector<std::string> debug_dirs_;
  std::uint64_t main_inode_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
