// signals CASE: a service that does something with signals while timers sample it.

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <string_view>
#include <thread>

#include "burn.hpp"

namespace workload {

std::atomic<int> received{0};

WORKLOAD_FUNCTION void open_work() { burn(0.4); }
WORKLOAD_FUNCTION void blocked_work() { burn(0.8); }

void take_signal() {
  static_cast<void>(std::signal(SIGURG, [](int /*signal*/) { ++received; }));
}

/// Fails if its handler is called once the agent has had time to notice it, or is replaced.
int take_over() {
  open_work();
  take_signal();
  ::sleep(1);
  received = 0;
  open_work();
  return received == 0 && std::raise(SIGURG) == 0 && received == 1 ? 0 : 1;
}

int reset_all() {
  for (int signal = 1; signal < NSIG; ++signal) static_cast<void>(std::signal(signal, SIG_DFL));
  open_work();
  return 0;
}

/// One thread blocks all signals, and another sleeps without retrying.
int block_and_sleep() {
  std::thread blocker{[] {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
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
  sigset_t all;
  sigset_t none;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &none);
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
  if (name == "take") return workload::take_over();
  if (name == "ppoll") return workload::wait_with_mask();
  return name == "reset" ? workload::reset_all() : workload::block_and_sleep();
}
