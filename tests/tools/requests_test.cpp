// Where requests spend their time, on made-up recordings whose true answer is known.

#include "tools/scene.hpp"

namespace sideband::test {
namespace {

class Requests : public SceneTest {
 protected:
  /// One request after the other, of 5 ms each, and then `slow` of `slow_millis`.
  static Scene requests(std::int64_t slow, std::int64_t slow_millis) {
    return {.entries = {{.frames = {"none"}, .count = 1000 - slow, .until = 4.95, .millis = 5},
                        {.frames = {"none"}, .count = slow, .from = 9, .millis = slow_millis}},
            .kind = *find_kind(BatchKind::request),
            .sequence = 1};
  }

  /// The milliseconds of a slow request in each function.
  std::map<std::string, double> slow_millis(const std::vector<Scene>& scenes,
                                            const std::string& rows = "9") {
    const nlohmann::json report =
        json_of({"report", "--type", "request", "-n", rows, record(scenes)});
    std::map<std::string, double> times;
    for (const nlohmann::json& place : report["requests"]["groups"][0]["places"])
      times[place["function"]] = place["slow_ns"].get<double>() / 1e6;
    return times;
  }
};

TEST_F(Requests, SamplesNeverExplainMoreThanTheRequestsLasted) {
  // Each slow request is one that a sample of 10 ms has held up.
  const Scene cpu{.entries = {{.frames = {"work"}, .count = 495, .until = 4.95},
                              {.frames = {"work"}, .count = 10, .from = 9}}};
  EXPECT_THAT(slow_millis({cpu, requests(10, 6)}), ElementsAre(Pair("work", DoubleNear(6, 0.01))));
}

TEST_F(Requests, OnlyWhatExceedsATypicalRequestIsScaledDown) {
  const Scene cpu{.entries = {{.frames = {"parse"}, .count = 495, .until = 4.95},
                              {.frames = {"parse"}, .count = 5, .from = 9},
                              {.frames = {"retry"}, .count = 10, .from = 9}}};
  EXPECT_THAT(slow_millis({cpu, requests(10, 7)}),
              ElementsAre(Pair("parse", DoubleNear(5, 0.1)), Pair("retry", DoubleNear(2, 0.1))));
}

TEST_F(Requests, AShortTableKeepsTheLargestTimes) {
  const Scene cpu{.entries = {{.frames = {"cached"}, .count = 495, .until = 4.95},
                              {.frames = {"rebuild"}, .count = 99, .from = 9},
                              {.frames = {"tiny"}, .count = 1, .from = 9}}};
  EXPECT_THAT(slow_millis({cpu, requests(10, 100)}, "2"),
              ElementsAre(Pair("cached", 0), Pair("rebuild", DoubleNear(99, 1))));
}

}  // namespace
}  // namespace sideband::test
