#pragma once

#include <string>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/sources/heap/allocator_hooks.hpp"
#include "sideband/detail/sources/locks/lock_hooks.hpp"

namespace sideband::detail {

/// Wraps the allocator and the locks, as far as the settings ask for that. Returns what the user
/// should know. Call it on a thread of the application's.
inline std::vector<std::string> start_call_hooks(const Config& config) {
  if (config.heap == 0 && !config.locks) return {};
  if (!HookThread::find_offset(thread_local_bytes()))
    return {
        "the heap and locks are not recorded: this copy of the agent is in a library that was "
        "loaded later; link libsideband.so"};
  std::vector<std::string> notes;
  if (config.locks) {
    const Result<void> started = ContentionSampler::start();
    notes.push_back(started ? LockHooks::install()
                            : concat("locks are not recorded: ", started.error().message));
  }
  if (config.heap != 0) {
    const Result<void> started = AllocationSampler::prepare(sharing_of(config));
    notes.push_back(started ? AllocatorHooks::install(config.heap)
                            : concat("the heap is not recorded: ", started.error().message));
  }
  std::erase(notes, "");
  return notes;
}

/// The hooks stay, and only pass their calls on.
inline void stop_call_hooks() noexcept {
  AllocationSampler::stop();
  ContentionSampler::stop();
}

}  // namespace sideband::detail
