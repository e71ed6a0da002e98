#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/symbols/kernel_table.hpp"

namespace sideband::detail {

/// The kernel's own text, or a kernel module.
struct KernelImage {
  std::string name;  ///< As perf spells it: `[kernel.kallsyms]`, `[ext4]`.
  std::string build_id;
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  bool operator==(const KernelImage&) const = default;
};

struct KernelSymbol {
  const KernelImage* image;
  std::string_view name;  ///< Empty if the image has no symbol there.
  std::uint64_t start = 0;
};

/// Kernel functions by address. kallsyms gives no sizes, so a symbol counts only up to the end of
/// its image. For one thread.
class KernelSymbols {
 public:
  /// Opens the files now, since the kernel decides at that moment whether to show addresses, and
  /// reads them at the first `refresh`.
  explicit KernelSymbols(const std::string& procfs = "/proc") {
    if (auto file = open_for_reading(concat(procfs, "/kallsyms"))) kallsyms_ = std::move(*file);
    if (auto file = open_for_reading(concat(procfs, "/modules"))) modules_ = std::move(*file);
  }

  /// For a kernel that ran at another time or place. `folder` may hold a copy of its `kallsyms`.
  KernelSymbols(const std::string& folder, KernelImage core) : KernelSymbols{folder} {
    core_ = std::move(core);
  }

  void share_through(CacheFolder cache) { cache_ = std::move(cache); }

  /// Whether the kernel shows us addresses at all.
  [[nodiscard]] bool visible() const {
    const std::string head = read_at(kallsyms_.get(), 0, 512);
    const std::vector<std::string_view> lines = split(head, '\n');
    return std::any_of(lines.begin(), lines.end(), [](std::string_view line) {
      return parse_unsigned(take_until(line, ' '), 16).value_or(0) != 0;
    });
  }

  /// Reads the table if it has not been read, or if the set of modules has changed. If
  /// `should_stop` ends that early, no address has a name.
  void refresh(const ShouldStop& should_stop = {}) {
    std::vector<KernelImage> modules = read_modules();
    if (read_ && modules == module_images_) return;
    read_ = true;
    module_images_ = std::move(modules);
    table_ = {};
    functions_.clear();
    if (!visible()) return;
    if (core_.name.empty()) core_ = {"[kernel.kallsyms]", kernel_build_id()};
    table_ = open_table(should_stop);
    if (table_.head().text_start != 0) core_.start = table_.head().text_start;
    if (table_.head().text_end != 0) core_.end = table_.head().text_end;
  }

  /// Valid until the next call.
  [[nodiscard]] std::optional<KernelSymbol> find(std::uint64_t address) const {
    constexpr std::size_t kMaxFunctions = 8192;
    const KernelImage* const image = image_at(address);
    if (image == nullptr) return std::nullopt;
    if (functions_.size() >= kMaxFunctions) functions_.clear();
    auto entry = functions_.upper_bound(address);
    if (entry == functions_.end() || entry->second.start > address) {
      auto found = table_.function_before(address);
      if (!found) return KernelSymbol{image, {}};
      const std::uint64_t end = found->end;
      entry = functions_.insert_or_assign(end, std::move(*found)).first;
    }
    const KernelTable::Function& function = entry->second;
    if (function.start < image->start) return KernelSymbol{image, {}};
    return KernelSymbol{image, function.name, function.start};
  }

  /// The address of `kHelperBase`; 0 if it is unknown.
  [[nodiscard]] std::uint64_t helper_base() const noexcept { return table_.head().helper_base; }

 private:
  [[nodiscard]] KernelTable open_table(const ShouldStop& should_stop) const {
    if (!cache_) return KernelTable::read(kallsyms_, should_stop);
    const std::string key = table_key(module_images_);
    if (auto stored = KernelTable::open(*cache_, key)) return std::move(*stored);
    KernelTable table = KernelTable::read(kallsyms_, should_stop);
    const bool is_stored = read_modules() == module_images_ && table.store(*cache_, key);
    auto stored = is_stored ? KernelTable::open(*cache_, key) : std::nullopt;
    return std::move(stored ? *stored : table);
  }

  /// It changes with each boot, and with the modules. One that is built and loaded anew may have
  /// the same place and size, but its folder in sysfs is another. The start of kallsyms tells apart
  /// the containers that fake the boot's id.
  [[nodiscard]] std::string table_key(const std::vector<KernelImage>& modules) const {
    std::string text = concat(read_boot_id(), core_.build_id, read_at(kallsyms_.get(), 0, 512));
    for (const KernelImage& module : modules) {
      struct stat status {};
      ::stat(concat("/sys/module/", module.name.substr(1, module.name.size() - 2)).c_str(),
             &status);
      text += concat(module.name, hex(module.start), " ", hex(module.end), " ", hex(status.st_ino));
    }
    return content_key(text);
  }

  [[nodiscard]] const KernelImage* image_at(std::uint64_t address) const noexcept {
    if (core_.start <= address && address < core_.end) return &core_;
    // A module's size includes its data, which may lie elsewhere, so the nearest start decides.
    const KernelImage* nearest = nullptr;
    for (const KernelImage& image : module_images_) {
      const bool inside = image.start <= address && address < image.end;
      if (inside && (nearest == nullptr || image.start > nearest->start)) nearest = &image;
    }
    return nearest;
  }

  /// Lines are `name size users dependants state 0xaddress`.
  [[nodiscard]] std::vector<KernelImage> read_modules() const {
    std::vector<KernelImage> images;
    if (!modules_) return images;
    for_each_line(modules_, [&](std::string_view line) {
      const std::vector<std::string_view> words = split(line, ' ');
      if (words.size() < 6 || !words[5].starts_with("0x")) return;
      const std::uint64_t start = parse_unsigned(words[5].substr(2), 16).value_or(0);
      const std::uint64_t size = parse_unsigned(words[1]).value_or(0);
      if (start != 0) images.push_back({concat("[", words[0], "]"), {}, start, start + size});
    });
    return images;
  }

  Descriptor kallsyms_;
  Descriptor modules_;
  bool read_ = false;
  KernelImage core_;
  std::optional<CacheFolder> cache_;
  std::vector<KernelImage> module_images_;
  KernelTable table_;
  mutable std::map<std::uint64_t, KernelTable::Function> functions_;  ///< By their ends.
};

}  // namespace sideband::detail
