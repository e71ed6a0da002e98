#pragma once

#include <cstdint>

#include "sideband/detail/capture/capture_context.hpp"

namespace sideband::detail {

/// Adds a sample of the target that stands for so much CPU time.
inline void add_cpu_sample(CaptureContext& context, const RawStack& stack, const SampleOwner& owner,
                           const ThreadLabels& labels, Nanos time) {
  const auto frames = context.target.stacks.frames(stack, context.target.settled);
  BatchBuilder& batch = context.main_batch();
  if (batch.add({frames, stack.cut, owner, labels, stack.time, time.count()}))
    batch.health().sampled_cpu += time;
}

/// The longest sleep of an agent that has just started. A short run may have deep stacks or
/// generated code, and both need the agent to see them early.
inline Nanos first_sleeps(Instant start) noexcept {
  const Nanos age = now() - start;
  return age > std::chrono::seconds{1} ? Nanos::max()
                                       : std::max<Nanos>(age / 2, std::chrono::milliseconds{25});
}

/// Books a sample to its process, which goes by the name of its main thread.
inline void book_sample(Process& process, const SampleOwner& owner, Nanos time) {
  process.cpu.sampled += time;
  if (owner.thread() == process.id && process.name != owner.name()) process.name = owner.name();
}

}  // namespace sideband::detail
