#pragma once

#include <linux/fs.h>
#include <sys/ioctl.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "import/import.hpp"
#include "sideband/detail/elf/module.hpp"
#include "symbols/debug_files.hpp"

namespace sideband::tool {

/// What a foreign profile says of a mapped file.
struct RecordedFile {
  std::string path;
  std::string build_id;
  std::uint64_t inode = 0;       ///< 0 unless it was recorded on this machine.
  std::uint64_t generation = 0;  ///< Of the inode; 0 if it is unknown.

  auto operator<=>(const RecordedFile&) const = default;
};

/// Finds the files that a foreign profile refers to. One that may be another build is never used.
class RecordedModules {
 public:
  explicit RecordedModules(const SymbolOptions& symbols)
      : files_{symbols.debug_dirs}, folders_{symbols.debug_dirs} {}

  /// Without a build id, the file must have the same inode, and be older than `mapped_at`, which
  /// counts from 1970.
  std::shared_ptr<const Module> open(const RecordedFile& file, Nanos mapped_at,
                                     bool is_main = false) {
    std::shared_ptr<Module>& module = modules_[file];
    if (module) return module;
    module = std::make_shared<Module>();
    module->id = next_module_id();
    module->path = file.path;
    module->is_main = is_main;
    module->debug_dirs = {"/usr/lib/debug"};
    module->image = file.build_id.empty() ? open_unchanged(file, mapped_at)
                                          : files_.find_binary(file.build_id, file.path);
    for (const std::string& folder : folders_) {
      if (module->image || !file.build_id.empty()) break;
      module->image = open_unchanged(
          {concat(folder, "/", base_name(file.path)), {}, file.inode, file.generation}, mapped_at);
    }
    if (!module->image && file.path == "[vdso]") module->image = own_vdso(file);
    if (!module->image) problems_[module.get()] = explain(file);
    return module;
  }

  /// Call it for each module that has samples. It warns once of each that was not found.
  void warn_if_missing(const Module* module, const ImportSink& sink) {
    if (const auto problem = problems_.extract(module)) sink.warn(problem.mapped());
  }

 private:
  static std::optional<ElfImage> open_unchanged(const RecordedFile& recorded, Nanos mapped_at) {
    auto file = recorded.inode != 0 ? open_regular_file(recorded.path) : Error{};
    if (!file) return std::nullopt;
    // A linker's new output often gets the inode of the file that it replaces.
    std::uint64_t generation = 0;
    if (recorded.generation != 0 && ::ioctl(file->get(), FS_IOC_GETVERSION, &generation) == 0 &&
        generation != recorded.generation)
      return std::nullopt;
    auto image = ElfImage::from_file(std::move(*file));
    const bool is_same = image && image->version().identity.inode == recorded.inode &&
                         image->version().modified <= WallTime{mapped_at};
    return is_same ? std::move(image) : std::nullopt;
  }

  static std::optional<ElfImage> own_vdso(const RecordedFile& recorded) {
    for (const MemoryArea& area : own_memory_areas()) {
      auto image = area.path == recorded.path ? copy_vdso(area) : std::nullopt;
      if (image && (recorded.build_id.empty() ? recorded.inode != 0
                                              : image->build_id() == recorded.build_id))
        return image;
    }
    return std::nullopt;
  }

  static std::string explain(const RecordedFile& file) {
    const std::string result = concat("the code of ", file.path, " has no names: ");
    const bool exists = open_regular_file(file.path).has_value();
    if (file.build_id.empty()) {
      return concat(result,
                    exists ? "the profile has no build id for it, and the file here may be another"
                           : "the file is missing");
    }
    return concat(result, exists ? "the file here is another build" : "the file is missing",
                  "; import again with --debug-dir and a folder that has build ", file.build_id);
  }

  DebugFiles files_;
  std::vector<std::string> folders_;
  std::map<RecordedFile, std::shared_ptr<Module>> modules_;
  std::map<const Module*, std::string> problems_;
};

}  // namespace sideband::tool
