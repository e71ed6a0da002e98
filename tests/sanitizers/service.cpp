// service WORKLOADS_DIR: does at once all that the agent must keep up with. When the agent has
// recorded enough of it, a worker calls `exit(42)` while batches are under way.

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <sideband/agent.hpp>
#include <sideband/labels.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <thread>

#include "../workloads/burn.hpp"

namespace {

/// They use labels in their destructors, after the agent and the thread's own state have gone.
struct Farewell {
  ~Farewell() { const sideband::Label step{"step", "farewell"}; }
};

[[gnu::init_priority(101)]] const Farewell kAtExit;

void use_plugin(const std::string& path) {
  thread_local const Farewell farewell;
  const sideband::Label plugin{"plugin", path};
  void* const library = ::dlopen(path.c_str(), RTLD_NOW);
  reinterpret_cast<void (*)(double)>(::dlsym(library, "plugin_run"))(0.06);
  ::dlclose(library);
}

void run_program(const std::string& path) {
  bpf_object* const object = ::bpf_object__open(path.c_str());
  if (::bpf_object__load(object) != 0) std::abort();
  std::array<char, 64> packet{};
  bpf_test_run_opts options{};
  options.sz = sizeof options;
  options.data_in = packet.data();
  options.data_size_in = packet.size();
  workload::repeat_for(0.02, [&] {
    ::bpf_prog_test_run_opts(::bpf_program__fd(::bpf_object__next_program(object, nullptr)),
                             &options);
  });
  ::bpf_object__close(object);
}

/// LeakSanitizer checks the child too.
void fork_child() {
  const pid_t child = ::fork();
  if (child == 0) {
    const sideband::Label role{"role", "child"};
    workload::burn(0.5);
    std::exit(0);
  }
  int status = -1;
  if (::waitpid(child, &status, 0) != child || status != 0) std::abort();
}

/// A thread of the agent's that is at work may hold a lock of AddressSanitizer's allocator. This
/// keeps one at work with its first message, and forks meanwhile.
bool fork_waits_for_agent() {
  enum class Step : std::uint8_t { before, working, done };
  static std::atomic<Step> step{Step::before};
  sideband::Config config = sideband::Config::from_env();
  config.log_callback = [](auto /*level*/, auto /*message*/) {
    if (step != Step::before) return;
    step = Step::working;
    workload::burn(0.3);
    step = Step::done;
  };
  const auto agent = sideband::Agent::start(config);
  while (step == Step::before) ::usleep(1000);
  const pid_t child = ::fork();
  if (child == 0) ::_exit(step == Step::done ? 0 : 1);
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string folder = arguments[1];
  for (int cycle = 0; cycle < 2; ++cycle) {
    const auto brief = sideband::Agent::start(sideband::Config::from_env());
    const sideband::Label step{"step", "cycle"};
    if (!brief || !brief->flush()) return 1;
  }
  if (__has_feature(address_sanitizer) && !fork_waits_for_agent()) return 3;
  static const auto agent = sideband::Agent::start(sideband::Config::from_env());
  if (!agent) return 2;

  const sideband::Label route{"route", "/all"};
  const sideband::LabelSet labels = sideband::LabelSet::current();
  for (int round = 0;
       round < 10 || agent->health().samples < 200 || agent->health().uploads.delivered < 10;
       ++round) {
    const std::jthread first{&use_plugin, folder + "/libalpha.so"};
    const std::jthread second{[&] {
      const sideband::LabelScope scope{labels};
      for (int change = 0; change < 2000; ++change)
        const sideband::Label step{"step", std::to_string(change)};
      use_plugin(folder + "/libomega.so");
      static_cast<void>(agent->flush());
    }};
    run_program(folder + "/split.bpf.o");
  }
  fork_child();
  std::thread{[] {
    ::usleep(95'000);
    std::exit(42);
  }}.join();
}
