#pragma once

#include <dlfcn.h>
#include <filesystem>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/elf/dwarf.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Finds debug files by build id. Each result but `download`'s has been checked to have it.
class DebugFiles {
 public:
  /// Looks through the folders, and those below them, at the first question.
  explicit DebugFiles(std::vector<std::string> folders) : folders_{std::move(folders)} {}

  /// Empty if there is none.
  std::string in_named_folders(const std::string& build_id) {
    for (const std::string& folder : std::exchange(folders_, {})) index(folder);
    const auto found = paths_.find(build_id);
    return found != paths_.end() ? found->second : std::string{};
  }

  /// In the system's folder, at or beside the path that was recorded, and then from debuginfod.
  static std::string elsewhere(const std::string& build_id, const std::string& recorded_path) {
    if (build_id.size() < 4 || build_id.find_first_not_of("0123456789abcdef") != std::string::npos)
      return {};
    for (const std::string& path :
         {concat("/usr/lib/debug/", build_id_path(build_id)), recorded_path}) {
      const auto image = path.starts_with('/') ? ElfImage::from_path(path) : std::nullopt;
      if (image && image->build_id() == build_id &&
          (path != recorded_path || has_dwarf(*image) || find_debug_file(*image, path, {})))
        return path;
    }
    std::string fetched = download(build_id);
    const auto image = ElfImage::from_path(fetched);
    if (image && image->build_id() == build_id) return fetched;
    if (image)
      print_message(
          concat("warning: debuginfod sent another build than ", build_id, ", which is not used"));
    return {};
  }

  /// From debuginfod, and unchecked; empty if it has none. The client library brings libcurl along,
  /// so it is loaded only when it is needed.
  static std::string download(const std::string& build_id) {
    const char* const servers = std::getenv("DEBUGINFOD_URLS");
    if (servers == nullptr || trim(servers).empty()) return {};
    static void* const kLibrary = [] {
      void* const library = ::dlopen("libdebuginfod.so.1", RTLD_NOW);
      if (library == nullptr)
        print_message("warning: DEBUGINFOD_URLS is ignored, since libdebuginfod is not installed");
      return library;
    }();
    if (kLibrary == nullptr) return {};
    const std::unique_ptr<void, void (*)(void*)> client{
        reinterpret_cast<void* (*)()>(::dlsym(kLibrary, "debuginfod_begin"))(),
        reinterpret_cast<void (*)(void*)>(::dlsym(kLibrary, "debuginfod_end"))};
    const auto find = reinterpret_cast<int (*)(void*, const char*, int, char**)>(
        ::dlsym(kLibrary, "debuginfod_find_debuginfo"));
    char* path = nullptr;
    const int fd = client ? find(client.get(), build_id.c_str(), 0, &path) : -ENOMEM;
    if (fd < 0 && fd != -ENOENT)
      print_message(
          concat("warning: ", system_error(concat("debuginfod, for ", build_id), -fd).message));
    if (fd < 0) return {};
    ::close(fd);
    return std::unique_ptr<char, void (*)(void*)>{path, &std::free}.get();
  }

 private:
  static constexpr std::size_t kMaxFiles = 100'000;

  /// Of several files with one id, one with DWARF wins, and then one with symbols.
  void index(const std::string& folder) {
    namespace fs = std::filesystem;
    std::error_code problem;
    std::size_t files = 0;
    for (fs::recursive_directory_iterator at{folder, fs::directory_options::skip_permission_denied,
                                             problem};
         !problem && at != end(at); at.increment(problem)) {
      if (++files > kMaxFiles)
        return print_message(
            concat("warning: only the first 100,000 files of ", folder, " are searched"));
      std::error_code vanished;
      const auto image =
          at->is_regular_file(vanished) ? ElfImage::from_path(at->path()) : std::nullopt;
      if (!image || image->build_id().empty()) continue;
      const std::vector<Section> sections = image->sections();
      const bool symbols =
          std::any_of(sections.begin(), sections.end(),
                      [](const Section& section) { return section.type == SHT_SYMTAB; });
      if (has_dwarf(*image) || (symbols && !paths_.contains(image->build_id())))
        paths_[image->build_id()] = at->path();
    }
  }

  std::vector<std::string> folders_;
  std::map<std::string, std::string> paths_;  ///< By build id.
};

}  // namespace sideband::tool
