// A program with an allocator of its own, which keeps 32 MiB and frees as much.

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <sideband/heap.hpp>

#include "burn.hpp"

extern "C" {

// It never uses memory again, and its blocks start as zeros.
WORKLOAD_FUNCTION void* malloc(std::size_t size) noexcept {
  static char* const start =
      static_cast<char*>(::mmap(nullptr, std::size_t{1} << 32U, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  static std::atomic<std::size_t> used{0};
  char* const block = start + used.fetch_add((size + 31) / 16 * 16) + 16;
  std::memcpy(block - sizeof size, &size, sizeof size);
  sideband::note_allocation(block, size);
  return block;
}

WORKLOAD_FUNCTION void free(void* ptr) noexcept { sideband::note_free(ptr); }

void* calloc(std::size_t nmemb, std::size_t size) noexcept {
  void* (*volatile const allocate)(std::size_t) = &malloc;
  return allocate(nmemb * size);
}

void* realloc(void* ptr, std::size_t size) noexcept {
  std::size_t old_size = 0;
  if (ptr != nullptr) std::memcpy(&old_size, static_cast<char*>(ptr) - sizeof size, sizeof size);
  void* const block = malloc(size);
  if (ptr != nullptr) std::memcpy(block, ptr, old_size < size ? old_size : size);
  free(ptr);
  return block;
}
}

namespace workload {

template <bool kFrees>
WORKLOAD_FUNCTION void allocate() {
  for (int round = 0; round < 32; ++round) {
    void* block = malloc(std::size_t{1} << 20U);
    asm volatile("" : "+r"(block));
    if (kFrees) free(block);
  }
}

}  // namespace workload

int main() {
  workload::allocate<false>();
  workload::allocate<true>();
  workload::burn(0.1);
}
