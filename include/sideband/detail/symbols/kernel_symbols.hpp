#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/mapped_vector.hpp"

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
    entries_.clear();
    names_.clear();
    if (!visible()) return;

    if (core_.name.empty()) core_ = {"[kernel.kallsyms]", kernel_build_id()};
    bool cut_short = false;
    for_each_line(
        kallsyms_, [&](std::string_view line) { add(line); },
        [&] { return cut_short = should_stop && should_stop(); });
    if (cut_short) entries_.clear();
    // The kernel's own symbols come in order, and only modules' do not.
    const auto lower = [](const Entry& left, const Entry& right) {
      return left.address < right.address;
    };
    const std::span<Entry> entries = entries_.items();
    const auto unsorted = std::is_sorted_until(entries.begin(), entries.end(), lower);
    std::stable_sort(unsorted, entries.end(), lower);
    std::inplace_merge(entries.begin(), unsorted, entries.end(), lower);
  }

  /// Valid until the next `refresh`.
  [[nodiscard]] std::optional<KernelSymbol> find(std::uint64_t address) const noexcept {
    const KernelImage* const image = image_at(address);
    if (image == nullptr) return std::nullopt;
    const std::span<const Entry> entries = entries_.items();
    const auto after = std::partition_point(entries.begin(), entries.end(),
                                            [&](const Entry& at) { return at.address <= address; });
    if (after == entries.begin() || (after - 1)->address < image->start) {
      return KernelSymbol{image, {}};
    }
    return KernelSymbol{image, &names_.items()[(after - 1)->name], (after - 1)->address};
  }

  /// The address of `kHelperBase`; 0 if it is unknown.
  [[nodiscard]] std::uint64_t helper_base() const noexcept { return helper_base_; }

 private:
  struct [[gnu::packed]] Entry {
    std::uint64_t address;
    std::uint32_t name;
  };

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

  /// Lines are `address type name`, then a tab and the module if there is one.
  void add(std::string_view line) {
    const std::uint64_t address = parse_unsigned(take_until(line, ' '), 16).value_or(0);
    const std::string_view type = take_until(line, ' ');
    const std::string_view name = take_until(line, '\t');
    if (name == "_stext") core_.start = address;
    if (name == kHelperBase) helper_base_ = address;
    if (name == "_etext") core_.end = address;
    // BPF addresses are reused, so they are resolved by time elsewhere. `__pfx_` marks padding.
    const bool code = type.find_first_of("tTwW") != std::string_view::npos;
    if (address == 0 || !code || line == "[bpf]" || name.starts_with("__pfx_")) return;
    entries_.push_back({address, static_cast<std::uint32_t>(names_.items().size())});
    names_.append(name);
    names_.push_back('\0');
  }

  Descriptor kallsyms_;
  Descriptor modules_;
  bool read_ = false;
  KernelImage core_;
  std::uint64_t helper_base_ = 0;
  std::vector<KernelImage> module_images_;
  MappedVector<Entry> entries_;
  MappedVector<char> names_;
};

}  // namespace sideband::detail
