#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/symbols/source_lines.hpp"
#include "sideband/detail/symbols/symbol_sources.hpp"

namespace sideband::detail {

/// Names the functions of one module by asking the symbol sources in order. For one thread. The
/// module outlives all use of this object.
class ModuleSymbols {
 public:
  /// Opens the sources up to the first symbol table, which is the slow part. A later source is
  /// opened only for an address that no earlier one covers.
  ModuleSymbols(const Module& module, const std::vector<std::string>& debug_dirs,
                std::span<const SymbolSourceEntry> sources = kSymbolSources)
      : files_{module, debug_dirs}, unopened_{sources} {
    while (symbol_table_ == nullptr && !unopened_.empty()) open_next_source();
  }

  ModuleSymbols(const ModuleSymbols&) = delete;
  ModuleSymbols& operator=(const ModuleSymbols&) = delete;

  /// Valid until the next call.
  const FunctionName& name_at(std::uint64_t address) {
    if (const auto known = names_by_address_.find(address); known != names_by_address_.end())
      return *known->second;
    if (name_bytes_ > kMaxNameBytes) {
      names_.clear();
      names_by_address_.clear();
      name_bytes_ = 0;
    }
    const auto [source, start] = find(address);
    name_bytes_ += kBytesForAddress;
    return *(names_by_address_[address] =
                 source != nullptr ? &cached_name(*source, start, address) : &uncovered_);
  }

  /// The start of the function that covers `address`.
  std::optional<std::uint64_t> start_at(std::uint64_t address) {
    const auto [source, start] = find(address);
    return source != nullptr ? std::optional{start} : std::nullopt;
  }

  /// Whether a function of the symbol table starts at `address`.
  [[nodiscard]] bool starts_function(std::uint64_t address) const {
    return symbol_table_ != nullptr && symbol_table_->function_start(address) == address;
  }

  /// Reads the module's DWARF, or else its debug file's. See `DebugInfo::open` for the errors.
  Result<void> read_lines(std::uint64_t max_bytes, DebugInfo::Fetcher fetch = nullptr) {
    const ElfImage* const image = files_.image();
    if (image == nullptr) return Error{"it has no debug info", ENODATA};
    const ElfImage* const debug_file = has_dwarf(*image) ? nullptr : files_.debug_file();
    auto info = DebugInfo::open(debug_file != nullptr ? *debug_file : *image, max_bytes, fetch);
    lacks_lines_ = !info && info.error().code != ENODATA;
    if (!info) return info.error();
    line_bytes_ = info->bytes();
    lines_.emplace(std::move(*info));
    return {};
  }

  /// The memory that `read_lines` took.
  [[nodiscard]] std::uint64_t line_bytes() const noexcept { return line_bytes_; }

  /// Whether the module has lines that could not be read.
  [[nodiscard]] bool lacks_lines() const noexcept { return lacks_lines_; }

  /// Null unless `read_lines` has succeeded. Valid until the next call.
  const SourcePlace* place_at(std::uint64_t address) {
    return lines_ ? &lines_->at(address) : nullptr;
  }

 private:
  static constexpr std::size_t kMaxNameBytes = std::size_t{4} << 20U;
  static constexpr std::size_t kBytesForAddress =
      256;  ///< More than it takes, so that few are kept.

  /// The source that knows the function best, or null, and the function's start.
  std::pair<SymbolSource*, std::uint64_t> find(std::uint64_t address) {
    SymbolSource* best = nullptr;
    std::uint64_t best_start = 0;
    for (std::size_t index = 0; index < sources_.size() || open_next_source(); ++index) {
      const auto start = sources_[index]->function_start(address);
      if (!start || (best != nullptr && *start <= best_start)) continue;
      best = sources_[index].get();
      best_start = *start;
      if (best->knows_end(address)) break;
    }
    return {best, best_start};
  }

  /// Appends the next source that has something for this module. False if none is left.
  bool open_next_source() {
    while (!unopened_.empty()) {
      const SymbolSourceEntry entry = unopened_.front();
      unopened_ = unopened_.subspan(1);
      std::unique_ptr<SymbolSource> source = entry.open(files_);
      if (!source) continue;
      sources_.push_back(std::move(source));
      if (entry.is_symbol_table && symbol_table_ == nullptr) symbol_table_ = sources_.back().get();
      return true;
    }
    return false;
  }

  const FunctionName& cached_name(SymbolSource& source, std::uint64_t start,
                                  std::uint64_t address) {
    FunctionName& cached = names_[start];
    if (!cached.name.empty()) return cached;
    cached = source.function_name(address);
    if (cached.name.empty())
      cached.name = concat(base_name(files_.module().path), "+0x", hex(start));
    name_bytes_ += sizeof cached + cached.name.size() + cached.system_name.size();
    return cached;
  }

  ModuleFiles files_;
  std::span<const SymbolSourceEntry> unopened_;
  std::vector<std::unique_ptr<SymbolSource>> sources_;
  SymbolSource* symbol_table_ = nullptr;  ///< One of `sources_`.
  std::optional<SourceLines> lines_;
  std::uint64_t line_bytes_ = 0;
  bool lacks_lines_ = false;
  std::unordered_map<std::uint64_t, FunctionName> names_;  ///< By the function's start.
  std::unordered_map<std::uint64_t, const FunctionName*> names_by_address_;
  std::size_t name_bytes_ = 0;
  FunctionName uncovered_{unknown_code_name(files_.module().path), {}};
};

}  // namespace sideband::detail
