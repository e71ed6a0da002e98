// loads NAME COUNTER_FILE [ARGUMENT]: works until SIGUSR1 or a kill, and counts its rounds in the
// file.
//
//   deep [THREADS]   computes 30 frames deep
//   interrupted      watches the clock 30 frames deep, and counts the nanoseconds that it misses
//   switching        two threads on one CPU pass a byte to and fro
//   churn            starts and joins threads
//   bpf OBJECT       runs an XDP program, which is attached to nothing
//   idle

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <utility>

#include "call_tree.hpp"

namespace {

std::atomic<std::uint64_t>* rounds = nullptr;

volatile std::sig_atomic_t is_ending = 0;

[[noreturn]] void deep() {
  for (std::uint64_t path = 0;; ++path, ++*rounds) {
    if (is_ending != 0) std::exit(0);
    bench::descend<25>(path, [] {
      for (std::uint64_t value = 0, round = 0; round < 10'000; ++round) {
        value = value * value + round;
        asm volatile("" : "+r"(value));
      }
    });
  }
}

/// Longer gaps are other threads', or the hypervisor's.
[[noreturn]] void interrupted() {
  bench::descend<25>(0, [] {
    for (auto last = std::chrono::steady_clock::now();;) {
      const auto time = std::chrono::steady_clock::now();
      const auto gap = static_cast<std::uint64_t>((time - std::exchange(last, time)).count());
      if (gap > 500 && gap < 100'000) *rounds += gap;
    }
  });
  std::abort();
}

[[noreturn]] void pass_on(int from, int to) {
  for (char byte = 0; ::read(from, &byte, 1) == 1 && ::write(to, &byte, 1) == 1;) ++*rounds;
  std::abort();
}

[[noreturn]] void switching() {
  std::array<int, 2> there{};
  std::array<int, 2> back{};
  if (::pipe(there.data()) != 0 || ::pipe(back.data()) != 0 || ::write(there[1], "", 1) != 1)
    std::abort();
  std::thread{&pass_on, there[0], back[1]}.detach();
  pass_on(back[0], there[1]);
}

[[noreturn]] void run_program(const char* path) {
  bpf_object* const object = ::bpf_object__open(path);
  if (::bpf_object__load(object) != 0) std::abort();
  std::array<char, 64> packet{};
  for (;; ++*rounds) {
    bpf_test_run_opts options{};
    options.sz = sizeof options;
    options.data_in = packet.data();
    options.data_size_in = packet.size();
    ::bpf_prog_test_run_opts(::bpf_program__fd(::bpf_object__next_program(object, nullptr)),
                             &options);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view name = arguments[1];
  rounds = static_cast<std::atomic<std::uint64_t>*>(
      ::mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED, ::open(arguments[2], O_RDWR), 0));
  if (name == "switching" || name == "churn") {  // Waking another CPU would drown all else.
    cpu_set_t one{};
    CPU_SET(0, &one);
    ::sched_setaffinity(0, sizeof one, &one);
  }
  for (long more = name == "deep" && count > 3 ? std::strtol(arguments[3], nullptr, 10) : 1;
       more > 1; --more)
    std::thread{&deep}.detach();
  // Other profilers write their profiles at exit.
  static_cast<void>(std::signal(SIGUSR1, [](int /*signal*/) { is_ending = 1; }));
  if (name == "deep") deep();
  if (name == "interrupted") interrupted();
  if (name == "switching") switching();
  if (name == "bpf") run_program(arguments[3]);
  for (; name == "churn"; ++*rounds) std::thread{[] {}}.join();
  ::pause();
}
