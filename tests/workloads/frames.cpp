// frames CASE: spends half a second of CPU time under `drive`, in one awkward kind of frame.

#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <thread>

#include "burn.hpp"

#ifdef WITH_BOOST
#include <boost/context/fiber.hpp>
#endif

extern "C" void plugin_nothing();
extern "C" void plugin_run(double seconds);

// A context switch with no unwind tables, and a loop likewise. The fiber gets junk for a frame
// pointer.
extern "C" void switch_stack(void** save, void* load);
extern "C" void spin_without_tables(long rounds);
#if defined(__aarch64__)
constexpr std::size_t kSavedWords = 20;  // The last is where the switch returns to.
constexpr std::string_view kCountDown{"\x00\x04\x00\xF1\xE1\xFF\xFF\x54\xC0\x03\x5F\xD6", 12};
asm(R"(
  .text
  .type switch_stack, %function
switch_stack:
  stp x19, x20, [sp, -96]!; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, -64]!; stp d10, d11, [sp, 16]; stp d12, d13, [sp, 32]; stp d14, d15, [sp, 48]
  mov x2, sp; str x2, [x0]
  mov sp, x1
  ldp d14, d15, [sp, 48]; ldp d12, d13, [sp, 32]; ldp d10, d11, [sp, 16]; ldp d8, d9, [sp], 64
  ldp x29, x2, [sp, 80]; ldp x27, x28, [sp, 64]; ldp x25, x26, [sp, 48]
  ldp x23, x24, [sp, 32]; ldp x21, x22, [sp, 16]; ldp x19, x20, [sp], 96
  mov x30, x29
  ret x2
  .size switch_stack, . - switch_stack
  .type spin_without_tables, %function
spin_without_tables:
  subs x0, x0, 1
  b.ne spin_without_tables
  ret
  .size spin_without_tables, . - spin_without_tables
)");
#else
constexpr std::size_t kSavedWords = 7;
constexpr std::string_view kCountDown = "\x48\xFF\xCF\x75\xFB\xC3";
asm(R"(
  .text
  .type switch_stack, @function
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size switch_stack, . - switch_stack
  .type spin_without_tables, @function
spin_without_tables:
  push %rbx
1:dec %rdi
  jnz 1b
  pop %rbx
  ret
  .size spin_without_tables, . - spin_without_tables
)");
#endif

namespace workload {
namespace {

constexpr double kSeconds = 0.5;
constexpr std::size_t kStackSize = 65536;

/// With a guard page on each side.
char* guarded_stack() {
  auto* const area = static_cast<char*>(
      ::mmap(nullptr, kStackSize + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ::mprotect(area + 4096, kStackSize, PROT_READ | PROT_WRITE);
  return area + 4096;
}

ucontext_t main_context;
ucontext_t fiber_context;
void* main_stack = nullptr;
void* fiber_stack = nullptr;

}  // namespace

WORKLOAD_FUNCTION void leaf(double seconds) { burn(seconds); }

WORKLOAD_FUNCTION void read_clock() {
  repeat_for(kSeconds, [] {
    timespec time{};
    for (int call = 0; call < 10'000; ++call) ::clock_gettime(CLOCK_MONOTONIC, &time);
  });
}

WORKLOAD_FUNCTION void call_through_plt() {
  repeat_for(kSeconds, [] {
    for (int call = 0; call < 100'000; ++call) plugin_nothing();
  });
}

WORKLOAD_FUNCTION void on_signal(int /*signal*/) {
  leaf(kSeconds);
  keep_frame();
}

WORKLOAD_FUNCTION void take_signal(int flags) {
  const stack_t alternate{guarded_stack(), 0, kStackSize};
  ::sigaltstack(&alternate, nullptr);
  struct sigaction action {};
  action.sa_handler = &on_signal;
  action.sa_flags = flags;
  ::sigaction(SIGUSR1, &action, nullptr);
  static_cast<void>(std::raise(SIGUSR1));
  keep_frame();
}

[[noreturn]] WORKLOAD_FUNCTION void never_returns() {
  burn(kSeconds);
  std::exit(0);
}

WORKLOAD_FUNCTION void ends_in_call() { never_returns(); }

WORKLOAD_FUNCTION void spawn_once() {
  const pid_t child = ::vfork();  // NOLINT(clang-analyzer-security.insecureAPI.vfork)
  if (child == 0) ::_exit(0);
  ::waitpid(child, nullptr, 0);
}

WORKLOAD_FUNCTION void start_threads() {
  repeat_for(kSeconds, [] { std::thread{[] {}}.join(); });
}

WORKLOAD_FUNCTION void fiber_entry() {
  for (;;) {
    leaf(0.0001);
    ::swapcontext(&fiber_context, &main_context);
  }
}

WORKLOAD_FUNCTION void run_ucontext() {
  ::getcontext(&fiber_context);
#if defined(__aarch64__)
  constexpr std::size_t kUncopied = 64;  // The kernel's copy stops this short of a guard page.
#else
  constexpr std::size_t kUncopied = 0;
#endif
  fiber_context.uc_stack = {guarded_stack(), 0, kStackSize - kUncopied};
  ::makecontext(&fiber_context, &fiber_entry, 0);
  repeat_for(kSeconds, [] { ::swapcontext(&main_context, &fiber_context); });
}

WORKLOAD_FUNCTION void raw_fiber_entry() {
  for (;;) {
    leaf(0.0001);
    for (int turn = 0; turn < 1000; ++turn) switch_stack(&fiber_stack, main_stack);
  }
}

WORKLOAD_FUNCTION void run_raw_fiber() {
  // Saved registers, the entry, and junk where the entry's return address would be.
  std::array<std::uintptr_t, kSavedWords / 2 * 2 + 2> frame{};
  frame.fill(0xDEADBEEFCAFE);
  frame[kSavedWords - 1] = reinterpret_cast<std::uintptr_t>(&raw_fiber_entry);
  fiber_stack = guarded_stack() + kStackSize - sizeof frame;
  std::memcpy(fiber_stack, frame.data(), sizeof frame);
  repeat_for(kSeconds, [] {
    for (int turn = 0; turn < 1000; ++turn) switch_stack(&main_stack, fiber_stack);
  });
}

template <std::size_t kFrameSize>
WORKLOAD_FUNCTION void recurse(int depth) {  // NOLINT(misc-no-recursion)
  std::array<char, kFrameSize> frame{};
  asm volatile("" : : "r"(frame.data()) : "memory");
  depth > 1 ? recurse<kFrameSize>(depth - 1) : leaf(kSeconds);
  keep_frame();
}

template <int kCaller>
WORKLOAD_FUNCTION void deep_caller(double seconds) {
  std::array<char, 100'000> frame;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  asm volatile("" : : "r"(frame.data()), "i"(kCaller) : "memory");
  leaf(seconds);
  keep_frame();
}

/// The inner part of the stack is the same under both callers.
WORKLOAD_FUNCTION void alternate_deep_callers() {
  repeat_for(2 * kSeconds, [] {
    deep_caller<1>(0.0033);
    deep_caller<2>(0.0011);
  });
}

#ifdef WITH_BOOST
WORKLOAD_FUNCTION void run_boost_fiber() {
  boost::context::fiber{[](boost::context::fiber&& caller) {
    leaf(kSeconds);
    return std::move(caller);
  }}.resume();
}
#endif

/// Both realigning and `alloca` make the compiler describe the frame by expressions.
WORKLOAD_FUNCTION void realigned(std::size_t size) {
  alignas(64) std::array<char, 64> aligned{};
  asm volatile("" : : "r"(aligned.data()), "r"(__builtin_alloca(size)) : "memory");
  leaf(kSeconds);
  keep_frame();
}

WORKLOAD_FUNCTION void run_generated_code() {
  void* const page =
      ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(page, kCountDown.data(), kCountDown.size());
  __builtin___clear_cache(static_cast<char*>(page), static_cast<char*>(page) + kCountDown.size());
  repeat_for(kSeconds, [&] { reinterpret_cast<void (*)(long)>(page)(1'000'000); });
}

WORKLOAD_FUNCTION void drive(std::string_view name) {
  const std::map<std::string_view, void (*)()> cases{
      {"plain", [] { leaf(kSeconds); }},
      {"library", [] { plugin_run(kSeconds); }},
      {"vdso", &read_clock},
      {"plt", &call_through_plt},
      {"signal", [] { take_signal(0); }},
      {"altstack", [] { take_signal(SA_ONSTACK); }},
      {"noreturn", &ends_in_call},
      {"vfork", [] { repeat_for(kSeconds, &spawn_once); }},
      {"threads", &start_threads},
      {"ucontext", &run_ucontext},
      {"raw_fiber", &run_raw_fiber},
      {"deep", [] { recurse<16>(300); }},
      {"deep_and_wide", [] { recurse<160>(300); }},
      {"many_frames", [] { recurse<1>(5000); }},
      {"deepest", [] { recurse<1000>(250); }},
      {"deep_thread", [] { std::thread{[] { recurse<1000>(250); }}.join(); }},
      {"deep_then_other", &alternate_deep_callers},
      {"too_deep", [] { recurse<1000>(400); }},
#ifdef WITH_BOOST
      {"boost", &run_boost_fiber},
#endif
      {"huge_frame", [] { recurse<102'400>(1); }},
      {"realigned", [] { realigned(100); }},
      {"no_tables", [] { repeat_for(kSeconds, [] { spin_without_tables(1'000'000); }); }},
      {"generated", &run_generated_code},
  };
  const auto found = cases.find(name);
  if (found == cases.end()) std::abort();
  found->second();
  keep_frame();
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  workload::drive(arguments[1]);
  workload::keep_frame();
}
