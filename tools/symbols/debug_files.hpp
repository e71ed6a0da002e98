#pragma once

#include <elfutils/debuginfod.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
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

inline constexpr std::uint64_t kMaxDebugInfoSize = std::uint64_t{16} << 30U;

/// Finds debug files by build id. Every result except that of `download` is checked to have that
/// id.
class DebugFiles {
 public:
  /// The folders are searched recursively, at the first lookup.
  explicit DebugFiles(std::vector<std::string> folders) : folders_{std::move(folders)} {}

  /// Empty if there is none.
  std::string in_named_folders(const std::string& build_id) {
    for (const std::string& folder : std::exchange(folders_, {})) index(folder);
    const auto found = paths_.find(build_id);
    return found != paths_.end() ? found->second : std::string{};
  }

  /// The file with this id that has the code itself, which a debug file lacks: at the recorded
  /// path, in the named folders, or in perf's cache.
  std::optional<ElfImage> find_binary(const std::string& build_id,
                                      const std::string& recorded_path) {
    if (build_id.empty()) return std::nullopt;
    in_named_folders(build_id);
    const std::string cached = perf_cache_folder(build_id);
    for (const std::string& path :
         {recorded_path, binaries_[build_id], cached + "/elf", cached + "/vdso"}) {
      auto file = path.empty() ? Error{} : open_regular_file(path);
      auto image = file ? ElfImage::from_file(std::move(*file)) : std::nullopt;
      if (image && image->build_id() == build_id && image->section(".text")) return image;
    }
    return std::nullopt;
  }

  /// Where `perf record` and `perf archive` keep copies of a build.
  static std::string perf_cache_folder(const std::string& build_id) {
    const char* const home = std::getenv("HOME");
    return concat(home != nullptr ? home : "", "/.debug/.build-id/", build_id.substr(0, 2), "/",
                  build_id.substr(std::min<std::size_t>(2, build_id.size())));
  }

  /// `named` if it has DWARF, or if the default places have no file either. It may be empty.
  static std::string best_file(const std::string& named, const std::string& build_id,
                               const std::string& recorded_path) {
    if (const auto image = ElfImage::from_path(named); image && has_dwarf(*image)) return named;
    const std::string other = search_default_places(build_id, recorded_path);
    return other.empty() ? named : other;
  }

  /// Fetches a file from the servers in `DEBUGINFOD_URLS`, without checking its build id. The
  /// result is empty if there are no servers, or if none has the file.
  static std::string download(const std::string& build_id) {
    const std::unique_ptr<debuginfod_client, void (*)(debuginfod_client*)> client{
        ::debuginfod_begin(), &::debuginfod_end};
    const auto* const id = reinterpret_cast<const unsigned char*>(build_id.c_str());
    char* path = nullptr;
    const int fd = client ? ::debuginfod_find_debuginfo(client.get(), id, 0, &path) : -ENOMEM;
    if (fd < 0 && fd != -ENOENT && fd != -ENOSYS)
      print_message(
          concat("warning: ", system_error(concat("debuginfod, for ", build_id), -fd).message));
    if (fd < 0) return {};
    ::close(fd);
    return std::unique_ptr<char, void (*)(void*)>{path, &std::free}.get();
  }

 private:
  static constexpr std::size_t kMaxFiles = 100'000;

  /// Looks in /usr/lib/debug, then at or beside the recorded path, and then asks debuginfod.
  static std::string search_default_places(const std::string& build_id,
                                           const std::string& recorded_path) {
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
      if (image->section(".text") && (has_dwarf(*image) || binaries_[image->build_id()].empty()))
        binaries_[image->build_id()] = at->path();
      const std::vector<Section> sections = image->sections();
      const bool symbols =
          std::any_of(sections.begin(), sections.end(),
                      [](const Section& section) { return section.type == SHT_SYMTAB; });
      if (has_dwarf(*image) || (symbols && !paths_.contains(image->build_id())))
        paths_[image->build_id()] = at->path();
    }
  }

  std::vector<std::string> folders_;
  std::map<std::string, std::string> paths_;  ///< By build id, as is `binaries_`.
  std::map<std::string, std::string> binaries_;
};

}  // namespace sideband::tool
