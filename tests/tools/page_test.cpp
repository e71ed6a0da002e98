// Makes pages, which drive_page.py then uses in a browser.

#include <iostream>

#include "tools/scene.hpp"

namespace sideband::test {
namespace {

class Page : public SceneTest {
 protected:
  void drive(const std::string& tests) {
    const Outcome outcome = run(
        {{"/usr/bin/python3", source_path("tests/tools/drive_page.py"), scratch_.path(), tests}});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::cout << outcome.out;
  }
};

TEST_F(Page, IsUsableInABrowser) {
  const Scene shop{
      .entries = {{{"main", "pay", "+add"}, 500, {{"route", "/pay"}}},
                  {{"main", "pay", "k:send", "bpf:filter"}, 200, {{"route", "/pay"}}},
                  {{"main", "find", "+add"}, 200, {{"route", "/find"}}, 5, 10},
                  {{kHostile}, 100, {{"route", kHostile}, {kHostile, "x"}}},
                  {{"k:recv", "bpf:filter"}, 300, {{"scope", "host"}, {"thread_name", kHostile}}}},
      .bpf = "host"};
  const Scene waits{.entries = {{.frames = {"lock"}, .until = 6, .millis = 4000}},
                    .kind = kOffCpuKind,
                    .sequence = 1};
  const Scene hits{.entries = {{{"open"}, 7}}, .kind = kProbeKind, .sequence = 2};
  const std::string path = record({shop, waits, hits});
  const std::string later = record(
      {{.entries = {{{"main", "pay", "+add"}, 900}, {{kHostile}, 100}}, .service = kHostile}},
      "later.sband");
  for (const char* type : {"cpu", "off_cpu", "probe"})
    output_of({"export", "--type", type, "-o", scratch_ / concat(type, ".html"), path});
  output_of({"export", "-f", "html", "-o", scratch_ / "demo.html",
             source_path("tests/data/format-1.sband")});
  output_of({"diff", path, later, "--html", scratch_ / "diff.html"});
  drive("Use");
}

// A measurement, which takes too long for every run; docs/performance.md has the command.
TEST_F(Page, DISABLED_IsQuickWith100000Stacks) {
  // Every stack takes another way through ten functions at each of five levels.
  Profile batch = [] {
    Scene levels;
    for (int name = 0; name < 50; ++name)
      levels.entries.push_back(
          {{concat("shop::Level<int>::step_", std::to_string(name), "(int)")}});
    return levels.profile();
  }();
  const Sample model = batch.samples.front();
  batch.samples.assign(100'000, model);
  SampleTimes& times = batch.extension->times = {};
  for (std::uint32_t index = 0; index < batch.samples.size(); ++index) {
    std::vector<LocationId>& stack = batch.samples[index].locations;
    stack.assign(3, LocationId{1});  // Each ends in three frames of its own.
    for (std::uint32_t level = 0, digits = index; level < 5; ++level, digits /= 10)
      stack.push_back(LocationId{1 + level * 10 + digits % 10});
    times.samples.push_back(index);
    times.gaps_micros.push_back(100);
  }
  write_whole(scratch_ / "large.sband", frame_of(batch));
  output_of({"export", "-o", scratch_ / "large.html", scratch_ / "large.sband"});
  drive("Speed");
}

}  // namespace
}  // namespace sideband::test
