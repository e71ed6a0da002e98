// probed CASE [stay [wait]]: calls functions with known arguments, a known number of times. If
// asked to, it then stays until its input ends, and first waits for a line. GCC and Clang each
// build it.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>

#include "burn.hpp"

extern "C" long library_sum(long left, unsigned char right);

namespace store {

template <class... Values>
[[gnu::always_inline]] inline void use(Values... values) {
  ([](auto value) { asm volatile("" : : "g"(value) : "memory"); }(values), ...);
}

struct Entity {
  long id;
};

struct Account : Entity {
  short balance;
  int level : 5;
  int debt : 7;
  std::array<char, 3> padding;
  float rate;
};

struct Order {
  int number;
  Account* account;
  const int* prices;
  std::string note;
};

struct Pair {
  int low;
  int high;
};

int orders_taken = 42;

WORKLOAD_FUNCTION void weigh(double weight, int count, long total) {
  use(static_cast<long>(weight), count, total);
}
WORKLOAD_FUNCTION void bill(const Order* order) { use(order); }
WORKLOAD_FUNCTION void greet(const char* name) { use(name); }
WORKLOAD_FUNCTION void split(Pair pair, const int& limit) { use(pair.low, pair.high, limit); }
WORKLOAD_FUNCTION void many(int a, int b, int c, int d, int e, int f, int g, int h, int ninth) {
  use(a, b, c, d, e, f, g, h, ninth);
}
WORKLOAD_FUNCTION void charge_card(int flags, long amount) { use(flags, amount); }
WORKLOAD_FUNCTION void charge_cash(int flags, long amount) { use(amount, flags); }
WORKLOAD_FUNCTION void charge_gift(long amount, int flags) { use(flags, amount, 1); }

std::atomic<int> tally_taken{0};
WORKLOAD_FUNCTION void tally_locked() { ++tally_taken; }
WORKLOAD_FUNCTION void tally_plain() { use(2); }

[[gnu::always_inline]] inline void discount(int percent) { use(percent); }

WORKLOAD_FUNCTION void sale(int percent) {
  use(0);
  discount(percent);
  const int twice = 2 * percent;
  use(twice);
  greet(nullptr);  // the probed line
  use(twice);
}

WORKLOAD_FUNCTION void clearance(int percent) {
  use(1);
  discount(percent - 10);  // the calling line
  use(percent);
}

WORKLOAD_FUNCTION void one_round(int round) {
  const std::array prices{5, 7, 11};
  Account account{{9}, -1234, 3, -5, {}, 0.25F};
  const Order order{round, &account, prices.data(), "a note that is too long to be kept inline"};
  const Order orphan{round, nullptr, prices.data(), ""};
  weigh(2.5, round % 4, -7);
  bill(&order);
  if (round % 10 == 0) bill(&orphan);
  greet(round % 2 == 0 ? "ada" : "</b>;\n");
  split({-1, 2}, prices[2]);
  many(1, 2, 3, 4, 5, 6, 7, 8, -9);
  charge_card(1, 100);
  charge_cash(2, 200);
  charge_gift(300, 3);
  tally_locked();
  tally_plain();
  sale(15);
  clearance(80);
  use(library_sum(-3, 200), orders_taken);
}

/// 100 rounds in all, from two threads. A child process makes as many, which must not count.
void rounds() {
  const auto half = [](int first) {
    for (int round = first; round < first + 50; ++round) {
      one_round(round);
      ::usleep(2000);
    }
  };
  std::thread other{half, 50};
  half(0);
  other.join();
  const pid_t child = ::fork();
  if (child == 0) {
    for (int round = 0; round < 100; ++round) one_round(round);
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
}

/// Fails unless a child's copy of a probed function loses its breakpoint.
int child_is_freed() {
  const auto first_byte = [] {
    return *reinterpret_cast<const volatile unsigned char*>(&charge_card);
  };
  const unsigned char breakpoint = first_byte();
  const pid_t child = ::fork();
  for (int round = 0; child == 0 && round < 1000 && first_byte() == breakpoint; ++round)
    ::usleep(10'000);
  if (child == 0) ::_exit(first_byte() == breakpoint ? 1 : 0);
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
}

}  // namespace store

int main(int count, char** arguments) {
  const std::string_view name = arguments[1];
  if (count > 3) static_cast<void>(std::getchar());
  if (name == "fork") return store::child_is_freed();
  if (name == "rounds") store::rounds();
  for (int call = 0; name == "burst" && call < 5000; ++call) store::charge_card(call % 2, call);
  if (name == "flood") {
    long calls = 0;
    workload::repeat_for(1.5, [&] {
      for (int call = 0; call < 1000; ++call) store::charge_card(1, ++calls % 2);
    });
  }
  if (name == "dup") {
    for (int call = 0; call < 7; ++call) ::dup3(STDERR_FILENO, 77, 0);
    ::close(::open("/etc/passwd", O_RDONLY));
  }
  if (count < 3) return 0;
  std::puts("ready");
  static_cast<void>(std::fflush(stdout));
  while (std::getchar() != EOF) {
  }
}
