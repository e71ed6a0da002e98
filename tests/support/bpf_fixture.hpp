#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "support/recording.hpp"

namespace sideband::test {

/// For tests in which one process runs BPF programs and an agent in another watches.
class BpfFixture : public Test {
 protected:
  using Json = nlohmann::json;

  void SetUp() override { SIDEBAND_NEEDS(bpf); }

  /// An idle service with an agent.
  [[nodiscard]] Launch service(const std::string& mode = "host",
                               std::map<std::string, std::string> environment = {}) const {
    environment.insert({"SIDEBAND_BPF", mode});
    return profiled({workload_path("host"), "serve"}, out_, environment);
  }

  void start_agent(const Launch& launch) { ASSERT_EQ(agent_.emplace(launch).read_line(), "ready"); }

  Recording finish() {
    const Outcome outcome = agent_->finish();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Recording{out_};
  }

  static Launch runner(const std::string& object = "split") {
    return {{workload_path("bpf_runner"), workload_path(object + ".bpf.o")}};
  }

  static Json tool_json(std::vector<std::string> arguments) {
    arguments.emplace_back("--json");
    const Outcome outcome = run_tool(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Json::parse(outcome.out);
  }

  /// Null if the array has no such program.
  static Json with_id(const Json& programs, const std::string& id) {
    const auto found = std::find_if(programs.begin(), programs.end(),
                                    [&](const Json& at) { return at["id"] == std::stoi(id); });
    return found == programs.end() ? Json{} : *found;
  }

  StolenTime stolen_;
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
  std::optional<Process> agent_;
};

}  // namespace sideband::test
