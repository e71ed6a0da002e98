#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/model.hpp"
#include "sideband/detail/symbols/module_symbols.hpp"
#include "symbols/debug_files.hpp"
#include "symbols/disassembler.hpp"

namespace sideband::tool {

/// The machine code and the debug info of one recorded build.
class ModuleCode {
 public:
  /// `debug_file` may be the binary itself.
  ModuleCode(ElfImage binary, const std::string& debug_file) : binary_{std::move(binary)} {
    module_.path = debug_file;
    module_.image = ElfImage::from_path(debug_file);
    has_lines_ = symbols_.emplace(module_, std::vector<std::string>{})
                     .read_lines(kMaxDebugInfoSize, &DebugFiles::download)
                     .has_value();
  }

  [[nodiscard]] const ElfImage& binary() const noexcept { return binary_; }
  [[nodiscard]] ModuleSymbols& symbols() noexcept { return *symbols_; }
  [[nodiscard]] bool has_lines() const noexcept { return has_lines_; }

  /// Of the function that starts there, up to its first MiB.
  std::vector<Instruction> instructions(std::uint64_t start) {
    constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 20U;
    std::uint64_t size = 0;
    for (std::uint64_t step = kMaxSize; step != 0; step /= 2) {
      if (size + step <= kMaxSize && symbols_->start_at(start + size + step - 1) == start)
        size += step;
    }
    auto decoded = disassemble(binary_.read_loaded(start, size), start,
                               binary_.machine() == EM_AARCH64 ? "aarch64" : "x86_64");
    return decoded ? std::move(*decoded) : std::vector<Instruction>{};
  }

 private:
  ElfImage binary_;
  Module module_;
  std::optional<ModuleSymbols> symbols_;
  bool has_lines_ = false;
};

/// Finds the code of recorded modules by their build ids.
class ModuleCodes {
 public:
  explicit ModuleCodes(std::vector<std::string> debug_dirs) : files_{std::move(debug_dirs)} {}

  /// Null if that build is not here. It is looked for at `path`, or else at the recorded one.
  ModuleCode* find(const Profile& profile, MappingId id, const std::string& path = {}) {
    if (id == MappingId{} || profile.extension->mapping_kinds[raw(id) - 1] != CodeKind::user)
      return nullptr;
    const std::string& build_id = profile.at(profile.at(id).build_id);
    const auto [entry, is_new] = codes_.try_emplace(build_id);
    auto binary =
        is_new ? files_.find_binary(build_id, path.empty() ? profile.at(profile.at(id).file) : path)
               : std::nullopt;
    if (binary) {
      const std::string debug_file = debug_file_of(*binary);
      entry->second = std::make_unique<ModuleCode>(std::move(*binary), debug_file);
    }
    return entry->second.get();
  }

  /// Why `find` has failed, and the remedy.
  static std::string why_missing(const Profile& profile, MappingId id) {
    const Mapping& mapping = profile.at(id);
    if (mapping.build_id == StringId{})
      return concat(profile.at(mapping.file), " has no build id; link it with -Wl,--build-id");
    return concat(profile.at(mapping.file),
                  " is missing, or is another build; name a folder that has build ",
                  profile.at(mapping.build_id), " with --debug-dir");
  }

 private:
  std::string debug_file_of(const ElfImage& binary) {
    if (has_dwarf(binary)) return binary.path();
    const std::string& id = binary.build_id();
    const std::string found = DebugFiles::best_file(files_.in_named_folders(id), id, binary.path());
    return found.empty() ? binary.path() : found;
  }

  DebugFiles files_;
  std::map<std::string, std::unique_ptr<ModuleCode>> codes_;
};

}  // namespace sideband::tool
