#include "sideband/detail/os/seccomp.hpp"

#include <sys/syscall.h>
#include <sys/wait.h>

#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// What the kernel does to `getppid` under the filter, which must leave `exit_group` alone.
FilterVerdict kernels_verdict(std::vector<sock_filter> filter) {
  const pid_t child = ::fork();
  if (child == 0) {
    const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
    if (::prctl(PR_SET_DUMPABLE, 0UL) != 0 ||
        ::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) != 0 ||
        ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
      ::_exit(2);
    ::_exit(::syscall(SYS_getppid, 0L) > 0 ? 0 : 1);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return FilterVerdict::kills;
  EXPECT_LT(WEXITSTATUS(status), 2);
  return status == 0 ? FilterVerdict::allows : FilterVerdict::refuses;
}

TEST(SeccompFilter, VerdictIsTheKernelsOrWorseWhereArgumentsMatter) {
  std::mt19937 random{3};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  constexpr std::array<std::uint16_t, 4> kTests{BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
  for (int round = 0; round < 200; ++round) {
    const bool reads_arguments = round % 2 != 0;
    std::vector<sock_filter> filter{{BPF_LD | BPF_ABS, 0, 0, 0},
                                    {BPF_JMP | BPF_JEQ, 8, 0, SYS_exit_group}};
    for (unsigned left = 8; left != 0; --left) {
      const auto distance = [&] { return static_cast<std::uint8_t>(random() % (left + 2)); };
      filter.push_back({static_cast<std::uint16_t>(BPF_JMP | kTests.at(random() % 4)), distance(),
                        distance(), static_cast<std::uint32_t>(SYS_getppid - 1 + random() % 3)});
      if (reads_arguments && random() % 4 == 0)
        filter.back() = {BPF_LD | BPF_ABS, 0, 0, offsetof(seccomp_data, args)};
    }
    for (const unsigned action :
         {SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_KILL_PROCESS})
      filter.push_back({BPF_RET, 0, 0, action});
    const FilterVerdict ours = worst_verdict(filter, SYS_getppid);
    const FilterVerdict kernels = kernels_verdict(filter);
    EXPECT_TRUE(reads_arguments ? ours >= kernels : ours == kernels) << round;
  }
}

}  // namespace
}  // namespace sideband::test
