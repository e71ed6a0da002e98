// served: a parent and a forked worker that work until their input ends, and obey its lines.
//
//   leak MEBIBYTES   the worker allocates that much, and keeps it
//   contend          the worker waits 50 ms for a lock
//   work SECONDS     both use that much CPU time

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <sideband/labels.hpp>
#include <string>
#include <thread>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION void in_parent(double seconds) {
  burn(seconds);
  keep_frame();
}

WORKLOAD_FUNCTION void in_worker(double seconds) {
  const sideband::Label route{"route", "/work"};
  burn(seconds);
}

WORKLOAD_FUNCTION void leak(double mebibytes) {
  void* block = std::malloc(static_cast<std::size_t>(mebibytes) << 20U);
  asm volatile("" : "+r"(block) : : "memory");
}  // NOLINT(clang-analyzer-unix.Malloc)

WORKLOAD_FUNCTION void hold(std::mutex& lock, std::atomic<bool>& is_held) {
  const std::lock_guard held{lock};
  is_held = true;
  ::usleep(50'000);
}

WORKLOAD_FUNCTION void contend() {
  std::mutex lock;
  std::atomic<bool> is_held{false};
  const std::jthread holder{[&] { hold(lock, is_held); }};
  while (!is_held) ::usleep(100);
  const std::lock_guard held{lock};
}

struct Order {
  char kind;
  double amount;
};

void serve(int orders, int done) {
  for (Order order{}; ::read(orders, &order, sizeof order) == sizeof order;) {
    if (order.kind == 'l') leak(order.amount);
    if (order.kind == 'c') contend();
    if (order.kind == 'w') in_worker(order.amount);
    if (::write(done, "", 1) != 1) return;
  }
}

}  // namespace workload

int main() {
  std::array<int, 2> orders{};
  std::array<int, 2> done{};
  if (::pipe(orders.data()) != 0 || ::pipe(done.data()) != 0) return 1;
  if (::fork() == 0) {
    ::close(orders[1]);
    workload::serve(orders[0], done[1]);
    return 0;
  }
  std::cout << "ready" << std::endl;  // NOLINT(performance-avoid-endl)
  for (std::string line; std::getline(std::cin, line);) {
    const workload::Order order{line[0],
                                std::strtod(&line[std::min(line.find(' '), line.size())], nullptr)};
    if (::write(orders[1], &order, sizeof order) < 0) return 1;
    if (order.kind == 'w') workload::in_parent(order.amount);
    if (char byte = 0; ::read(done[0], &byte, 1) != 1) return 1;
    std::cout << "done" << std::endl;  // NOLINT(performance-avoid-endl)
  }
  ::close(orders[1]);
  ::wait(nullptr);
}
