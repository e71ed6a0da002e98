// What `sideband record` preloads. Every descendant of the command inherits it, so it must be
// harmless in any program: it needs no library and no symbol, and then loads the agent only where
// that can run. Where it cannot, it leaves a mark in the process's mappings, and the tool profiles
// it from outside.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <array>
#include <cstddef>
#include <cstdint>

// Each is null where nothing defines it.
extern "C" {
[[gnu::weak]] void* open_library(const char*, int) __asm__("dlopen");
[[gnu::weak]] char* take_loader_error() __asm__("dlerror");
[[gnu::weak]] char* find_variable(const char*) __asm__("getenv");
[[gnu::weak]] std::uint64_t auxiliary_value(std::uint64_t) __asm__("getauxval");
[[gnu::weak]] int protect(void*, std::size_t, int) __asm__("mprotect");
[[gnu::weak]] void glibc_mark() __asm__("gnu_get_libc_version");
[[gnu::weak]] void asan_mark() __asm__("__asan_init");
[[gnu::weak]] void hwasan_mark() __asm__("__hwasan_init");
[[gnu::weak]] void lsan_mark() __asm__("__lsan_do_leak_check");
[[gnu::weak]] void msan_mark() __asm__("__msan_init");
[[gnu::weak]] void tsan_mark() __asm__("__tsan_init");
}

namespace {

template <class T>
const T* pointer(std::uint64_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

bool is_go_program() {
  const std::uint64_t table = auxiliary_value(AT_PHDR);
  std::uint64_t bias = 0;
  for (std::uint64_t index = 0; index < auxiliary_value(AT_PHNUM); ++index) {
    const Elf64_Phdr& part = pointer<Elf64_Phdr>(table)[index];
    if (part.p_type == PT_PHDR) bias = table - part.p_vaddr;
    if (part.p_type != PT_NOTE || pointer<Elf64_Phdr>(table)->p_type != PT_PHDR) continue;
    for (std::uint64_t at = 0; at + sizeof(Elf64_Nhdr) + 4 <= part.p_memsz;) {
      const std::uint64_t start = bias + part.p_vaddr + at;
      const char* const name = pointer<char>(start + sizeof(Elf64_Nhdr));
      if (name[0] == 'G' && name[1] == 'o' && name[2] == '\0') return true;
      const Elf64_Nhdr& note = *pointer<Elf64_Nhdr>(start);
      at += sizeof note + (note.n_namesz + std::uint64_t{3}) / 4 * 4 +
            (note.n_descsz + std::uint64_t{3}) / 4 * 4;
    }
  }
  return false;
}

/// A sanitizer would report what it cannot see of the agent. Go exits without running the agent's
/// destructor, so the tool does better if it may use perf events.
bool suits_agent() {
  return &glibc_mark != nullptr && &open_library != nullptr && &auxiliary_value != nullptr &&
         &asan_mark == nullptr && &hwasan_mark == nullptr && &lsan_mark == nullptr &&
         &msan_mark == nullptr && &tsan_mark == nullptr &&
         (find_variable("_SIDEBAND_RECORD_USES_PERF") == nullptr || !is_go_program());
}

/// The mark is a page of this file that is only writable.
void leave_mark() {
  constexpr std::size_t kLargestPage = 65536;
  static constinit std::array<char, 2 * kLargestPage> room{1};
  if (&protect == nullptr) return;
  const std::size_t past = reinterpret_cast<std::uintptr_t>(&room) % kLargestPage;
  protect(reinterpret_cast<char*>(&room) + (kLargestPage - past), kLargestPage, PROT_WRITE);
}

[[gnu::constructor]] void start() {
  if (!suits_agent()) return leave_mark();
  if (open_library("$ORIGIN/libsideband-preload.so", RTLD_NOW) != nullptr) return;
  take_loader_error();  // Its glibc is too old.
  leave_mark();
}

}  // namespace
