#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sys/stat.h>
#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Source text from the user's folders, or from where the compiler read it.
class SourceFiles {
 public:
  enum class Places : std::uint8_t { folders, folders_or_recorded_path };

  explicit SourceFiles(std::vector<std::string> folders, Places places = Places::folders)
      : folders_{std::move(folders)}, places_{places} {}

  /// Whether the file is read from its recorded path, and was changed after `time`.
  [[nodiscard]] bool has_changed_since(const std::string& file, WallTime time) const {
    struct stat status {};
    return locate(file) == file && ::stat(file.c_str(), &status) == 0 &&
           WallTime{to_nanos(status.st_mtim)} > time;
  }

  /// Empty if the file or line is not there.
  std::string line(const std::string& file, std::uint32_t number) {
    const auto [entry, is_new] = files_.try_emplace(file);
    if (is_new) entry->second = read_lines(locate(file));
    return number >= 1 && number <= entry->second.size() ? entry->second[number - 1] : "";
  }

 private:
  static constexpr std::uintmax_t kMaxSize = std::uintmax_t{16} << 20U;

  /// Finds the longest suffix of the recorded path that names a file in one of the folders. A path
  /// with `..` cannot lead out of them.
  [[nodiscard]] std::filesystem::path locate(std::string_view file) const {
    const std::string normal = std::filesystem::path{file}.lexically_normal();
    for (std::string_view rest = normal; !rest.empty(); take_until(rest, '/')) {
      if (rest.starts_with('/') || rest.starts_with("../")) continue;
      for (const std::string& folder : folders_) {
        std::filesystem::path path = std::filesystem::path{folder} / rest;
        std::error_code problem;
        if (std::filesystem::file_size(path, problem) <= kMaxSize) return path;
      }
    }
    std::error_code problem;
    const bool is_there = places_ == Places::folders_or_recorded_path &&
                          std::filesystem::file_size(file, problem) <= kMaxSize;
    return is_there ? file : "";
  }

  static std::vector<std::string> read_lines(const std::filesystem::path& path) {
    std::vector<std::string> lines;
    std::ifstream input{path};
    for (std::string text; std::getline(input, text);) lines.push_back(std::move(text));
    if (!lines.empty() && lines.front().starts_with("\uFEFF")) lines.front().erase(0, 3);
    return lines;
  }

  std::vector<std::string> folders_;
  Places places_;
  std::map<std::string, std::vector<std::string>> files_;
};

}  // namespace sideband::tool
