#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "sideband/detail/labels/label_slot.hpp"
#include "sideband/detail/labels/label_writer.hpp"
#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// Implements the calls of `labels.hpp`. Any destructor may use labels, even at exit, so nothing
/// here is ever freed except a thread's own writer.
class LabelService {
 public:
  /// Starts logging. Returns null if memory has run out. Call it on an application thread.
  static LabelPool* start(bool in_forked_child) noexcept {
    Shared& state = shared();
    if (state.pool == nullptr && !create(state)) return nullptr;
    LabelPool& pool = *state.pool;
    if (state.process != own_process()) ::madvise(&pool, sizeof pool, MADV_DONTNEED);
    state.process = own_process();
    if (pool.epoch.load() == 0) pool.epoch.store(++state.epochs);
    pool.active.store(true);
    if (own_writer() != nullptr) own_writer()->log_again();
    static constexpr SidebandLabelCalls kCalls{sizeof(SidebandLabelCalls), &push, &pop, &read,
                                               &write};
    if (!in_forked_child) publish_label_calls(kCalls);
    return &pool;
  }

  static void stop() noexcept {
    if (shared().pool != nullptr) shared().pool->active.store(false);
  }

 private:
  struct Shared {
    LabelPool* pool;
    pthread_key_t key;
    TaskId process;
    std::uint32_t epochs;
  };

  static Shared& shared() noexcept {
    static constinit Shared state{};
    return state;
  }

  static LabelWriter*& own_writer() noexcept {
    static constinit thread_local LabelWriter* writer = nullptr;
    return writer;
  }

  static bool create(Shared& state) noexcept {
    void* const memory = ::mmap(nullptr, sizeof(LabelPool), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return false;
    const auto on_exit = [](void* /*value*/) { delete std::exchange(own_writer(), nullptr); };
    if (::pthread_key_create(&state.key, on_exit) != 0) {
      ::munmap(memory, sizeof(LabelPool));
      return false;
    }
    ::madvise(memory, sizeof(LabelPool), MADV_WIPEONFORK);
    ::madvise(memory, sizeof(LabelPool), MADV_NOHUGEPAGE);
    state.pool = static_cast<LabelPool*>(memory);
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
    const int saved_errno = errno;
    own = new (std::nothrow) LabelWriter{*shared().pool};
    ::pthread_setspecific(shared().key, own);
    errno = saved_errno;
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
