// waits CASE: threads that wait. It prints a line for each kind of wait: the function, and the
// microseconds that it spent off the CPU by its own clocks.

#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>
#include <sideband/labels.hpp>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>

#include "burn.hpp"

namespace workload {

using std::chrono::milliseconds;

template <class Wait>
[[gnu::always_inline]] inline double time_off_cpu(Wait wait) {
  const auto start = std::chrono::steady_clock::now();
  const double cpu = thread_seconds();
  wait();
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count() -
         (thread_seconds() - cpu);
}

void tell(const char* function, double seconds) {
  std::printf("%s %.0f\n", function, seconds * 1e6);
}

WORKLOAD_FUNCTION double on_lock(std::mutex& mutex) {
  const sideband::Label route{"route", "/lock"};
  return time_off_cpu([&] { const std::lock_guard lock{mutex}; });
}

WORKLOAD_FUNCTION double on_sleep(useconds_t micros) {
  const sideband::Label route{"route", "/sleep"};
  return time_off_cpu([&] { ::usleep(micros); });
}

WORKLOAD_FUNCTION double on_socket(int socket, int exchanges) {
  const sideband::Label route{"route", "/socket"};
  return time_off_cpu([&] {
    char byte = 0;
    for (int left = exchanges; left > 0; --left) {
      if (::write(socket, &byte, 1) != 1 || ::read(socket, &byte, 1) != 1) std::abort();
    }
  });
}

WORKLOAD_FUNCTION double contend() {
  return time_off_cpu([] { burn(0.3); });
}

/// Answers each byte after `delay`, until the other end is closed.
std::thread echo(int socket, milliseconds delay) {
  return std::thread{[=] {
    for (char byte = 0; ::read(socket, &byte, 1) == 1;) {
      std::this_thread::sleep_for(delay);
      if (::write(socket, &byte, 1) != 1) std::abort();
    }
  }};
}

void known(int socket) {
  std::mutex mutex;
  mutex.lock();
  std::thread waiter{[&] { tell("on_lock", on_lock(mutex)); }};
  tell("on_sleep", on_sleep(700'000));
  mutex.unlock();
  waiter.join();
  tell("on_socket", on_socket(socket, 10));
}

/// One thread has a few long waits among very many short ones.
void busy(int socket) {
  double on_sockets = 0;
  double asleep = 0;
  for (int round = 0; round < 10; ++round) {
    on_sockets += on_socket(socket, 4000);
    asleep += on_sleep(20'000);
  }
  tell("on_socket", on_sockets);
  tell("on_sleep", asleep);
}

/// Two threads compute on one CPU.
void preempted() {
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
  ::sched_setaffinity(0, sizeof one, &one);
  double other = 0;
  std::thread rival{[&] { other = contend(); }};
  const double own = contend();
  rival.join();
  tell("contend", own + other);
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  std::array<int, 2> sockets{};
  ::socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data());
  std::thread peer = workload::echo(sockets[1], workload::milliseconds{name == "known" ? 30 : 0});
  if (name == "known") workload::known(sockets[0]);
  if (name == "busy") workload::busy(sockets[0]);
  if (name == "preempted") workload::preempted();
  ::close(sockets[0]);
  peer.join();
}
