#include "util/child_process.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace sideband::tool {
namespace {

Result<pid_t> spawn(std::vector<std::string>& command, const sigset_t& mask) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &mask);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int code =
      ::posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), ::environ);
  ::posix_spawnattr_destroy(&attributes);
  if (code != 0) return system_error(concat("cannot run ", command[0]), code);
  return child;
}

}  // namespace

Result<int> run_and_wait(std::vector<std::string> command, const std::function<Nanos(int)>& watch) {
  sigset_t awaited;
  sigset_t original;
  ::sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    ::sigaddset(&awaited, signal);
  }
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // Ignoring SIGCHLD would discard the status.
  ::sigprocmask(SIG_BLOCK, &awaited, &original);
  const auto child = spawn(command, original);
  if (!child) return child.error();

  int status = 0;
  while (::waitpid(*child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    const timespec limit = to_timespec(watch(*child));
    if (::sigtimedwait(&awaited, &signal, &limit) < 0 || signal.si_signo == SIGCHLD) continue;
    // The child has already received any signal that came from the terminal.
    if (signal.si_code != SI_KERNEL && signal.si_pid != *child) ::kill(*child, signal.si_signo);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace sideband::tool
