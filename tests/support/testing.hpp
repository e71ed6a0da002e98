#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "sideband/detail/os/version.hpp"
#include "support/process.hpp"

namespace sideband::test {

// NOLINTBEGIN(google-build-using-namespace)
using namespace detail;
using namespace testing;
// NOLINTEND(google-build-using-namespace)

std::string tool_path();
std::string preload_path();
std::string workload_path(const std::string& name);
std::string source_path(const std::string& name);
std::string build_path(const std::string& name = "");

Outcome run_tool(std::vector<std::string> arguments);

/// `command` under the preloaded agent, at 999 Hz and without host sampling, recording into `dir`.
Launch profiled(std::vector<std::string> command, const std::string& dir,
                std::map<std::string, std::string> environment = {});

/// Polls for up to 20 seconds.
bool eventually(const std::function<bool()>& holds);

/// The kernel's sampling clock goes on while a hypervisor has taken the CPU, and the clocks that
/// workloads and getrusage go by do not. That time is measured, and added to upper bounds.
class StolenTime {
 public:
  /// Since construction, on all CPUs.
  [[nodiscard]] double millis() const { return since_boot() - start_; }

 private:
  static double since_boot();

  double start_ = since_boot();
};

/// Within `margin` of `expected`, or above that by no more than `stolen`.
inline Matcher<double> near(double expected, double margin, double stolen) {
  return AllOf(Ge(expected - margin), Le(expected + margin + stolen));
}

std::size_t count_lines(const std::string& text);

/// The files in `dir`, sorted.
std::vector<std::string> files_in(const std::string& dir);

enum class Need {
  user_sampling,
  unprivileged_user_sampling,  ///< And no more than that: `perf_event_paranoid` 2.
  kernel_sampling,             ///< With names.
  bpf,                         ///< Loading programs, and sampling the host.
  io_uring,
  root,
  time_namespace,
};

/// What the kernel or our privileges lack for `need`; empty if nothing.
std::string lack_of(Need need);

}  // namespace sideband::test

/// Skips the test and says why. In CI, where nothing should be lacking, it fails instead.
#define SIDEBAND_NEEDS(need)                                                       \
  if (const std::string lack = lack_of(Need::need); !lack.empty()) {               \
    if (std::getenv("CI") != nullptr) FAIL() << "unexpected skip in CI: " << lack; \
    GTEST_SKIP() << lack;                                                          \
  }                                                                                \
  static_assert(true)
