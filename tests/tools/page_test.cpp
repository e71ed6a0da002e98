// Makes pages, which drive_page.py then uses in a browser.

#include "tools/scene.hpp"

namespace sideband::test {
namespace {

class Page : public SceneTest {
 protected:
  void drive(const std::string& tests) {
    const Outcome outcome =
        run({{"/usr/bin/python3", source_path("tests/tools/drive_page.py"), scratch_.path(), tests},
             {{"TOOL", tool_path()}}});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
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
  const Scene waits{.entries = {{.frames = {"main", "lock"}, .until = 6, .millis = 4000},
                                {.frames = {"main", "nap"}, .from = 8, .millis = 500}},
                    .kind = kOffCpuKind,
                    .sequence = 1};
  const Scene hits{.entries = {{{"open"}, 7}}, .kind = kProbeKind, .sequence = 2};
  const std::string path = record({shop, waits, hits});
  const std::string later =
      record({{.entries = {{{"main", "pay", "+add"}, 800, {{"route", "/pay"}}},
                           {{"main", "pay"}, 100, {{"route", "/pay"}}},
                           {{kHostile}, 100}},
               .service = kHostile}},
             "later.sband");
  const std::string mixed = record(
      {{.entries = {{{"main", "early(Basket const&)"}, 20'000, {{"route", "/a"}}, 0, 5},
                    {{"main", "late(int)", "walk", "walk", "copy"}, 9000, {{"thread_name", "io"}}},
                    {{"main", "early(Basket const&)", "walk", "needle"}, 1},
                    {{"main", "late(int)", "needle"}, 2}}},
       {.entries = {{{"main", "late(int)", "copy"}, 3000}}, .pid = 2}},
      "mixed.sband");
  const std::string golden = source_path("tests/data/format-1.sband");
  output_of({"export", "-o", scratch_ / "shop.html", path});
  output_of({"export", "-o", scratch_ / "mixed.html", mixed});
  output_of({"export", "-o", scratch_ / "demo.html", "--source", golden});
  output_of({"diff", path, later, "--html", scratch_ / "diff.html"});
  drive("Use");

  // Pages get passed on.
  const std::string line = "rule * rule";
  EXPECT_THAT(read_whole(scratch_ / "demo.html"), HasSubstr(line));
  EXPECT_THAT(output_of({"export", "-f", "html", "-o", "-", golden}), Not(HasSubstr(line)));
}

TEST_F(Page, LeadsToRequestsAndSourceOfARealService) {
  SIDEBAND_NEEDS(user_sampling);
  const std::string tail = scratch_ / "tail";
  const std::string inlined = scratch_ / "inlined";
  run(profiled({workload_path("slow_tail")}, tail, {{"SIDEBAND_OFF_CPU", "on"}}));
  run(profiled({workload_path("inlined_gcc")}, inlined));
  output_of({"export", "-o", tail + ".html", tail});
  output_of({"export", "-o", inlined + ".html", "--source", inlined});
  drive("Real");
}

}  // namespace
}  // namespace sideband::test
