#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>

#include "sideband/detail/capture/capture_context.hpp"
#include "sideband/detail/tree/tree_memory.hpp"

namespace sideband::detail {

/// A sampled call. It is valid until the next one.
struct Call {
  const PoolRecord& record;
  Process& process;
  const SampleOwner& owner;
  RawStack& stack;  ///< From the hook's caller up.
};

/// Reads what `CallWriter` has left in the pools for one feature. For the capture thread. A record
/// may be anything that a child has written.
class CallReader {
 public:
  static constexpr Nanos kMaxSleep = std::chrono::milliseconds{250};

  /// Empty if the target has those pools; otherwise why it has not.
  static std::string why_not(const Target& target) {
    return target.options.tree != nullptr ? "" : "that needs an agent inside the process";
  }

  CallReader(Target& target, PoolRecord::Kind kind) noexcept
      : target_{&target}, pools_{target.options.tree->call_pools(kind)} {}

  /// Calls `visit(call)` for those up to `until`, and counts the lost ones in `batch`.
  template <class Visit>
  void drain(Instant until, BatchBuilder& batch, Visit visit) {
    const bool cleans = until >= cleaned_at_ + std::chrono::seconds{5};
    if (cleans) cleaned_at_ = until;
    for (SamplePool& pool : pools_) {
      pool.read([&](const PoolRecord& record, Bytes data) {
        const Instant time{Nanos{std::max<std::int64_t>(record.nanos, 0)}};
        if (until < time && time <= now()) return false;
        Process* const process = target_->processes.find_or_adopt(record.process);
        if (process == nullptr || !is_believable(record.call)) {
          batch.count_lost("malformed", 1);
          return true;
        }
        const SampleOwner owner{Scope::self, record.thread, until_nul(bytes_of(record.name)),
                                target_->child_id(process->id)};
        visit(Call{record, *process, owner,
                   read_stack(record, data, *process, std::min(time, until))});
        return true;
      });
      batch.count_lost("ring_full", pool.take_lost());
      if (cleans) pool.free_abandoned();
    }
  }

  /// Call it at the end of a batch.
  void note_sandboxes(Health& health) const {
    for (const auto& [id, process] : target_->processes.all()) {
      if (process.member != nullptr && (process.member->flags.load() & Member::kSandboxed) != 0)
        return add_note(health,
                        "a process has stopped recording these, since it has added a strict "
                        "seccomp filter or reset its signals");
    }
  }

 private:
  static bool is_believable(const CallDetails& call) noexcept {
    constexpr std::int64_t kMost = std::int64_t{1} << 46U;
    return call.count >= 0 && call.count < kMost && call.value > 0 && call.value < kMost;
  }

  RawStack& read_stack(const PoolRecord& record, Bytes data, Process& process, Instant time) {
    constexpr std::ptrdiff_t kMaxOwnFrames = 16;
    const bool is_full = data.size() == target_->options.tree->stack_bytes() ||
                         data.size() == SamplePool::kLargeBytes;
    RawStack& stack = target_->read_stack(
        process, ThreadState{Registers::from_context(record.context), data, is_full, time}, time);
    const CodeAddress caller = process.space->find(record.call.returns_to - 1, time);
    const auto last = stack.user.begin() + std::min(std::ssize(stack.user), kMaxOwnFrames);
    const auto first = std::find_if(stack.user.begin(), last, [&](const CodeAddress& at) {
      return at.address == caller.address;
    });
    if (first != last) stack.user.erase(stack.user.begin(), first);
    return stack;
  }

  Target* target_;
  std::span<SamplePool> pools_;
  Instant cleaned_at_;
};

}  // namespace sideband::detail
