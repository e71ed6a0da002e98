// family CASE [ARGUMENT]: a service whose children do what real workers do. It fails unless they
// all end well.

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <sideband/labels.hpp>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "burn.hpp"

namespace workload {

constexpr uid_t kNobody = 65534;

WORKLOAD_FUNCTION void in_parent(double seconds) { burn(seconds); }
WORKLOAD_FUNCTION void in_child(double seconds) { burn(seconds); }
WORKLOAD_FUNCTION void probed() { keep_frame(); }
WORKLOAD_FUNCTION void napping() {
  ::usleep(300'000);
  keep_frame();
}

void must(bool holds) {
  if (!holds) std::abort();
}

pid_t start(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child != 0) return child;
  work();
  ::_exit(0);
}

void finish(pid_t child, int expected = 0) {
  int status = -1;
  must(::waitpid(child, &status, 0) == child && status == expected << 8);
}

void print_pid(pid_t process) { ::dprintf(STDOUT_FILENO, "%d\n", process); }

void wait_for_end_of_input() {
  for (char letter = 0; ::read(STDIN_FILENO, &letter, 1) > 0;) {
  }
}

/// A child keeps one label, and its own child adds another.
void labelled() {
  const sideband::Label tenant{"tenant", "a"};
  finish(start([] {
    in_child(0.2);
    finish(start([] {
      const sideband::Label route{"route", "/b"};
      in_child(0.2);
    }));
  }));
}

void first_instructions() {
  for (int round = 0; round < 5; ++round) finish(start(&probed));
  finish(start(&napping));
  probed();
}

void namespaces() {
  finish(start([] {
    must(::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0);
    must(::setns(::open("/proc/self/ns/mnt", O_RDONLY), CLONE_NEWNS) == 0);
    in_child(0.1);
  }));
  finish(start([] {
    must(::syscall(SYS_unshare, CLONE_NEWUSER | CLONE_NEWPID) == 0);
    finish(start([] {
      const sideband::Label inside{"inside", "yes"};
      in_child(0.1);
    }));
  }));
  must(::unshare(CLONE_NEWUSER) == 0);
  ::usleep(300'000);
  in_parent(0.2);
}

/// The workers go on after the parent has been killed.
void orphans(bool drop) {
  for (int worker = 0; worker < 3; ++worker) {
    print_pid(start([=] {
      must(!drop || ::setuid(kNobody) == 0);
      ::usleep(700'000);
      std::thread{&in_child, 0.3}.join();
      ::usleep(2'000'000);
    }));
  }
  ::usleep(100'000);
  ::kill(::getpid(), SIGKILL);
}

void jailed_daemon(const char* jail) {
  start([=] {
    must(::chroot(jail) == 0 && ::chdir("/") == 0);
    ::usleep(400'000);
    in_child(0.3);
    std::exit(0);
  });
}

/// Children load a library that the parent lacks. Their mappings are closed to other processes.
void plugins(const char* path) {
  const auto use = [=](double seconds, int rounds) {
    ::prctl(PR_SET_DUMPABLE, 0UL);
    void* const library = ::dlopen(path, RTLD_NOW);
    must(library != nullptr);
    const auto work = reinterpret_cast<void (*)(double)>(::dlsym(library, "plugin_run"));
    for (int round = 0; round < rounds; ++round) work(seconds);
  };
  finish(start([&] { use(0.1, 15); }));
  for (int child = 0; child < 10; ++child) finish(start([&] { use(0.03, 1); }));
}

/// A child spends most of its time in another program.
void programs() {
  finish(start([] {
    in_child(0.2);
    ::unsetenv("LD_PRELOAD");
    ::execl("/proc/self/exe", "family", "busy", nullptr);
  }));
  in_parent(0.2);
}

void add_filter(unsigned action, unsigned call) {
  std::array<sock_filter, 4> code{{{BPF_LD | BPF_ABS, 0, 0, 0},
                                   {BPF_JMP | BPF_JEQ, 0, 1, call},
                                   {BPF_RET, 0, 0, action},
                                   {BPF_RET, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog filter{code.size(), code.data()};
  must(::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 &&
       ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) == 0);
}

/// It and a child add a filter that kills for `call`.
void sandboxed(unsigned call) {
  const auto confine_and = [=](void (*work)(double)) {
    add_filter(SECCOMP_RET_KILL_PROCESS, call);
    ::usleep(200'000);
    work(0.2);
    std::thread{work, 0.2}.join();
  };
  finish(start([&] { confine_and(&in_child); }));
  confine_and(&in_parent);
}

/// Many children in turn, each under a filter that kills for the timers' calls.
void sandboxes() {
  for (int child = 0; child < 60; ++child) {
    finish(start([] {
      add_filter(SECCOMP_RET_KILL_PROCESS, SYS_process_vm_readv);
      ::usleep(20'000);
      in_child(0.02);
    }));
  }
}

/// The writable memory that it shares with other processes.
std::vector<std::span<std::uint64_t>> shared_memory() {
  std::vector<std::span<std::uint64_t>> areas;
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") == std::string::npos) continue;
    std::size_t dash = 0;
    const std::uint64_t first = std::stoull(line, &dash, 16);
    const std::uint64_t last = std::stoull(line.substr(dash + 1), nullptr, 16);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    areas.emplace_back(reinterpret_cast<std::uint64_t*>(first), (last - first) / 8);
  }
  return areas;
}

/// A child has a wild pointer, and then crashes.
void scribbler(unsigned seed) {
  const sideband::Label route{"route", "/a"};
  const pid_t child = start([=] {
    std::mt19937_64 random{seed};
    const auto areas = shared_memory();
    must(!areas.empty());
    repeat_for(0.5, [&] {
      const std::span<std::uint64_t> area = areas[random() % areas.size()];
      // Small values are the ones that look valid, and the start of an area is in use.
      area[random() % (1 + (area.size() - 1) / (1U << random() % 16))] = random() >> random() % 64;
    });
    static_cast<void>(::raise(SIGKILL));
  });
  in_parent(0.5);
  ::waitpid(child, nullptr, 0);
}

/// A sandbox makes the time stamp counter fatal, and then labels its work and forks.
void without_tsc() {
  const auto work = [] {
    for (int round = 0; round < 2000; ++round) {
      const sideband::Label route{"route", "/a"};
      in_child(0.0001);
    }
  };
  work();
  ::prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
  work();
  finish(start(work));
}

/// Fails if a worker that has dropped its privileges finds what the parent has on its stack. The
/// worker knows only a hash of it, so it cannot find a copy in its own samples.
void secret() {
  const auto hash = [](std::uint64_t word) { return word * (word >> 32U | 1U); };
  const auto is_shared = [&](std::uint64_t hashed) {
    return std::ranges::any_of(shared_memory(), [&](const auto area) {
      return std::ranges::any_of(area, [&](std::uint64_t word) { return hash(word) == hashed; });
    });
  };
  std::array<int, 2> ends{};
  must(::pipe(ends.data()) == 0);
  std::uint64_t hashed = 0;
  const pid_t child = start([&] {
    must(::setuid(kNobody) == 0);
    in_child(0.2);
    must(::read(ends[0], &hashed, sizeof hashed) > 0 && !is_shared(hashed));
  });
  const volatile std::uint64_t kept = std::random_device{}() * std::uint64_t{0x100000001};
  in_parent(0.3);
  hashed = hash(kept);
  must(is_shared(hashed) && ::write(ends[1], &hashed, sizeof hashed) > 0);
  finish(child);
}

/// Prints its children's pids, and keeps them idle until its input ends.
void idle(int count) {
  std::vector<pid_t> children(static_cast<std::size_t>(count));
  for (pid_t& child : children) {
    child = start([] {
      in_child(0.02);
      print_pid(::getpid());
      wait_for_end_of_input();
    });
  }
  for (const pid_t child : children) finish(child);
}

/// A child resets every signal by a raw call, as browsers do.
void reset_signals() {
  finish(start([] {
    const std::array<std::uint64_t, 4> usual{};
    for (int signal = 1; signal < NSIG; ++signal)
      ::syscall(SYS_rt_sigaction, signal, usual.data(), nullptr, 8);
    must(::setgid(::getgid()) == 0);
    ::usleep(200'000);
    in_child(0.2);
  }));
}

/// One thread of a child drops its own privileges before the whole child does.
void thread_drops() {
  finish(start([] {
    std::thread{[] { must(::syscall(SYS_setresuid, 1, 1, 1) == 0); }}.join();
    must(::setuid(kNobody) == 0);
  }));
}

/// Runs programs until the agent samples whole CPUs, and they work on after that.
void spawner() {
  std::array<pid_t, 10> children{};
  for (pid_t& child : children) {
    child = start([] {
      ::unsetenv("LD_PRELOAD");
      ::execl("/proc/self/exe", "family", "brief", nullptr);
    });
    ::usleep(10'000);
  }
  for (const pid_t child : children) finish(child);
}

/// A worker takes over from a parent that has worked and then becomes another program.
void launcher() {
  in_parent(0.1);
  start([] {
    ::usleep(1'800'000);
    std::exit(0);
  });
  ::unsetenv("LD_PRELOAD");
  ::execl("/proc/self/exe", "family", "busy", nullptr);
}

/// The child's only thread ends without `exit`.
void last_thread() {
  std::thread{[] {
    if (const pid_t child = ::fork(); child != 0) finish(child);
  }}.join();
  for (int round = 0; round < 20; ++round) finish(start([] { ::syscall(SYS_exit, 7); }), 7);
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  using namespace workload;  // NOLINT(google-build-using-namespace)
  const char* const argument = arguments[2];
  const auto number = [=] { return static_cast<unsigned>(std::stoul(argument)); };
  const std::map<std::string, std::function<void()>> cases{
      {"labelled", &labelled},
      {"first", &first_instructions},
      {"namespaces", &namespaces},
      {"orphans", [] { orphans(false); }},
      {"dropped-orphans", [] { orphans(true); }},
      {"jailed", [=] { jailed_daemon(argument); }},
      {"plugins", [=] { plugins(argument); }},
      {"programs", &programs},
      {"busy", [] { in_child(1.5); }},
      {"sandboxed", [=] { sandboxed(number()); }},
      {"scribbler", [=] { scribbler(number()); }},
      {"no-tsc", &without_tsc},
      {"secret", &secret},
      {"reset", &reset_signals},
      {"thread-drops", &thread_drops},
      {"spawner", &spawner},
      {"launcher", &launcher},
      {"brief", [] { in_child(0.1); }},
      {"sandboxes", &sandboxes},
      {"idle", [=] { idle(static_cast<int>(number())); }},
      {"last-thread", &last_thread}};
  cases.at(arguments[1])();
}
