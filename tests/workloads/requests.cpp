// requests CASE: a service that labels its work. It is built without exceptions and RTTI.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <coroutine>
#include <sideband/labels.hpp>

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <new>
#include <string>
#include <string_view>
#include <thread>

#include "burn.hpp"

using sideband::Label;

namespace workload {

/// Some tens of microseconds.
[[gnu::always_inline]] inline void step(std::uint64_t units) {
  for (std::uint64_t value = 0, round = 0; round < units * 10'000; ++round) {
    value = value * value + round;
    asm volatile("" : "+r"(value));
  }
}

WORKLOAD_FUNCTION void heavy() { step(3); }
WORKLOAD_FUNCTION void light() { step(1); }
WORKLOAD_FUNCTION void outer_work() { burn(0.2); }
WORKLOAD_FUNCTION void inner_work() { burn(0.2); }
WORKLOAD_FUNCTION void handed_over() { burn(0.2); }
WORKLOAD_FUNCTION void resumed() { burn(0.2); }
WORKLOAD_FUNCTION void unlabelled() { burn(0.2); }
WORKLOAD_FUNCTION void crowded() { burn(0.2); }

void alternate(double seconds) {
  repeat_for(seconds, [] {
    for (int round = 0; round < 100; ++round) {
      {
        const Label route{"route", "/heavy"};
        heavy();
      }
      const Label route{"route", "/light"};
      light();
    }
  });
}

struct Task {
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() {}
  };

  std::coroutine_handle<> handle;
};

// NOLINTNEXTLINE(readability-static-accessed-through-instance): the compiler's own calls.
Task serve_later() {
  sideband::LabelScope scope;
  const Label step{"step", "later"};
  scope.suspend();
  co_await std::suspend_always{};
  scope.resume();
  resumed();
}

void nest() {
  sideband::LabelSet captured;
  Task task;
  {
    const Label route{"route", std::string{"/outer"}};
    const Label tenant{"tenant", "</script>;\n\x1B[2J"};
    {
      const Label inner{"route", "/inner"};
      const Label hidden{"tenant", ""};
      const Label taken{"scope", "host"};
      inner_work();
    }
    captured = sideband::LabelSet::current();
    task = serve_later();
    outer_work();
  }
  std::thread{[&] {
    burn(0.2);  // Timers find a new thread only after a while.
    {
      const sideband::LabelScope scope{captured};
      handed_over();
    }
    task.handle.resume();
    unlabelled();
  }}.join();
  unlabelled();
}

/// Each request has ids, and a user, of its own.
void trace(int requests) {
  for (int request = 0; request < requests; ++request) {
    const std::string number = std::to_string(10'000'000 + request);
    const Label span{"span_id", "ABCDEF00" + number};
    const Label trace{"trace_id", std::string(24, 'e') + number};
    const Label user{"user.id", number};
    burn(0.001);
  }
}

void exceed() {
  const Label route{"route", "/outer"};
  {
    const Label query{"query", std::string(600, 'q')};
    inner_work();
  }
  {
    std::deque<Label> many;
    while (many.size() < 200) many.emplace_back("route", "/inner");
    crowded();
  }
  outer_work();
}

int in_child() {
  const Label route{"route", "/outer"};
  const pid_t child = ::fork();
  if (child == 0) {
    ::usleep(500'000);
    handed_over();
    return 0;
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}

thread_local bool label_allocations = false;

void allocate() {
  label_allocations = true;
  const Label route{"route", "/outer"};
  outer_work();
}

}  // namespace workload

// NOLINTNEXTLINE(misc-new-delete-overloads,cert-dcl54-cpp): the memory is the plain operator's.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  if (!workload::label_allocations) return ::operator new(size);
  const Label step{"step", "allocating"};
  return ::operator new(size);
}

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  if (name == "alternate") workload::alternate(std::strtod(arguments[2], nullptr));
  if (name == "nest") workload::nest();
  if (name == "trace") workload::trace(1500);
  if (name == "exceed") workload::exceed();
  if (name == "allocate") workload::allocate();
  if (name == "fork") return workload::in_child();
  if (name == "plugin") {
    void* const plugin = ::dlopen(arguments[2], RTLD_NOW | RTLD_LOCAL);
    const Label route{"route", "/outer"};
    reinterpret_cast<void (*)()>(::dlsym(plugin, "plugin_run"))();
  }
}
