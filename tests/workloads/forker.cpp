// forker CASE [COUNT]: a service that makes child processes. It fails unless they all end well.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sideband/labels.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "burn.hpp"

namespace workload {

/// Without PIE, taking this address gives the program a stub with the name `malloc`.
void* (*volatile allocate)(std::size_t) = nullptr;

WORKLOAD_FUNCTION void in_parent() { burn(0.1); }
WORKLOAD_FUNCTION void in_worker() { burn(0.15); }

bool ends_with(pid_t child, int expected) {
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFEXITED(status) &&
         WEXITSTATUS(status) == expected;
}

/// Waits until the process has an agent that is sampling, if it is to get one.
void settle() { ::usleep(400'000); }

/// Several threads fork at once while others allocate and set labels. The children run the exit
/// handlers.
int storm(int forks) {
  std::atomic<bool> good{true};
  std::atomic<int> left{forks};
  const auto fork_some = [&] {
    while (left-- > 0) {
      const std::string allocated(1000, 'x');
      const sideband::Label round{"round", std::to_string(left % 10)};
      const pid_t child = ::fork();
      if (child == 0) std::exit(std::string(5000, 'y').size() > allocated.size() ? 7 : 8);
      if (!ends_with(child, 7)) good = false;
    }
  };
  std::array threads{std::thread{fork_some}, std::thread{fork_some}};
  fork_some();
  for (std::thread& thread : threads) thread.join();
  in_parent();
  return good ? 0 : 1;
}

/// It prints their pids. The last one skips the exit handlers.
int workers() {
  std::vector<pid_t> children;
  for (int index = 0; index < 4; ++index) {
    if (children.emplace_back(::fork()) != 0) continue;
    settle();
    in_worker();
    if (index < 3) std::exit(0);
    ::sleep(3);
    ::_exit(0);
  }
  in_parent();
  for (const pid_t child : children) std::printf("%d\n", child);
  for (const pid_t child : children) {
    if (!ends_with(child, 0)) return 1;
  }
  return 0;
}

/// It keeps standard output, so that the test sees it end.
int daemonize() {
  if (::fork() != 0) return 0;
  ::setsid();
  if (::fork() != 0) ::_exit(0);
  for (int fd = 2; fd < 1024; ++fd) ::close(fd);
  if (::chdir("/") != 0) return 1;
  settle();
  in_worker();
  std::printf("%d\n", ::getpid());
  return 0;
}

WORKLOAD_FUNCTION void in_child() { burn(0.15); }

int compute_in_child() {
  const pid_t child = ::fork();
  if (child == 0) {
    in_child();
    ::_exit(0);
  }
  in_parent();
  return ends_with(child, 0) ? 0 : 1;
}

int spawn_programs() {
  std::string program = "/bin/true";
  const std::array<char*, 2> arguments{program.data(), nullptr};
  const std::array<char*, 1> no_environment{};
  for (int round = 0; round < 50; ++round) {
    pid_t child = 0;
    if (::posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(),
                      no_environment.data()) != 0)
      return 1;
    if (!ends_with(child, 0)) return 1;
    child = ::fork();
    if (child == 0) ::_exit(::execve(program.c_str(), arguments.data(), no_environment.data()));
    if (!ends_with(child, 0)) return 1;
  }
  in_parent();
  return 0;
}

/// Prints what the kernel says to a child that wants a user namespace.
int sandbox() {
  const pid_t child = ::fork();
  if (child == 0)
    ::_exit(std::puts(::unshare(CLONE_NEWUSER) == 0 ? "done" : std::to_string(errno).c_str()) < 0 ||
                    std::fflush(stdout) != 0
                ? 1
                : 0);
  in_parent();
  return ends_with(child, 0) ? 0 : 1;
}

/// The child reads what another thread has on its stack.
int borrow_stack() {
  using Data = std::array<char, 50'000>;
  std::atomic<const Data*> lent{nullptr};
  std::thread lender{[&] {
    Data data{};
    data.fill('x');
    lent = &data;
    lent.notify_one();
    lent.wait(&data);
  }};
  lent.wait(nullptr);
  const pid_t child = ::fork();
  if (child == 0) {
    settle();
    in_child();
    std::exit(std::count(lent.load()->begin(), lent.load()->end(), 'x') == sizeof(Data) ? 0 : 1);
  }
  lent = nullptr;
  lent.notify_one();
  lender.join();
  in_parent();
  return ends_with(child, 0) ? 0 : 1;
}

/// It adds a filter that kills for perf events, and then forks.
int lock_down() {
  std::array<sock_filter, 4> code{{{BPF_LD | BPF_ABS, 0, 0, 0},
                                   {BPF_JMP | BPF_JEQ, 0, 1, SYS_perf_event_open},
                                   {BPF_RET, 0, 0, SECCOMP_RET_KILL_PROCESS},
                                   {BPF_RET, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog filter{code.size(), code.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
    return 2;
  return borrow_stack();
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  workload::allocate = &std::malloc;
  if (name == "storm") return workload::storm(std::stoi(arguments[2]));
  if (name == "workers") return workload::workers();
  if (name == "daemon") return workload::daemonize();
  if (name == "spawn") return workload::spawn_programs();
  if (name == "compute") return workload::compute_in_child();
  if (name == "borrow") return workload::borrow_stack();
  if (name == "lock-down") return workload::lock_down();
  if (name == "sandbox") return workload::sandbox();
  std::thread{[] {
    workload::in_parent();
    std::exit(42);
  }}.join();
}
