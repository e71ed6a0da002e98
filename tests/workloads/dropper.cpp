// dropper STEP...: a service that gives up privileges, one step after another. It prints a line
// when it is done, and goes on working once its input ends.

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <thread>

#include "burn.hpp"

namespace workload {

constexpr uid_t kNobody = 65534;

WORKLOAD_FUNCTION void after_the_drop() { burn(0.5); }

bool set_capabilities(std::uint32_t low) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, 2> data{{{low, low, 0}, {}}};
  return ::syscall(SYS_capset, &header, data.data()) == 0;
}

/// The child takes the further steps.
bool become_child() {
  const pid_t child = ::fork();
  int status = 1;
  if (child > 0) std::exit(::waitpid(child, &status, 0) == child && status == 0 ? 0 : 1);
  return child == 0;
}

bool take_step(std::string_view step) {
  if (step == "keepcaps") return ::prctl(PR_SET_KEEPCAPS, 1UL) == 0;
  if (step == "setuid") return ::setuid(kNobody) == 0;
  if (step == "setgid") return ::setgroups(0, nullptr) == 0 && ::setgid(kNobody) == 0;
  if (step == "only-setgid") return set_capabilities(1U << CAP_SETGID);
  if (step == "no-capabilities") return set_capabilities(0);
  if (step == "root-is-refused") return ::setuid(0) != 0;
  if (step == "nobody-is-refused") return ::setuid(kNobody) != 0;
  if (step == "there-and-back") return ::seteuid(kNobody) == 0 && ::seteuid(0) == 0;
  if (step == "fork") return become_child();
  if (step == "wait") return ::usleep(400'000) == 0;
  if (step == "setuid-in-thread") {
    bool done = false;
    std::thread{[&] { done = ::setuid(kNobody) == 0; }}.join();
    return done;
  }
  if (step == "away-in-thread-and-back") {
    bool done = false;
    std::thread{[&] { done = ::seteuid(kNobody) == 0; }}.join();
    return done && ::seteuid(0) == 0;
  }
  if (step == "drop-after-main") {
    std::thread{[main = ::pthread_self()] {
      ::pthread_join(main, nullptr);
      std::exit(::setuid(kNobody) == 0 && ::setuid(0) != 0 ? 0 : 3);
    }}.detach();
    ::pthread_exit(nullptr);
  }
  return ::chroot(step.data()) == 0 && ::chdir("/") == 0;
}

}  // namespace workload

int main(int count, char** arguments) {
  for (const char* const step : std::span{arguments + 1, static_cast<std::size_t>(count - 1)}) {
    if (workload::take_step(step)) continue;
    std::perror(step);
    return 3;
  }
  std::printf("%d\n", ::getpid());
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::getchar());
  workload::after_the_drop();
}
