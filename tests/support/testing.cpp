#include "support/testing.hpp"
#include "sideband/detail/os/clock.hpp"

#include <linux/io_uring.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <sstream>
#include <thread>

#include "sideband/detail/config/values.hpp"

namespace sideband::test {
namespace {

bool opens(long fd) { return fd >= 0 && ::close(static_cast<int>(fd)) == 0; }

bool can_sample(bool kernel, bool host) {
  perf_event_attr attr{};
  attr.size = sizeof attr;
  attr.type = PERF_TYPE_SOFTWARE;
  attr.exclude_kernel = kernel ? 0 : 1;
  return opens(::syscall(SYS_perf_event_open, &attr, host ? -1 : 0, 0, -1, 0));
}

bool sees_kernel_addresses() {
  Process head{{{"head", "-n", "1000", "/proc/kallsyms"}}};
  return head.finish().out.find("\nffff") != std::string::npos;
}

}  // namespace

/// No agent that a test starts takes part in this machine's own election, or goes by its settings.
const int kCacheIsOff = [] {
  std::vector<std::string> names;
  for (char** entry = ::environ; *entry != nullptr; ++entry) {
    std::string_view text{*entry};
    names.emplace_back(take_until(text, '='));
  }
  for (const std::string& name : names) {
    if (name.starts_with("SIDEBAND_") || name.starts_with("OTEL_") ||
        name.starts_with("DEBUGINFOD_") || lowercase(name).ends_with("_proxy"))
      ::unsetenv(name.c_str());
  }
  return ::setenv("SIDEBAND_CACHE_DIR", "off", 1);
}();

std::string tool_path() { return SIDEBAND_TOOL; }
std::string preload_path() { return SIDEBAND_PRELOAD; }
std::string workload_path(const std::string& name) { return build_path("tests/workloads/" + name); }
std::string source_path(const std::string& name) { return SIDEBAND_SOURCE "/" + name; }
std::string build_path(const std::string& name) { return SIDEBAND_BUILD "/" + name; }

Outcome run_tool(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), tool_path());
  return run({arguments});
}

Launch profiled(std::vector<std::string> command, const std::string& dir,
                std::map<std::string, std::string> environment) {
  environment.insert({{"LD_PRELOAD", preload_path()},
                      {"SIDEBAND_DIR", dir},
                      {"SIDEBAND_HZ", "999"},
                      {"SIDEBAND_BPF", "off"}});
  return {std::move(command), std::move(environment)};
}

bool eventually(const std::function<bool()>& holds) {
  for (const Instant end = now() + std::chrono::seconds{20}; now() < end;) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
  return false;
}

double StolenTime::since_boot() {
  std::istringstream fields{read_whole("/proc/stat").substr(3)};
  double ticks = 0;
  for (int field = 0; field < 8; ++field) fields >> ticks;
  return ticks * 1000 / static_cast<double>(::sysconf(_SC_CLK_TCK));
}

std::size_t count_lines(const std::string& text) {
  return static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n'));
}

std::vector<std::string> files_in(const std::string& dir) {
  std::vector<std::string> files;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator{dir, missing}) files.push_back(entry.path());
  std::sort(files.begin(), files.end());
  return files;
}

std::string lack_of(Need need) {
  const auto unless = [](bool present, const char* what) { return present ? "" : what; };
  io_uring_params parameters{};
  switch (need) {
    case Need::user_sampling: return unless(can_sample(false, false), "perf_event_open is denied");
    case Need::unprivileged_user_sampling:
      return unless(
          can_sample(false, false) && read_whole("/proc/sys/kernel/perf_event_paranoid") == "2\n",
          "kernel.perf_event_paranoid is not 2, or perf_event_open is denied");
    case Need::kernel_sampling:
      return unless(can_sample(true, false) && sees_kernel_addresses(),
                    "sampling the kernel needs CAP_PERFMON and CAP_SYSLOG");
    case Need::bpf:
      return unless(::geteuid() == 0 && can_sample(true, true) && sees_kernel_addresses(),
                    "loading and sampling BPF programs needs root");
    case Need::io_uring:
      return unless(opens(::syscall(SYS_io_uring_setup, 1, &parameters)), "io_uring is denied");
    case Need::root: return unless(::geteuid() == 0 && can_sample(true, true), "this needs root");
    case Need::time_namespace:
      return unless(run({{"unshare", "--time", "true"}}).status == 0,
                    "time namespaces are absent or denied");
  }
  return {};
}

}  // namespace sideband::test
