// contends CASE: threads that wait for locks for known times.

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <shared_mutex>
#include <sideband/labels.hpp>
#include <string_view>
#include <thread>

#include "burn.hpp"

namespace workload {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

std::timed_mutex accounts_lock;
std::shared_mutex prices_lock;
std::atomic<long> waited_nanos;

template <class Take>
[[gnu::always_inline]] inline void timed(Take take) {
  const Clock::time_point start = Clock::now();
  take();
  waited_nanos += (Clock::now() - start).count();
}

/// It ends in a tail call of the unlock.
template <class Lock>
WORKLOAD_FUNCTION void hold_long(Lock& lock) {
  lock.lock();
  ::usleep(100'000);
  lock.unlock();
}

WORKLOAD_FUNCTION void hold_briefly() {
  timed([] { accounts_lock.lock(); });
  accounts_lock.unlock();
  keep_frame();
}

WORKLOAD_FUNCTION void give_up() {
  timed([] { static_cast<void>(accounts_lock.try_lock_for(milliseconds{30})); });
  keep_frame();
}

WORKLOAD_FUNCTION void read_prices(unsigned micros) {
  timed([] { prices_lock.lock_shared(); });
  ::usleep(micros);
  prices_lock.unlock_shared();
  keep_frame();
}

WORKLOAD_FUNCTION void read_briefly() {
  ::usleep(40'000);
  prices_lock.lock_shared();
  prices_lock.unlock_shared();
  keep_frame();
}

WORKLOAD_FUNCTION void write_prices() {
  timed([] { prices_lock.lock(); });
  prices_lock.unlock();
  keep_frame();
}

WORKLOAD_FUNCTION void hold_then_wait(std::mutex& mutex) {
  std::unique_lock lock{mutex};
  ::usleep(100'000);
  std::condition_variable{}.wait_for(lock, milliseconds{30});
}

/// `holder` starts first, and the others 20 ms later.
template <class Holder, class... Others>
void race(Holder holder, Others... others) {
  const auto later = [](auto other) {
    return std::jthread{[=] {
      const sideband::Label route{"route", "/pay"};
      ::usleep(20'000);
      other();
    }};
  };
  const std::array threads{later(others)...};
  const sideband::Label route{"route", "/report"};
  holder();
}

void known() {
  race([] { hold_long(accounts_lock); }, &hold_briefly, &hold_briefly, &hold_briefly, &give_up);
  race([] { hold_long(prices_lock); }, [] { read_prices(0); });
  race([] { read_prices(100'000); }, &write_prices, &read_briefly);
  std::mutex mutex;
  race([&] { hold_then_wait(mutex); }, [&] { timed([&] { const std::lock_guard lock{mutex}; }); });
}

WORKLOAD_FUNCTION void take_turns() {
  for (int round = 0; round < 2000; ++round) {
    timed([] { accounts_lock.lock(); });
    ::usleep(50);
    accounts_lock.unlock();
    ::usleep(10);
  }
}

/// Prints what the special kinds of mutex return.
void kinds() {
  const auto make = [](auto set, int value) {
    auto* const mutex = static_cast<pthread_mutex_t*>(
        ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    pthread_mutexattr_t attributes;
    ::pthread_mutexattr_init(&attributes);
    set(&attributes, value);
    ::pthread_mutex_init(mutex, &attributes);
    return mutex;
  };
  const auto show = [](int code) { std::printf("%d ", code); };
  const timespec past{1, 0};
  const timespec wrong{1, -1};
  for (pthread_mutex_t* const mutex :
       {make(&::pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE),
        make(&::pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK),
        make(&::pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT)}) {
    show(::pthread_mutex_clocklock(mutex, CLOCK_BOOTTIME, &past));
    show(::pthread_mutex_lock(mutex));
    std::thread{[&] {
      show(::pthread_mutex_timedlock(mutex, &past));
      show(::pthread_mutex_timedlock(mutex, &wrong));
      show(::pthread_mutex_unlock(mutex));
    }}.join();
    show(::pthread_mutex_trylock(mutex));
    for (int round = 0; round < 3; ++round) show(::pthread_mutex_unlock(mutex));
  }

  pthread_mutex_t* const robust = make(&::pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
  std::thread{[&] { show(::pthread_mutex_lock(robust)); }}.join();
  show(::pthread_mutex_lock(robust));
  show(::pthread_mutex_unlock(robust));
  for (int round = 0; round < 2; ++round) show(::pthread_mutex_lock(robust));

  pthread_mutex_t* const shared = make(&::pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED);
  show(::pthread_mutex_lock(shared));
  if (::fork() == 0) ::_exit(::pthread_mutex_lock(shared));
  ::usleep(100'000);
  show(::pthread_mutex_unlock(shared));
  int status = 1;
  ::wait(&status);
  show(status);

  pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  show(::pthread_rwlock_timedrdlock(&lock, &wrong));
  show(::pthread_rwlock_wrlock(&lock));
  show(::pthread_rwlock_rdlock(&lock));
  show(::pthread_rwlock_unlock(&lock));
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  if (name == "known") workload::known();
  if (name == "kinds") workload::kinds();
  if (name == "brief") workload::race(&workload::take_turns, &workload::take_turns);
  std::printf("%ld\n", workload::waited_nanos.load() / 1'000'000);
}
