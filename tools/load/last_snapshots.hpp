#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "filter/slice.hpp"
#include "load/merged_profile.hpp"
#include "model/compact.hpp"
#include "model/samples.hpp"

namespace sideband::tool {

/// Keeps the last snapshot of each process. A child that has ended has its last in an earlier batch
/// than its agent.
class LastSnapshots {
 public:
  /// It may exchange `batch` for one that is no longer needed.
  void offer(Profile& batch) {
    const auto [entry, is_new] = latest_.try_emplace(ProcessName::of(batch));
    if (is_new || end_of(batch) >= end_of(entry->second)) std::swap(entry->second, batch);
    if (is_new) return;
    for (const ProcessMemory& child : batch.extension->memory) {
      if (!has(entry->second, child.pid)) keep_child(batch, child);
    }
  }

  /// Calls `visit` with each, which may change it.
  template <class Visit>
  void for_each(Visit visit) {
    for (auto& [name, batch] : ended_) {
      if (!has(latest_[ProcessName::of(batch)], name.pid)) visit(batch);
    }
    for (auto& [name, batch] : latest_) visit(batch);
  }

 private:
  static bool has(const Profile& batch, std::uint32_t pid) {
    const std::vector<ProcessMemory>& all = batch.extension->memory;
    return pid == batch.extension->process.pid ||
           std::any_of(all.begin(), all.end(),
                       [&](const ProcessMemory& at) { return at.pid == pid; });
  }

  void keep_child(const Profile& batch, const ProcessMemory& child) {
    ProcessName name = ProcessName::of(batch);
    name.pid = child.pid;
    const auto known = ended_.find(name);
    if (known != ended_.end() ? end_of(known->second) > end_of(batch)
                              : ended_.size() >= kMaxListedProcesses)
      return;
    Profile part = batch;
    std::vector<bool> wanted;
    for (const Sample& sample : batch.samples)
      wanted.push_back(child_of(batch, sample) == child.pid);
    slice_batch(part, wanted, {});
    part.extension->memory = {child};
    part.extension->health.samples = part.samples.size();
    ended_.insert_or_assign(name, without_unused(std::move(part)));
  }

  std::map<ProcessName, Profile> latest_;  ///< By the agent's process.
  std::map<ProcessName, Profile> ended_;
};

}  // namespace sideband::tool
