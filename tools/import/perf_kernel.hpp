#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/bpf/stubs.hpp"
#include "sideband/detail/symbols/frame.hpp"
#include "sideband/detail/symbols/kernel_symbols.hpp"
#include "symbols/debug_files.hpp"

namespace sideband::tool {

/// Names the kernel's addresses in a perf.data file, which may be from another boot or machine.
class PerfKernel {
 public:
  /// `area` is the record of the kernel's own code, whose offset is the address of the symbol that
  /// ends its path. `may_be_running` is for a recording that was made here since the boot.
  PerfKernel(const MemoryArea& area, const std::string& build_id, bool may_be_running)
      : core_{"[kernel.kallsyms]", build_id, area.offset, area.end} {
    const std::string anchor = area.path.substr(area.path.find(']') + 1);
    if (area.offset == 0 || area.offset >= area.end) {
      core_ = {"[kernel.kallsyms]", {}};
      return;
    }
    const bool is_this_build = build_id.empty() ? may_be_running : build_id == kernel_build_id();
    const std::uint64_t running = is_this_build ? address_of(anchor, "/proc") : 0;
    is_running_ = may_be_running && running == area.offset;
    if (is_running_ && build_id.empty()) core_.build_id = kernel_build_id();
    if (build_id.empty() && !is_running_) return;
    folder_ = running != 0 ? "/proc" : DebugFiles::perf_cache_folder(build_id);
    const std::uint64_t in_table = running != 0 ? running : address_of(anchor, folder_);
    has_names_ = in_table != 0;
    if (has_names_) shift_ = in_table - area.offset;
  }

  void add_module(const MemoryArea& area) {
    auto stub = std::make_shared<Stub>();
    stub->name = unknown_code_name(area.path);
    modules_[area.start] = {area.end, std::move(stub)};
  }

  [[nodiscard]] Frame frame(std::uint64_t address) const {
    if (is_running_) return Frame::kernel(address);
    if (core_.start <= address && address < core_.end) return Frame::kernel(address + shift_);
    const auto after = modules_.upper_bound(address);
    const bool in_module = after != modules_.begin() && address < std::prev(after)->second.first;
    return Frame::stub(in_module ? *std::prev(after)->second.second : *unknown_, address);
  }

  /// For the addresses of `frame`.
  [[nodiscard]] KernelSymbols symbols() const { return {has_names_ ? folder_ : kNowhere, core_}; }

  /// For the addresses that BPF programs call.
  [[nodiscard]] KernelSymbols unmoved_symbols() const {
    return is_running_ ? symbols() : no_symbols();
  }

  static KernelSymbols no_symbols() { return KernelSymbols{kNowhere}; }

  [[nodiscard]] bool has_names() const noexcept { return has_names_; }

 private:
  static constexpr const char* kNowhere = "/dev/null";

  static std::uint64_t address_of(std::string_view symbol, const std::string& folder) {
    std::optional<std::uint64_t> address;
    const auto visit = [&](std::string_view line) {
      if (!address && line.substr(line.rfind(' ') + 1) == symbol)
        address = parse_unsigned(take_until(line, ' '), 16);
    };
    if (const auto table = open_regular_file(folder + "/kallsyms"))
      for_each_line(*table, visit, [&] { return address.has_value(); });
    return address.value_or(0);
  }

  static std::shared_ptr<const Stub> make_unknown() {
    auto stub = std::make_shared<Stub>();
    stub->name = "[kernel]";
    return stub;
  }

  KernelImage core_;
  std::string folder_;
  bool is_running_ = false;
  bool has_names_ = false;
  std::uint64_t shift_ = 0;  ///< The kernel's code moves with each boot.
  std::map<std::uint64_t, std::pair<std::uint64_t, std::shared_ptr<const Stub>>> modules_;
  std::shared_ptr<const Stub> unknown_ = make_unknown();
};

}  // namespace sideband::tool
