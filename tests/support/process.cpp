#include "support/process.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace sideband::test {
namespace {

bool deny(const std::vector<long>& calls, bool kills) {
  std::vector<sock_filter> filter{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)}};
  for (const long call : calls) {
    filter.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, static_cast<std::uint32_t>(call)});
    filter.push_back(
        {BPF_RET | BPF_K, 0, 0, kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM});
  }
  filter.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW});
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

[[noreturn]] void become(Launch launch) {
  constexpr uid_t kNobody = 65534;
  bool ready = launch.folder.empty() || ::chdir(launch.folder.c_str()) == 0;
  for (const auto& [name, value] : launch.environment) ::setenv(name.c_str(), value.c_str(), 1);
  for (const auto& [resource, value] : launch.limits) {
    const rlimit limit{value, value};
    ready = ready && ::setrlimit(resource, &limit) == 0;
  }
  if (launch.unprivileged && ::geteuid() == 0) {
    ready =
        ready && ::setgroups(0, nullptr) == 0 && ::setgid(kNobody) == 0 && ::setuid(kNobody) == 0;
  }
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ready = ready && (launch.denied_calls.empty() || deny(launch.denied_calls, launch.denial_kills));
  std::vector<char*> arguments;
  arguments.reserve(launch.command.size() + 1);
  for (std::string& argument : launch.command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  if (ready) ::execvp(launch.command.front().c_str(), arguments.data());
  std::perror(launch.command.front().c_str());
  ::_exit(125);
}

}  // namespace

Scratch::Scratch() {
  std::string pattern = fs::temp_directory_path() / "sideband-test.XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error{"mkdtemp"};
  path_ = fs::canonical(pattern);
  fs::permissions(path_, fs::perms::all);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string Scratch::copy_in(const fs::path& file, const std::string& name) const {
  const fs::path copy = path_ / (name.empty() ? file.filename().string() : name);
  fs::create_directories(copy.parent_path());
  fs::copy_file(file, copy);
  return copy;
}

Process::Process(const Launch& launch) : errors_{::memfd_create("errors", MFD_CLOEXEC)} {
  std::array<int, 2> input{};
  std::array<int, 2> output{};
  if (::pipe2(input.data(), O_CLOEXEC) != 0 || ::pipe2(output.data(), O_CLOEXEC) != 0) {
    throw std::runtime_error{"pipe"};
  }
  ::fcntl(errors_, F_SETFL, O_APPEND);
  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error{"fork"};
  if (pid_ == 0) {
    ::dup2(input[0], STDIN_FILENO);
    ::dup2(output[1], STDOUT_FILENO);
    ::dup2(errors_, STDERR_FILENO);
    become(launch);
  }
  ::close(input[0]);
  ::close(output[1]);
  input_ = input[1];
  output_ = ::fdopen(output[0], "r");
}

Process::~Process() {
  if (pid_ > 0) {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
    ::close(input_);
  }
  static_cast<void>(std::fclose(output_));
  ::close(errors_);
}

std::string Process::read_line() {
  std::string line;
  for (int letter = 0; (letter = std::fgetc(output_)) != EOF && letter != '\n';) {
    line += static_cast<char>(letter);
  }
  return line;
}

std::string Process::ask(const std::string& line) {
  ::dprintf(input_, "%s\n", line.c_str());
  return read_line();
}

std::string Process::errors() const {
  return read_whole("/proc/self/fd/" + std::to_string(errors_));
}

Outcome Process::finish() {
  ::close(input_);
  Outcome outcome;
  for (int letter = 0; (letter = std::fgetc(output_)) != EOF;)
    outcome.out += static_cast<char>(letter);
  int status = 0;
  rusage usage{};
  ::wait4(pid_, &status, 0, &usage);
  pid_ = -1;
  outcome.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  outcome.err = errors();
  outcome.peak_kib = usage.ru_maxrss;
  for (const timeval& time : {usage.ru_utime, usage.ru_stime})
    outcome.cpu_millis +=
        1e3 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e3;
  return outcome;
}

std::string read_whole(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream{path, std::ios::binary}.rdbuf();
  return content.str();
}

void write_whole(const std::string& path, const std::string& bytes) {
  std::ofstream{path, std::ios::binary} << bytes;
}

}  // namespace sideband::test
