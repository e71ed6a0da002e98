#pragma once

#include <string>
#include <vector>

#include "sideband/detail/config/live_settings.hpp"
#include "sideband/detail/os/fork_lock.hpp"
#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/sources/heap/allocator_hooks.hpp"
#include "sideband/detail/sources/locks/lock_hooks.hpp"

namespace sideband::detail {

/// Wraps the allocator and the locks, as far as the settings ask for that. Returns what the user
/// should know. Call it on a thread of the application's.
inline std::vector<std::string> start_call_hooks(const LiveSettings& settings) {
  if (settings.heap == 0) AllocationSampler::stop();
  if (!settings.locks) ContentionSampler::stop();
  if (settings.heap == 0 && !settings.locks) return {};
  if (!HookThread::find_offset(thread_local_bytes()))
    return {
        "the heap and locks are not recorded: this copy of the agent is in a library that was "
        "loaded later; link libsideband.so"};
  std::vector<std::string> notes;
  if (settings.locks) {
    const Result<void> started = ContentionSampler::start();
    notes.push_back(started ? LockHooks::install()
                            : concat("locks are not recorded: ", started.error().message));
    if (!notes.back().empty()) ContentionSampler::stop();
  }
  if (settings.heap != 0) {
    notes.push_back(LiveCells::exist() ? AllocatorHooks::install(settings.heap)
                                       : "the heap is not recorded: no memory for its tables");
  }
  std::erase(notes, "");
  return notes;
}

/// The same for a thread of the agent's, which a fork must not catch inside the loader.
inline std::vector<std::string> change_call_hooks(const LiveSettings& settings) {
  if (settings.heap == AllocationSampler::mean() &&
      settings.locks == ContentionSampler::is_started())
    return {};
  ForkLock<LibcHook>::install();
  if (const ForkLock<LibcHook> lock; lock && !Membership::is_silenced())
    return start_call_hooks(settings);
  return {"the heap and locks cannot be switched: the process is forking, or in a sandbox"};
}

/// The hooks stay, and only pass their calls on.
inline void stop_call_hooks() noexcept {
  AllocationSampler::stop();
  ContentionSampler::stop();
}

}  // namespace sideband::detail
