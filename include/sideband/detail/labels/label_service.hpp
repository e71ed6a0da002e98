#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "sideband/detail/labels/label_slot.hpp"
#include "sideband/detail/labels/label_writer.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/saved_errno.hpp"

namespace sideband::detail {

/// Implements the calls of `labels.hpp`. Any destructor may use labels, even at exit, so nothing
/// here is ever freed except a thread's own writer.
class LabelService {
 public:
  /// Starts logging for a new tree. Returns null if memory has run out. Call it on an application
  /// thread.
  static LabelPool* start(Sharing sharing) {
    Shared& state = shared();
    if (state.pool == nullptr && !create(state, sharing)) return nullptr;
    // Other processes may still be using the old pool, under another agent.
    if (state.shared_with_others.exchange(false) || state.gate->epoch.load() == 0 ||
        state.sharing != sharing) {
      state.sharing = sharing;
      if (state.epochs != 0 && !state.pool->memory().replace(sharing)) return nullptr;
      state.gate->epoch.store(++state.epochs);
    }
    open_gate();
    publish_label_calls(calls());
    return state.pool;
  }

  static SidebandLabelCalls& calls() noexcept {
    static constinit SidebandLabelCalls table{sizeof table, &push,   &pop,   &read,
                                              &write,       nullptr, nullptr};
    return table;
  }

  static void before_fork() noexcept { shared().shared_with_others.store(true); }

  /// The child logs to its parent's pool, beginning with the labels that it has inherited.
  static void continue_in_child() noexcept {
    Shared& state = shared();
    if (state.pool == nullptr) return;
    state.gate->epoch.store(++state.epochs);
    open_gate();
  }

  static void stop() noexcept {
    if (shared().pool != nullptr) shared().gate->active.store(false);
  }

 private:
  struct Shared {
    LabelPool* pool = nullptr;
    LabelGate* gate = nullptr;
    pthread_key_t key = 0;
    std::uint32_t epochs = 0;
    Sharing sharing = Sharing::none;
    std::atomic<bool> shared_with_others{false};
  };

  static void open_gate() noexcept {
    shared().gate->active.store(true);
    if (own_writer() != nullptr) own_writer()->log_again();
  }

  static Shared& shared() noexcept {
    static constinit Shared state{};
    return state;
  }

  static LabelWriter*& own_writer() noexcept {
    static constinit thread_local LabelWriter* writer = nullptr;
    return writer;
  }

  static bool create(Shared& state, Sharing sharing) {
    auto pool = LabelPool::create(sharing);
    auto gate = MappedMemory::anonymous(page_size());
    const auto on_exit = [](void* /*value*/) { delete std::exchange(own_writer(), nullptr); };
    if (!pool || !gate || ::pthread_key_create(&state.key, on_exit) != 0) return false;
    ::madvise(gate->data(), page_size(), MADV_WIPEONFORK);
    state.pool = pool.release();
    state.gate = reinterpret_cast<LabelGate*>(gate->data());
    gate->abandon();
    return true;
  }

  /// Null if memory has run out.
  static LabelWriter* writer() noexcept {
    LabelWriter* const own = own_writer();
    return own != nullptr ? own : make_writer();
  }

  [[gnu::noinline]] static LabelWriter* make_writer() noexcept {
    // The application's allocator may use a label too.
    static constinit thread_local volatile bool making = false;
    if (making) return nullptr;
    making = true;
    LabelWriter*& own = own_writer();
    const SavedErrno saved;
    own = new (std::nothrow) LabelWriter{*shared().pool, *shared().gate};
    ::pthread_setspecific(shared().key, own);
    making = false;
    return own;
  }

  [[gnu::flatten]] static std::uint64_t push(const char* key, std::size_t key_size,
                                             const char* value, std::size_t value_size) noexcept {
    LabelWriter* const own = writer();
    return raw(own != nullptr ? own->push({key, key_size}, {value, value_size})
                              : LabelToken::unlogged);
  }

  [[gnu::flatten]] static void pop(std::uint64_t pushed) noexcept {
    if (LabelWriter* const own = own_writer()) own->pop(LabelToken{pushed});
  }

  static std::size_t read(char* into, std::size_t room) noexcept {
    return own_writer() != nullptr ? own_writer()->read(into, room) : 0;
  }

  static void write(const char* bytes, std::size_t size) noexcept {
    if (LabelWriter* const own = size != 0 ? writer() : own_writer()) own->write({bytes, size});
  }
};

}  // namespace sideband::detail
