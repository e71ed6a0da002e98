#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/elf/function_bounds.hpp"
#include "sideband/detail/elf/module.hpp"

namespace sideband::detail {

struct FunctionName {
  std::string name;         ///< For people.
  std::string system_name;  ///< The linker's or kernel's; empty if the function has no symbol.
  bool is_one_of_several = false;  ///< So its source lines may be another function's.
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

  /// False if that function has no size, so that a later source may know of one that is closer.
  virtual bool knows_end(std::uint64_t /*address*/) { return true; }

  /// The name of that function; empty if only its bounds are known. The caller caches the result,
  /// so this may be slow.
  virtual FunctionName function_name(std::uint64_t address) = 0;
};

/// What the sources of one module read from. It outlives them.
class ModuleFiles {
 public:
  ModuleFiles(const Module& module, std::vector<std::string> debug_dirs)
      : module_{&module}, debug_dirs_{std::move(debug_dirs)} {
    debug_dirs_.insert(debug_dirs_.end(), module.debug_dirs.begin(), module.debug_dirs.end());
  }

  [[nodiscard]] const Module& module() const noexcept { return *module_; }

  /// Null for generated code, and for a file that can no longer be read.
  [[nodiscard]] const ElfImage* image() const noexcept {
    return module_->image ? &*module_->image : nullptr;
  }

  /// The module's separate debug file, or null. Each call searches until one has been found.
  const ElfImage* debug_file() {
    if (!debug_file_ && image() != nullptr)
      debug_file_ = find_debug_file(*image(), module_->path, debug_dirs_);
    return debug_file_ ? &*debug_file_ : nullptr;
  }

  /// Keeps a further image for as long as the sources live. Null if it is empty.
  const ElfImage* keep(std::optional<ElfImage> other) {
    return other ? &others_.emplace_back(std::move(*other)) : nullptr;
  }

  /// See `FunctionBounds::last_before`. The module has an image.
  std::optional<Extent> function_before(std::uint64_t address) {
    if (!bounds_) bounds_.emplace(*image());
    return bounds_->last_before(address);
  }

 private:
  const Module* module_;
  std::vector<std::string> debug_dirs_;
  std::optional<ElfImage> debug_file_;
  std::list<ElfImage> others_;
  std::optional<FunctionBounds> bounds_;
};

/// A row in the list of sources.
struct SymbolSourceEntry {
  /// Returns null if the module has nothing for this source. It is called at most once.
  std::unique_ptr<SymbolSource> (*open)(ModuleFiles& files);
  /// The first of these that opens names most of the module, and is the slow part.
  bool is_symbol_table = false;
};

}  // namespace sideband::detail
