#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "model/amount.hpp"
#include "sideband/detail/bpf/own_names.hpp"
#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// All that the batches say of one program.
struct MergedProgram {
  ProgramInfo info;
  std::string boot_id;
  HostInfo host;
  PartKeys parts;
  Nanos unload_time{};
  std::optional<ProcessRef> loader;
  std::vector<ProcessRef> holders;

  Amount total;  ///< In any process, with the helpers that it calls.
  Amount in_service;
  std::optional<RunCounters> counters;

  /// The better of the two estimates: samples miss time with interrupts off.
  [[nodiscard]] Nanos cost() const {
    return std::max(total.time(), counters ? counters->time : Nanos{});
  }
};

/// Whether it is one of the agent's own filters, which count as the cost of sampling.
inline bool is_of_the_agent(const ProgramInfo& info) {
  return (info.type_name == "perf_event" &&
          (info.name == kProcessFilterName || info.name == kSwitchFilterName)) ||
         (info.type_name == "raw_tracepoint" &&
          (info.name == kForkTrackerName || info.name == kEndTrackerName));
}

/// Whether programs of this type can run with interrupts off, where a timer cannot sample them.
inline bool may_run_with_interrupts_off(const ProgramInfo& info) {
  const std::string& type = info.type_name;
  if (is_of_the_agent(info)) return false;
  return type.find("trac") != std::string::npos || type == "kprobe" || type == "perf_event" ||
         type == "struct_ops";
}

/// Programs by identity. Indexes never change.
class ProgramList {
 public:
  /// Adds a program, or fills in what the list lacks about it. Amounts are not copied. Returns the
  /// program's index.
  std::size_t add(const MergedProgram& facts) {
    const auto [entry, is_new] =
        indexes_.try_emplace(key_of(facts.boot_id, facts.info), programs_.size());
    if (is_new) programs_.emplace_back();
    MergedProgram& known = programs_[entry->second];
    if (is_new || (!known.info.info_read && facts.info.info_read)) {
      known.info = facts.info;
      known.boot_id = facts.boot_id;
      known.host = facts.host;
    }
    if (completeness(facts.parts) > completeness(known.parts)) known.parts = facts.parts;
    if (known.unload_time == Nanos{}) known.unload_time = facts.unload_time;
    if (facts.loader && !is_complete(known.loader)) known.loader = facts.loader;
    if (known.holders.empty()) known.holders = facts.holders;
    return entry->second;
  }

  std::size_t add(const Extension& batch, const ProgramRecord& record) {
    return add({record.info,
                batch.boot_id,
                batch.host,
                record.parts,
                record.unload_time,
                record.loader,
                record.holders,
                {},
                {},
                {}});
  }

  [[nodiscard]] bool contains(const std::string& boot_id, const ProgramInfo& info) const {
    return indexes_.contains(key_of(boot_id, info));
  }

  [[nodiscard]] const std::vector<MergedProgram>& all() const noexcept { return programs_; }
  [[nodiscard]] MergedProgram& operator[](std::size_t index) { return programs_[index]; }

 private:
  /// Boot, id and tag. The load time is left out, since an agent that could not read the program
  /// does not know it.
  using Key = std::tuple<std::string, ProgramId, std::string>;

  static Key key_of(const std::string& boot_id, const ProgramInfo& info) {
    return {boot_id, info.id, info.tag};
  }

  static std::size_t completeness(const PartKeys& parts) {
    return parts.machine_code.bytes.size() + parts.instructions.bytes.size() +
           parts.lines.bytes.size() + parts.btf.bytes.size() + parts.call_targets.bytes.size();
  }

  std::map<Key, std::size_t> indexes_;
  std::vector<MergedProgram> programs_;
};

}  // namespace sideband::tool
