#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/symbols/module_symbols.hpp"

namespace sideband::detail {

/// A `vmlinux` with symbols or DWARF.
class KernelFile {
 public:
  static Result<std::unique_ptr<KernelFile>> open(const std::string& path) {
    auto file = open_for_reading(path);
    if (!file) return file.error();
    auto image = ElfImage::from_file(std::move(*file));
    if (!image)
      return Error{concat(path, " is not an ELF file; a compressed vmlinuz has no symbols"),
                   ENOEXEC};
    for (const Section& section : image->sections()) {
      if (section.name == ".text")
        return std::make_unique<KernelFile>(path, std::move(*image), section.address);
    }
    return Error{concat(path, " has no section .text"), ENOEXEC};
  }

  KernelFile(const std::string& path, ElfImage image, std::uint64_t text) : text_{text} {
    module_.path = path;
    module_.image = std::move(image);
  }

  [[nodiscard]] const Module& module() const noexcept { return module_; }

  [[nodiscard]] Result<void> check_build(std::string_view build_id) const {
    const std::string& own = module_.image->build_id();
    if (!own.empty() && own == build_id) return {};
    return Error{concat(module_.path, " has the build id ", own.empty() ? "(none)" : own,
                        ", and the kernel ", build_id.empty() ? "(none)" : build_id),
                 ENOEXEC};
  }

  /// Converts an address in a kernel whose text began at `text_start` to one in this file. The
  /// kernel's text moves with each boot.
  [[nodiscard]] std::uint64_t link_address(std::uint64_t address,
                                           std::uint64_t text_start) const noexcept {
    return address - text_start + text_;
  }

  /// The first call reads the symbols. It also reads the lines, unless they would take more than
  /// `max_bytes`.
  ModuleSymbols& symbols(std::uint64_t max_bytes) {
    if (!symbols_)
      static_cast<void>(
          symbols_.emplace(module_, std::vector<std::string>{}).read_lines(max_bytes));
    return *symbols_;
  }

  [[nodiscard]] bool has_read_symbols() const noexcept { return symbols_.has_value(); }

 private:
  Module module_;
  std::uint64_t text_;
  std::optional<ModuleSymbols> symbols_;
};

}  // namespace sideband::detail
