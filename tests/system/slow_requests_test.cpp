// What is shown for one request is what happened to that request.

#include <nlohmann/json.hpp>
#include <sstream>

#include "support/users.hpp"

namespace sideband::test {
namespace {

class SlowTail : public AsEachUser {
 protected:
  nlohmann::json report(std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"report", "--json", out_});
    const Outcome outcome = run_tool(flags);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }

  /// As the service has measured it.
  [[nodiscard]] double nanos_of(const nlohmann::json& span) const {
    return lengths_.at(std::stoul(span.get<std::string>()));
  }

  std::vector<double> lengths_;
};

TEST_P(SlowTail, LeadsToTheFunctionThatSleeps) {
  SIDEBAND_NEEDS(user_sampling);
  const Outcome outcome =
      run(service({"slow_tail"}, {{"SIDEBAND_OFF_CPU", "on"}, {"SIDEBAND_INTERVAL", "70ms"}}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  std::istringstream lines{outcome.out};
  for (double micros = 0; lines >> micros;) lengths_.push_back(1000 * (micros + 5));

  const nlohmann::json waits = report({"--type", "off_cpu", "--by", "span_id"});
  for (const nlohmann::json& row : waits["groups"][0]["rows"]) {
    if (row["value"].is_null()) continue;
    EXPECT_LE(row["total"]["off_cpu_ns"].get<double>(), nanos_of(row["value"])) << row;
    EXPECT_EQ(row["estimated"]["off_cpu_ns"], 0);
  }

  // Batches end in the middle of several of the 15 long waits.
  const nlohmann::json longest = report(
      {"--type", "off_cpu", "--longer-than", "29ms", "--label", "wait=blocked"})["longest_waits"];
  std::size_t found = 0;
  for (const nlohmann::json& wait : longest) {
    EXPECT_THAT(wait["length_ns"].get<double>(),
                AllOf(Gt(29e6), Le(nanos_of(wait["labels"]["span_id"]))));
    found += wait["functions"][0] == "workload::refresh_cache()" ? 1U : 0U;
  }
  EXPECT_GE(longest.size(), 15U);
  EXPECT_GE(found, 13U) << longest;

  const nlohmann::json requests = report({"--type", "request"})["requests"];
  const nlohmann::json& route = requests["groups"][0];
  EXPECT_EQ(route["value"], "/item");
  EXPECT_NEAR(route["requests"].get<double>(), 1500, 200);
  EXPECT_EQ(route["places"][0]["function"], "workload::refresh_cache()") << route;
  EXPECT_GT(route["places"][0]["slow_ns"], 20e6);
  EXPECT_EQ(route["places"][0]["typical_ns"], 0);
  const nlohmann::json& slowest = requests["slowest"][0];
  EXPECT_THAT(slowest["length_ns"].get<double>(),
              AllOf(Ge(30e6), Le(nanos_of(slowest["span_id"]))));
  EXPECT_THAT(run_tool({"report", "--type", "request", out_}).out,
              ContainsRegex("blocked +workload::refresh_cache"));
}

INSTANTIATE_TEST_SUITE_P(Users, SlowTail, Values(User::root, User::ordinary), &user_name);

}  // namespace
}  // namespace sideband::test
