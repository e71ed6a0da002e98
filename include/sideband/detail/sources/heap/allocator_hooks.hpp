#pragma once

#include <sys/mman.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/labels/label_service.hpp"
#include "sideband/detail/os/definitions.hpp"
#include "sideband/detail/os/libc_hooks.hpp"
#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/sources/heap/allocation_sampler.hpp"

namespace sideband::detail {

/// Wraps the application's allocator, whichever library has it. Each hook calls the function that
/// it has replaced, so no block reaches another allocator.
class AllocatorHooks {
 public:
  /// Returns what the user should know. Call it after `AllocationSampler::prepare`.
  static std::string install(std::uint64_t mean) {
    // It allocates while it sets a thread up, and crashes if that thread then calls into it.
    if (under_thread_sanitizer()) return "the heap is not recorded under ThreadSanitizer";
    __atomic_store_n(&LabelService::calls().note_free, &note_free, __ATOMIC_RELEASE);
    __atomic_store_n(&LabelService::calls().note_allocation, &note_allocation, __ATOMIC_RELEASE);
    static const bool wraps = wrap(std::make_index_sequence<kFunctions.size()>{});
    // Otherwise blocks that were freed would look live.
    if (wraps &&
        Definition::of("free").address == reinterpret_cast<void*>(state().originals[kFree]))
      return "the heap is not recorded: a security policy keeps the allocator's symbols read-only";
    AllocationSampler::start(mean);
    return wraps ? ""
                 : "the program has its own malloc, so the heap has only the blocks that it passes "
                   "to sideband::note_allocation";
  }

 private:
  /// Where a function takes its size and its block. None has more than three arguments.
  enum class Shape : std::uint8_t {
    malloc,
    size_first,
    size_second,
    calloc,
    posix_memalign,
    realloc,
    reallocarray,
    free
  };

  struct Function {
    const char* name;
    Shape shape;
  };

  /// Another name for the same address, such as `tc_free`, is wrapped too.
  static constexpr std::array<Function, 37> kFunctions{{
      {"malloc", Shape::malloc},
      {"free", Shape::free},
      {"free_sized", Shape::free},
      {"free_aligned_sized", Shape::free},
      {"dallocx", Shape::free},
      {"sdallocx", Shape::free},
      {"tc_free_sized", Shape::free},
      {"calloc", Shape::calloc},
      {"realloc", Shape::realloc},
      {"rallocx", Shape::realloc},
      {"reallocarray", Shape::reallocarray},
      {"posix_memalign", Shape::posix_memalign},
      {"memalign", Shape::size_second},
      {"aligned_alloc", Shape::size_second},
      {"valloc", Shape::size_first},
      {"pvalloc", Shape::size_first},
      {"mallocx", Shape::size_first},
      {"_Znwm", Shape::size_first},
      {"_ZnwmRKSt9nothrow_t", Shape::size_first},
      {"_ZnwmSt11align_val_t", Shape::size_first},
      {"_ZnwmSt11align_val_tRKSt9nothrow_t", Shape::size_first},
      {"_Znam", Shape::size_first},
      {"_ZnamRKSt9nothrow_t", Shape::size_first},
      {"_ZnamSt11align_val_t", Shape::size_first},
      {"_ZnamSt11align_val_tRKSt9nothrow_t", Shape::size_first},
      {"_ZdlPv", Shape::free},
      {"_ZdlPvm", Shape::free},
      {"_ZdlPvRKSt9nothrow_t", Shape::free},
      {"_ZdlPvSt11align_val_t", Shape::free},
      {"_ZdlPvmSt11align_val_t", Shape::free},
      {"_ZdlPvSt11align_val_tRKSt9nothrow_t", Shape::free},
      {"_ZdaPv", Shape::free},
      {"_ZdaPvm", Shape::free},
      {"_ZdaPvRKSt9nothrow_t", Shape::free},
      {"_ZdaPvSt11align_val_t", Shape::free},
      {"_ZdaPvmSt11align_val_t", Shape::free},
      {"_ZdaPvSt11align_val_tRKSt9nothrow_t", Shape::free},
  }};

  static constexpr std::size_t kFree = 1;
  static_assert(std::string_view{kFunctions[kFree].name} == "free");

  using Word = std::uint64_t;
  static constexpr Word kHugeBlock = Word{1} << 28U;
  static constexpr Word kSlack = Word{1} << 20U;
  using Original = void* (*)(Word, Word, Word);

  struct State {
    std::array<Original, kFunctions.size()> originals;
    void* (*mmap)(void*, std::size_t, int, int, int, off_t);
    int (*munmap)(void*, std::size_t);
    void* (*mremap)(void*, std::size_t, std::size_t, int, void*);
    std::span<const char> allocator;  ///< Its library.
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static void* pointer(Word word) noexcept {
    return reinterpret_cast<void*>(word);  // NOLINT(performance-no-int-to-ptr)
  }

  template <std::size_t... kIndex>
  static bool wrap(std::index_sequence<kIndex...> /*all*/) noexcept {
    const Definition allocator = Definition::of("malloc");
    if (allocator.file == nullptr || allocator.is_in_program()) return false;
    for_each_loaded_object([&](const LoadedObject& object) {
      if (object.contains(allocator.address)) state().allocator = object.extent();
    });
    const std::array hooks{
        make_hook(kFunctions[kIndex].name, &hook<kIndex>, state().originals[kIndex])...,
        make_hook("mmap", &map, state().mmap), make_hook("munmap", &unmap, state().munmap),
        make_hook("mremap", &remap, state().mremap)};
    for (const LibcHook& one : hooks) {
      if (const Definition found = Definition::of(one.name); !found.is_in_program())
        *one.original = found.address;
    }
    redirect_to_hooks(hooks, HookedPointers::also_variables);
    return true;
  }

  /// `new` may throw through these, so they have no destructor to run: the preload library's own
  /// C++ runtime could not run it for the application's exception.
  template <std::size_t kIndex>
  static void* hook(Word first, Word second, Word third) {
    constexpr Shape kShape = kFunctions[kIndex].shape;
    if constexpr (kShape == Shape::free) {
      if (AllocationSampler::may_have(pointer(first))) [[unlikely]]
        return release(first, second, third, state().originals[kIndex]);
      return state().originals[kIndex](first, second, third);
    } else if constexpr (kShape == Shape::malloc) {
      if (AllocationSampler::passes(HookThread::own(), first))
        return state().originals[kIndex](first, second, third);
    }
    return allocate<kShape>(first, second, third, state().originals[kIndex],
                            __builtin_return_address(0));
  }

  [[gnu::noinline]] static void* release(Word block, Word second, Word third, Original original) {
    AllocationSampler::forget(pointer(block));
    return original(block, second, third);
  }

  template <Shape kShape>
  [[gnu::noinline]] static void* allocate(Word first, Word second, Word third, Original original,
                                          const void* returns_to) {
    using enum Shape;
    if (kShape == realloc || kShape == reallocarray) AllocationSampler::forget(pointer(first));
    Word size = kShape == size_second || kShape == realloc ? second : first;
    if (kShape == calloc) size = first * second;
    if (kShape == reallocarray) size = second * third;
    if (kShape == posix_memalign) size = third;

    // One function may call another, as `new` calls `malloc`, and only one of them may count. So
    // the inner one gets a countdown that it cannot use up, or for a huge block one that it surely
    // does.
    HookThread& thread = HookThread::own();
    const Word left = std::exchange(thread.bytes_left, size < kHugeBlock ? 2 * size + kSlack : 0);
    const Word random = thread.random;
    void* const result = original(first, second, third);
    if (thread.random != random && size >= kHugeBlock) return result;
    thread.bytes_left = left;

    const void* block = result;
    if (kShape == posix_memalign)
      block = static_cast<int>(HookThread::number(result)) == 0
                  ? *static_cast<void**>(pointer(first))
                  : nullptr;
    AllocationSampler::count(block, size, returns_to);
    return result;
  }

  /// An arena's first block may have the address of the arena itself.
  static const void* noted(const void* block) noexcept {
    return pointer(HookThread::number(block) | Word{1} << 62U);
  }

  static void note_allocation(const void* block, std::size_t size) noexcept {
    if (block != nullptr) AllocationSampler::count(noted(block), size, __builtin_return_address(0));
  }

  static void note_free(const void* block) noexcept { AllocationSampler::forget(noted(block)); }

  /// What the allocator maps, it hands out as blocks.
  static bool is_applications(const void* returns_to) noexcept {
    return HookThread::number(returns_to) - HookThread::number(state().allocator.data()) >=
           state().allocator.size();
  }

  /// A mapping that only reserves addresses does not count.
  static void* map(void* at, std::size_t size, int protection, int flags, int fd, off_t offset) {
    if ((flags & MAP_FIXED) != 0) AllocationSampler::forget_mapping(at, size);
    void* const start = state().mmap(at, size, protection, flags, fd, offset);
    if (start != MAP_FAILED && (protection & PROT_WRITE) != 0 &&
        (flags & (MAP_ANONYMOUS | MAP_NORESERVE)) == MAP_ANONYMOUS &&
        is_applications(__builtin_return_address(0)))
      AllocationSampler::count_mapping(start, size, __builtin_return_address(0));
    return start;
  }

  static int unmap(void* start, std::size_t size) {
    AllocationSampler::forget_mapping(start, size);
    return state().munmap(start, size);
  }

  static void* remap(void* old, std::size_t old_size, std::size_t size, int flags, void* wanted) {
    const bool was_sampled = old_size != 0 && AllocationSampler::forget_mapping(old, old_size);
    if ((flags & MREMAP_FIXED) != 0) AllocationSampler::forget_mapping(wanted, size);
    void* const start = state().mremap(old, old_size, size, flags, wanted);
    const bool failed = start == MAP_FAILED;
    if (was_sampled)
      AllocationSampler::count_mapping(failed ? old : start, failed ? old_size : size,
                                       __builtin_return_address(0));
    return start;
  }
};

}  // namespace sideband::detail
