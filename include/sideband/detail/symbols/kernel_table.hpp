#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/cache_folder.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/mapped_vector.hpp"

namespace sideband::detail {

/// The functions of kallsyms, by address. Reading them takes up to 0.1 s and 5 MiB, so one agent
/// stores the table in the shared cache, and all then look up their few addresses in that file.
class KernelTable {
 public:
  struct Head {
    std::uint64_t text_start = 0;
    std::uint64_t text_end = 0;
    std::uint64_t helper_base = 0;
    std::uint64_t entries = 0;
    std::uint64_t name_bytes = 0;
  };

  struct Function {
    std::uint64_t start = 0;
    std::uint64_t end = 0;  ///< Where the next one starts.
    std::string name;
  };

  /// Has no functions if `should_stop` ends the reading early.
  static KernelTable read(const Descriptor& kallsyms, const ShouldStop& should_stop) {
    KernelTable table;
    bool cut_short = false;
    for_each_line(
        kallsyms, [&](std::string_view line) { table.add(line); },
        [&] { return cut_short = should_stop && should_stop(); });
    if (cut_short) table.entries_.clear();
    // The kernel's own symbols come in order, and only modules' do not.
    const auto lower = [](const Entry& left, const Entry& right) {
      return left.address < right.address;
    };
    const std::span<Entry> entries = table.entries_.items();
    const auto unsorted = std::is_sorted_until(entries.begin(), entries.end(), lower);
    std::stable_sort(unsorted, entries.end(), lower);
    std::inplace_merge(entries.begin(), unsorted, entries.end(), lower);
    table.head_.entries = entries.size();
    table.head_.name_bytes = table.names_.items().size();
    return table;
  }

  /// The stored table, if it is whole and was stored with this `key`.
  static std::optional<KernelTable> open(const CacheFolder& cache, const std::string& key) {
    auto file = cache.open_file(kFileName);
    if (!file) return std::nullopt;
    const std::string start = read_at(file->get(), 0, key.size() + sizeof(Head));
    if (start.size() != key.size() + sizeof(Head) || !start.starts_with(key)) return std::nullopt;
    KernelTable table;
    const Head& head = table.head_ = load<Head>(start, key.size());
    struct stat status {};
    if (head.entries > UINT32_MAX || ::fstat(file->get(), &status) != 0 ||
        start.size() + head.entries * sizeof(Entry) + head.name_bytes !=
            static_cast<std::uint64_t>(status.st_size))
      return std::nullopt;
    table.file_ = std::move(*file);
    table.entries_at_ = start.size();
    return table;
  }

  /// For a table that was read from kallsyms.
  [[nodiscard]] bool store(const CacheFolder& cache, const std::string& key) const {
    cache.remove_unfinished(kFileName);
    return head_.entries != 0 &&
           cache.publish(kFileName, {key, bytes_of(head_), entry_bytes(), name_bytes()});
  }

  [[nodiscard]] const Head& head() const noexcept { return head_; }

  /// The last one that starts at or before `address`.
  [[nodiscard]] std::optional<Function> function_before(std::uint64_t address) const {
    // The first steps of each search are the same, so those entries are kept. The rest is one read.
    constexpr std::uint64_t kAtOnce = 128;
    std::uint64_t low = 0;
    std::uint64_t high = head_.entries;
    while (high - low > kAtOnce) {
      const std::uint64_t middle = low + (high - low) / 2;
      const auto [step, is_new] = steps_.try_emplace(middle);
      if (is_new) step->second = load_entry(read_entries(middle, middle + 1), 0).address;
      (step->second <= address ? low : high) = middle;
    }
    const std::string entries = read_entries(low, std::min(high + 1, head_.entries));
    std::size_t next = 0;
    while (load_entry(entries, next).address <= address && next * sizeof(Entry) < entries.size())
      ++next;
    if (next == 0) return std::nullopt;
    const Entry found = load_entry(entries, next - 1);
    return Function{found.address, load_entry(entries, next).address, name_at(found.name)};
  }

 private:
  static constexpr const char* kFileName = "kallsyms.1";
  static constexpr std::size_t kMaxName = 512;

  struct [[gnu::packed]] Entry {
    std::uint64_t address;
    std::uint32_t name;
  };

  [[nodiscard]] Bytes entry_bytes() const noexcept {
    return {reinterpret_cast<const char*>(entries_.items().data()), entries_.items().size_bytes()};
  }

  [[nodiscard]] Bytes name_bytes() const noexcept {
    return {names_.items().data(), names_.items().size()};
  }

  [[nodiscard]] std::string read_entries(std::uint64_t first, std::uint64_t end) const {
    const std::uint64_t size = (end - first) * sizeof(Entry);
    if (!file_) return std::string{entry_bytes().substr(first * sizeof(Entry), size)};
    return read_at(file_.get(), entries_at_ + first * sizeof(Entry), size);
  }

  /// Past their end, it has the highest address.
  static Entry load_entry(Bytes entries, std::size_t index) noexcept {
    if ((index + 1) * sizeof(Entry) > entries.size()) return {UINT64_MAX, 0};
    return load<Entry>(entries, index * sizeof(Entry));
  }

  [[nodiscard]] std::string name_at(std::uint32_t offset) const {
    if (!file_) return std::string{until_nul(name_bytes().substr(offset))};
    return std::string{until_nul(
        read_at(file_.get(), entries_at_ + head_.entries * sizeof(Entry) + offset, kMaxName))};
  }

  /// Lines are `address type name`, then a tab and the module if there is one.
  void add(std::string_view line) {
    const std::uint64_t address = parse_unsigned(take_until(line, ' '), 16).value_or(0);
    const std::string_view type = take_until(line, ' ');
    const std::string_view name = take_until(line, '\t');
    if (name == "_stext") head_.text_start = address;
    if (name == kHelperBase) head_.helper_base = address;
    if (name == "_etext") head_.text_end = address;
    // BPF addresses are reused, so they are resolved by time elsewhere. `__pfx_` marks padding.
    const bool code = type.find_first_of("tTwW") != std::string_view::npos;
    if (address == 0 || !code || line == "[bpf]" || name.starts_with("__pfx_")) return;
    entries_.push_back({address, static_cast<std::uint32_t>(names_.items().size())});
    names_.append(name);
    names_.push_back('\0');
  }

  Head head_;
  Descriptor file_;  ///< If it is open, it has the entries and then the names.
  std::uint64_t entries_at_ = 0;
  MappedVector<Entry> entries_;
  MappedVector<char> names_;
  mutable std::unordered_map<std::uint64_t, std::uint64_t> steps_;  ///< Addresses, by entry.
};

}  // namespace sideband::detail
