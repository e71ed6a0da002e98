// signals CASE: a service that does something with signals while timers sample it.

#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>

#include "burn.hpp"

namespace workload {

std::atomic<int> received{0};

WORKLOAD_FUNCTION void open_work() { burn(0.4); }
WORKLOAD_FUNCTION void blocked_work() { burn(0.8); }

/// Unlike `pthread_sigmask`, it also blocks the signals that glibc reserves.
void block_every_signal() {
  const std::uint64_t all = ~std::uint64_t{0};
  ::syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all);
}

void take_signal() {
  static_cast<void>(std::signal(SIGURG, [](int /*signal*/) { ++received; }));
}

/// Fails if its handler is replaced, or is called after `grace` seconds.
int take_over(unsigned grace) {
  open_work();
  take_signal();
  if (grace != 0) {
    ::sleep(grace);
    received = 0;
  }
  open_work();
  return received == 0 && std::raise(SIGURG) == 0 && received == 1 ? 0 : 1;
}

/// It takes all signals by `sigwait`, as PostgreSQL takes SIGURG. Fails if it gets one.
int wait_for_signals() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  open_work();
  const timespec no_time{};
  return ::sigtimedwait(&all, nullptr, &no_time) < 0 ? 0 : 1;
}

/// Replaces itself so many times, each after a little work.
int exec_chain(char** arguments) {
  const int left = std::stoi(arguments[2]);
  burn(0.002);
  if (left > 0)
    ::execl(arguments[0], arguments[0], "exec", std::to_string(left - 1).c_str(), nullptr);
  return left;
}

int reset_all() {
  for (int signal = 1; signal < NSIG; ++signal) static_cast<void>(std::signal(signal, SIG_DFL));
  open_work();
  return 0;
}

/// One thread blocks all signals, and another sleeps without retrying.
int block_and_sleep() {
  std::thread blocker{[] {
    block_every_signal();
    blocked_work();
  }};
  int slept = -1;
  std::thread sleeper{[&] { slept = ::poll(nullptr, 0, 600); }};
  open_work();
  blocker.join();
  sleeper.join();
  return slept == 0 ? 0 : 1;
}

/// Signals are blocked except in its waits. Fails if those are still interrupted at the end.
int wait_with_mask() {
  const sigset_t none{};
  block_every_signal();
  int undisturbed = 0;
  for (int round = 0; round < 400 && undisturbed < 20; ++round) {
    burn(0.01);
    const timespec pause{0, 1'000'000};
    undisturbed = ::ppoll(nullptr, 0, &pause, &none) == 0 ? undisturbed + 1 : 0;
  }
  return undisturbed == 20 ? 0 : 1;
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  if (name == "take") return workload::take_over(0);
  if (name == "take-slowly") return workload::take_over(1);
  if (name == "sigwait") return workload::wait_for_signals();
  if (name == "exec") return workload::exec_chain(arguments);
  if (name == "ppoll") return workload::wait_with_mask();
  return name == "reset" ? workload::reset_all() : workload::block_and_sleep();
}
