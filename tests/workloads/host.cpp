// host CASE [ARGUMENT]: a service that does something rude while it is profiled.

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION void before() { burn(0.3); }
WORKLOAD_FUNCTION void after() { burn(0.3); }

/// Burns a little for each line on standard input, and answers it, until the input ends.
int serve() {
  std::array<char, 64> line{};
  do {
    std::puts("ready");
    static_cast<void>(std::fflush(stdout));
  } while (std::fgets(line.data(), line.size(), stdin) != nullptr && (before(), true));
  return 0;
}

/// Fails if the agent reads, writes or closes one of the files that reuse its numbers.
int close_everything(const std::string& folder) {
  constexpr int kFiles = 50;
  before();
  static_cast<void>(std::getchar());  // The test says when.
  for (int fd = 0; fd < 1024; ++fd) ::close(fd);
  // In a shared table the agent, like any thread, may take a number in between.
  std::array<int, kFiles> files{};
  for (std::size_t index = 0; index < files.size(); ++index) {
    const std::string path = folder + "/" + std::to_string(index);
    files[index] = ::open(path.c_str(), O_RDWR | O_CREAT, 0600);
    if (::pwrite(files[index], "user data", 9, 0) != 9) return 3;
  }
  after();
  ::usleep(700'000);
  for (const int fd : files) {
    struct stat status {};
    if (::fstat(fd, &status) != 0 || status.st_size != 9 || ::lseek(fd, 0, SEEK_CUR) != 0) return 4;
  }
  return 0;
}

WORKLOAD_FUNCTION void last_second() {
  for (const auto end = std::chrono::steady_clock::now() + std::chrono::seconds{1};
       std::chrono::steady_clock::now() < end;)
    burn(0.001);
}

/// Works, and then ends without running its exit handlers. `how` is a signal's number, or a word.
int end_suddenly(const std::string& how) {
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  before();
  after();
  last_second();
  if (how == "_exit") ::_exit(0);
  if (how == "exec") ::execle("/bin/true", "true", nullptr, nullptr);
  if (how == "hang") ::sleep(2);
  const int signal = how == "hang" ? SIGKILL : std::stoi(how);
  static_cast<void>(std::signal(signal, SIG_DFL));
  return std::raise(signal);
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  if (name == "serve") return workload::serve();
  if (name == "end") return workload::end_suddenly(arguments[2]);
  if (name == "close") return workload::close_everything(arguments[2]);
  if (name == "pthread_exit") {
    std::thread{[] {
      workload::after();
      std::printf("buffered until exit");
    }}.detach();
    ::pthread_exit(nullptr);
  }
  if (name == "chdir" && ::chdir("/") != 0) return 6;
  workload::before();
  return name == "exit42" ? 42 : 0;
}
