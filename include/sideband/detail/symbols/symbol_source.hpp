#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/elf/module.hpp"

namespace sideband::detail {

struct FunctionName {
  std::string name;         ///< For people.
  std::string system_name;  ///< The linker's or kernel's; empty if the function has no symbol.
};

/// One way to find and name the functions of a module. `symbol_sources.hpp` lists them in order.
///
/// Addresses are the module's own; see `Module`. A source is used by one thread.
class SymbolSource {
 public:
  SymbolSource() = default;
  SymbolSource(const SymbolSource&) = delete;
  SymbolSource& operator=(const SymbolSource&) = delete;
  virtual ~SymbolSource() = default;

  /// The start of the function that covers `address`. If there is none, the next source is asked.
  virtual std::optional<std::uint64_t> function_start(std::uint64_t address) = 0;

  /// The name of that function; empty if only its bounds are known. The caller caches the result,
  /// so this may be slow.
  virtual FunctionName function_name(std::uint64_t address) = 0;
};

/// What the sources of one module read from. It outlives them.
class ModuleFiles {
 public:
  ModuleFiles(const Module& module, std::vector<std::string> debug_dirs)
      : module_{&module}, debug_dirs_{std::move(debug_dirs)} {}

  [[nodiscard]] const Module& module() const noexcept { return *module_; }

  /// Null for generated code, and for a file that can no longer be read.
  [[nodiscard]] const ElfImage* image() const noexcept {
    return module_->image ? &*module_->image : nullptr;
  }

  /// The module's separate debug file, or null. Each call searches until one has been found.
  const ElfImage* debug_file() { return debug_file(debug_dirs_); }

  const ElfImage* debug_file(const std::vector<std::string>& debug_dirs) {
    if (!debug_file_ && image() != nullptr)
      debug_file_ = find_debug_file(*image(), module_->path, debug_dirs);
    return debug_file_ ? &*debug_file_ : nullptr;
  }

 private:
  const Module* module_;
  std::vector<std::string> debug_dirs_;
  std::optional<ElfImage> debug_file_;
};

/// A row in the list of sources.
struct SymbolSourceEntry {
  /// Returns null if the module has nothing for this source. It is called at most once.
  std::unique_ptr<SymbolSource> (*open)(ModuleFiles& files);
  /// Symbol tables mostly repeat each other, so only the first one that opens is used.
  bool is_symbol_table = false;
};

}  // namespace sideband::detail
