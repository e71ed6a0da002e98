// Preloaded before the agent, it replaces malloc with one that is locked across a fork, and that
// registers its handlers after the agent's.

#include <pthread.h>

#include <cstddef>
#include <mutex>

extern "C" void* libc_malloc(std::size_t size) __asm__("__libc_malloc");
extern "C" void* libc_calloc(std::size_t count, std::size_t size) __asm__("__libc_calloc");

namespace {

std::mutex allocator_lock;

void release() { allocator_lock.unlock(); }

const int kRegistered = ::pthread_atfork([] { allocator_lock.lock(); }, &release, &release);

}  // namespace

extern "C" void* malloc(std::size_t size) noexcept {
  const std::lock_guard lock{allocator_lock};
  return libc_malloc(size);
}

extern "C" void* calloc(std::size_t nmemb, std::size_t size) noexcept {
  const std::lock_guard lock{allocator_lock};
  return libc_calloc(nmemb, size);
}
