#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/testing.hpp"

namespace sideband::test {

/// Whom a service runs as. Each gets another sampler.
enum class User : std::uint8_t { root, ordinary, with_perfmon };

inline std::string user_name(const TestParamInfo<User>& test) {
  if (test.param == User::with_perfmon) return "WithPerfmon";
  return test.param == User::root ? "Root" : "Ordinary";
}

/// For tests of default settings, which must hold for each user.
class AsEachUser : public TestWithParam<User> {
 protected:
  void SetUp() override {
    if (GetParam() == User::ordinary) return;
    SIDEBAND_NEEDS(bpf);
  }

  /// A workload's name stands for a copy that any user can reach.
  [[nodiscard]] Launch service(std::vector<std::string> command,
                               std::map<std::string, std::string> environment = {}) const {
    if (!command.front().starts_with('/'))
      command.front() = reachable(workload_path(command.front()));
    const std::string preload = reachable(preload_path());
    environment.insert({{"LD_PRELOAD", preload}, {"SIDEBAND_HZ", ""}});
    if (GetParam() == User::with_perfmon) {
      command.insert(command.begin(), {"setpriv", "--reuid=65534", "--regid=65534",
                                       "--clear-groups", "--inh-caps=+perfmon",
                                       "--ambient-caps=+perfmon", "env", "LD_PRELOAD=" + preload});
      environment["LD_PRELOAD"] = "";
    }
    Launch launch = profiled(std::move(command), out_, std::move(environment));
    launch.unprivileged = GetParam() == User::ordinary;
    launch.folder = scratch_.path();
    return launch;
  }

  [[nodiscard]] std::string reachable(const std::string& file) const {
    const std::string copy = scratch_ / fs::path{file}.filename();
    return fs::exists(copy) ? copy : scratch_.copy_in(file);
  }

  StolenTime stolen_;
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
};

}  // namespace sideband::test
