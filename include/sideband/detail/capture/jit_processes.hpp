#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/process_table.hpp"
#include "sideband/detail/jit/jit_code.hpp"

namespace sideband::detail {

/// The generated code of the target's processes. For the capture thread.
class JitProcesses {
 public:
  explicit JitProcesses(ProcessTable& processes) noexcept : processes_{&processes} {}

  /// Each process takes up to three.
  void limit_descriptors(std::size_t count) noexcept {
    max_processes_ = std::clamp<std::size_t>(count / 3, 1, 256);
  }

  /// Ready for a sample at `time`.
  JitCode& of(Process& process, Instant time) {
    JitCode& code = *find_or_add(process, 0);
    code.prepare(*process.space, time);
    return code;
  }

  [[nodiscard]] Nanos max_sleep() const noexcept {
    const bool often = std::any_of(all_.begin(), all_.end(),
                                   [](const auto& code) { return code->wants_frequent_reading(); });
    return often ? std::chrono::milliseconds{50} : Nanos::max();
  }

  /// Adds the names that have turned up for earlier samples, and lets go of processes that have
  /// ended.
  void end_batch(CapturedBatch& batch, bool is_last) {
    const Instant deadline = now() + std::chrono::milliseconds{is_last ? 300 : 30};
    for (const auto& code : all_) {
      while (code->read_on() && now() < deadline) {
      }
      add_count(batch.health.gaps, "jit_names_capped", code->take_overflow() ? 1 : 0);
      for (JitCode::Finding& found : code->take_findings()) {
        batch.late_names.push_back(
            {raw(code->process()), found.address, std::move(found.name),
             found.since == Instant::min() ? Nanos{} : to_wall(found.since).time_since_epoch()});
      }
    }
    std::erase_if(all_, [](const auto& code) { return code.use_count() == 1; });
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): `level` bounds it.
  const std::shared_ptr<JitCode>& find_or_add(Process& process, int level) {
    if (process.jit_code) return process.jit_code;
    if (all_.size() >= max_processes_)
      std::erase_if(all_, [](const auto& code) { return code.use_count() == 1; });
    const bool has_room = all_.size() < max_processes_;
    Process* const parent = has_room && level < 4 ? processes_->find(process.parent) : nullptr;
    if (!process.confirmed) processes_->mappings().read_areas(process);
    auto inherited = parent != nullptr && parent->started <= process.started
                         ? find_or_add(*parent, level + 1)
                         : nullptr;
    process.jit_code = std::make_shared<JitCode>(process.id, process.confirmed && has_room,
                                                 std::move(inherited), process.started);
    if (has_room) all_.push_back(process.jit_code);
    return process.jit_code;
  }

  ProcessTable* processes_;
  std::size_t max_processes_ = 0;
  std::vector<std::shared_ptr<JitCode>> all_;
};

}  // namespace sideband::detail
