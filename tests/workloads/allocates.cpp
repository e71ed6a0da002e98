// allocates CASE [LIBRARY]: allocates known amounts.

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <sideband/labels.hpp>
#include <string_view>
#include <thread>
#include <vector>

#include "burn.hpp"

// NOLINTBEGIN(clang-analyzer-unix.Malloc, clang-analyzer-cplusplus.NewDeleteLeaks): it leaks on
// purpose.
namespace workload {

constexpr std::size_t kMiB = std::size_t{1} << 20U;
constexpr std::align_val_t kAligned{64};

template <class Pointer>
[[gnu::always_inline]] inline Pointer used(Pointer block) {
  asm volatile("" : "+r"(block) : : "memory");
  return block;
}

template <std::size_t kSize, bool kFrees>
WORKLOAD_FUNCTION void blocks(std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kSize) {
    void* const block = used(std::malloc(kSize));
    if (kFrees) std::free(block);
  }
}

void known() {
  const sideband::Label route{"route", "/leak"};
  blocks<64, false>(32 * kMiB);
  blocks<4 * kMiB, false>(64 * kMiB);
  blocks<1024, true>(48 * kMiB);
}

[[gnu::always_inline]] inline void* map(std::size_t size, int protection = PROT_READ | PROT_WRITE) {
  return ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/// As C libraries keep it.
void (*volatile stored_free)(void*) = &std::free;

/// Each way gets three blocks of 16 MiB, and frees two.
template <class Allocate, class Free>
WORKLOAD_FUNCTION void way(const char* name, Allocate allocate, Free free) {
  const sideband::Label label{"way", name};
  for (int round = 0; round < 3; ++round) {
    void* const block = used(allocate(16 * kMiB));
    if (round != 0) free(block, 16 * kMiB);
  }
}

void ways() {
  using Size = std::size_t;
  const auto plain = [](void* block, Size) { std::free(block); };
  way(
      "malloc", [](Size size) { return std::malloc(size); },
      [](void* block, Size) { stored_free(block); });
  way(
      "calloc", [](Size size) { return std::calloc(size / 8, 8); }, plain);
  way(
      "realloc", [](Size size) { return std::realloc(used(std::malloc(1)), size); }, plain);
  way(
      "reallocarray", [](Size size) { return ::reallocarray(nullptr, size / 8, 8); }, plain);
  way(
      "aligned_alloc", [](Size size) { return std::aligned_alloc(64, size); }, plain);
  way(
      "memalign", [](Size size) { return ::memalign(64, size); }, plain);
  way(
      "valloc", [](Size size) { return ::valloc(size); }, plain);
  way(
      "posix_memalign",
      [](Size size) {
        void* block = nullptr;
        return ::posix_memalign(&block, 64, size) == 0 ? block : nullptr;
      },
      plain);
  way(
      "new", [](Size size) { return ::operator new(size); },
      [](void* block, Size) { ::operator delete(block); });
  way(
      "new[]", [](Size size) { return ::operator new[](size); },
      [](void* block, Size) { ::operator delete[](block); });
  way(
      "nothrow", [](Size size) { return ::operator new(size, std::nothrow); },
      [](void* block, Size) { ::operator delete(block, std::nothrow); });
  way(
      "aligned", [](Size size) { return ::operator new[](size, kAligned); },
      [](void* block, Size) { ::operator delete[](block, kAligned); });
  way(
      "vector", [](Size size) { return std::allocator<char>{}.allocate(size); },
      [](void* block, Size size) {
        std::allocator<char>{}.deallocate(static_cast<char*>(block), size);
      });
  way(
      "mmap", [](Size size) { return map(size); },
      [](void* block, Size size) { ::munmap(block, size); });

  const sideband::Label label{"way", "trimmed"};
  auto* const large = static_cast<char*>(map(48 * kMiB));
  ::munmap(large, 16 * kMiB);
  ::munmap(large + 24 * kMiB, 16 * kMiB);
  used(map(1024 * kMiB, PROT_NONE));
  // Its `new` ends the program where others throw.
  if (::dlsym(RTLD_DEFAULT, "mi_malloc") != nullptr) return;
  try {
    used(::operator new(used(Size{1} << 60U)));
    std::abort();
  } catch (const std::bad_alloc&) {
    blocks<kMiB, true>(0);
  }
}

WORKLOAD_FUNCTION void leak() {
  std::memset(used(std::malloc(4 * kMiB)), 1, 4 * kMiB);
  keep_frame();
}

/// It grows by 40 MiB a second beside a larger steady part.
void grows() {
  blocks<16 * kMiB, false>(128 * kMiB);
  for (int round = 0; round < 12; ++round) {
    leak();
    ::usleep(100'000);
  }
}

/// The child frees its copy of the parent's block, and ends before the parent does.
void forks() {
  void* const parents = used(std::malloc(32 * kMiB));
  if (::fork() == 0) {
    std::free(parents);
    blocks<16 * kMiB, false>(48 * kMiB);
    ::usleep(500'000);
    ::_exit(0);
  }
  ::wait(nullptr);
  ::usleep(300'000);
}

void use_plugin(const char* path, std::size_t size, int count, bool closes) {
  void* const library = ::dlopen(path, RTLD_NOW);
  if (library == nullptr) std::abort();
  reinterpret_cast<void (*)(std::size_t, int)>(::dlsym(library, "plugin_allocates"))(size, count);
  if (closes) ::dlclose(library);
}

WORKLOAD_FUNCTION void hand_over(std::atomic<void*>& shared) {
  for (int round = 0; round < 2000; ++round) std::free(shared.exchange(std::malloc(2000)));
}

/// Allocates while other threads fork, load libraries, throw and end. Nothing of `hand_over` stays.
void churn(const char* plugin) {
  std::atomic<void*> shared{nullptr};
  const auto again = [](auto step) {
    return std::jthread{[=] {
      for (int round = 0; round < 40; ++round) step();
    }};
  };
  {
    const std::array threads{again([&] {
                               std::thread{[&] {
                                 thread_local const std::vector<char> kept(100'000);
                                 used(kept.data());
                                 hand_over(shared);
                               }}.join();
                             }),
                             again([&] { hand_over(shared); }),
                             again([=] { use_plugin(plugin, 100, 100, /*closes=*/true); }),
                             again([] {
                               pthread_attr_t attributes;
                               ::pthread_getattr_np(::pthread_self(), &attributes);
                               ::pthread_attr_destroy(&attributes);
                               try {
                                 throw std::vector<char>(100'000);
                               } catch (const std::vector<char>& thrown) {
                                 used(thrown.data());
                               }
                             }),
                             again([] {
                               const pid_t child = ::fork();
                               if (child == 0) {
                                 blocks<1024, true>(kMiB);
                                 ::_exit(0);
                               }
                               int status = 1;
                               if (::waitpid(child, &status, 0) != child || status != 0)
                                 std::abort();
                             })};
  }
  std::free(shared.load());
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  if (name == "known") workload::known();
  if (name == "ways") workload::ways();
  if (name == "grows") workload::grows();
  if (name == "forks") workload::forks();
  if (name == "churn") workload::churn(arguments[2]);
  if (name == "flood") workload::blocks<65536, true>(std::size_t{200} << 30U);
  if (name == "plugin") workload::use_plugin(arguments[2], 16 * workload::kMiB, 2, /*closes=*/true);
  workload::burn(0.03);
}
// NOLINTEND(clang-analyzer-unix.Malloc, clang-analyzer-cplusplus.NewDeleteLeaks)
