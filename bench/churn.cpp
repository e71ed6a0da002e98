// churn WORKLOADS_DIR: for ever starts threads, loads libraries and BPF programs, and computes
// under stacks and labels that it has never had before. The programs are attached to nothing.

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#include <random>
#include <sideband/labels.hpp>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <thread>

#include "rounds.hpp"

namespace {

[[gnu::noinline]] void left(std::uint64_t path, int depth);
[[gnu::noinline]] void right(std::uint64_t path, int depth);

// NOLINTBEGIN(misc-no-recursion)
[[gnu::always_inline]] inline void descend(std::uint64_t path, int depth) {
  for (int round = 0; depth == 0 && round < 200'000; ++round) asm volatile("");
  if (depth != 0) (path % 2 == 0 ? left : right)(path / 2, depth - 1);
}

void left(std::uint64_t path, int depth) {
  descend(path, depth);
  asm volatile("nop");
}

void right(std::uint64_t path, int depth) {
  descend(path, depth);
  asm volatile("nop; nop");
}
// NOLINTEND(misc-no-recursion)

void run_program(const std::string& path) {
  bpf_object* const object = ::bpf_object__open(path.c_str());
  if (::bpf_object__load(object) != 0) std::abort();
  std::array<char, 64> packet{};
  bpf_test_run_opts options{};
  options.sz = sizeof options;
  options.data_in = packet.data();
  options.data_size_in = packet.size();
  for (const double end = bench::thread_seconds() + 0.002; bench::thread_seconds() < end;) {
    ::bpf_prog_test_run_opts(::bpf_program__fd(::bpf_object__next_program(object, nullptr)),
                             &options);
  }
  ::bpf_object__close(object);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string folder = arguments[1];
  std::mt19937_64 random{std::random_device{}()};
  for (std::uint64_t round = 0;; ++round) {
    std::thread{[&] {
      ::pthread_setname_np(::pthread_self(), std::to_string(round).c_str());
      for (int request = 0; request < 30; ++request) {
        const sideband::Label user{"user", std::to_string(random())};
        left(random(), 40);
      }
      void* const plugin =
          ::dlopen((folder + (round % 2 == 0 ? "/libalpha.so" : "/libomega.so")).c_str(), RTLD_NOW);
      reinterpret_cast<void (*)(double)>(::dlsym(plugin, "plugin_run"))(0.002);
      ::dlclose(plugin);
      run_program(folder + (round % 2 == 0 ? "/left.bpf.o" : "/right.bpf.o"));
      ::usleep(30'000);
    }}.join();
  }
}
