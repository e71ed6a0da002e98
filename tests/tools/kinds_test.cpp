// Kinds of profile that are not in the table. A row alone must give the right values and words.

#include "load/merge.hpp"
#include "sideband/detail/format/decode.hpp"
#include "tools/scene.hpp"
#include "views/diff/diff_views.hpp"
#include "views/export_views.hpp"
#include "views/page/page.hpp"
#include "views/report/report_views.hpp"

namespace sideband::test {
namespace {

std::string folded(const tool::MergedProfile& merged) {
  std::string text;
  tool::write_folded(merged, [&](Bytes piece) { text += piece; });
  return text;
}

constexpr ProfileKind kMadeUpAlloc{.id = BatchKind{100},
                                   .name = "alloc",
                                   .title = "allocated memory",
                                   .count = {"alloc_objects", "count"},
                                   .value = SampleType{"alloc_space", "bytes"},
                                   .pyroscope_name = "memory"};
constexpr ProfileKind kMadeUpHeap{.id = BatchKind{101},
                                  .name = "heap",
                                  .title = "live memory",
                                  .count = {"inuse_objects", "count"},
                                  .value = SampleType{"inuse_space", "bytes"},
                                  .aggregation = Aggregation::snapshot,
                                  .pyroscope_name = "memory"};
constexpr ProfileKind kMadeUpLocks{.id = BatchKind{102},
                                   .name = "lock_wait",
                                   .title = "lock delay",
                                   .count = {"contentions", "count"},
                                   .value = SampleType{"delay", "nanoseconds"},
                                   .pyroscope_name = "mutex"};

class NewKinds : public SceneTest {
 protected:
  /// Batch number `sequence` of a process, in which `function` has `blocks` of 1 MiB.
  static Scene memory(const ProfileKind& kind, std::int64_t sequence, const std::string& function,
                      std::int64_t blocks, std::uint32_t pid = 1) {
    return {.entries = {{.frames = {"main", function}, .count = blocks, .bytes = 1 << 20}},
            .kind = kind,
            .sequence = static_cast<std::uint64_t>(sequence),
            .start_second = 10 * sequence,
            .pid = pid};
  }

  static tool::Selection between(const char* from, const char* to) {
    return {tool::parse_time_argument(from), tool::parse_time_argument(to), {}};
  }

  [[nodiscard]] Result<tool::MergedProfile> load(const tool::MergeOptions& options,
                                                 const tool::Selection& selection = {}) const {
    return tool::merge_selected({{path_, true}}, selection, options);
  }

  static std::string text_report(const tool::MergedProfile& merged) {
    const auto threads =
        tool::group_samples(merged, tool::Grouping::named("thread"), tool::Scope::service);
    return tool::report_text(merged, {tool::summarize(merged), {*threads}, {}}, {{}, 120});
  }

  static nlohmann::json json_report(const tool::MergedProfile& merged) {
    return nlohmann::json::parse(tool::report_json(merged, {tool::summarize(merged), {}, {}}, {}));
  }

  /// Process 1's last snapshot is not the last one in the file.
  void record_snapshots() {
    path_ = record({memory(kMadeUpHeap, 0, "freed", 8), memory(kMadeUpHeap, 2, "leak", 3),
                    memory(kMadeUpHeap, 1, "leak", 2), memory(kMadeUpHeap, 0, "cache", 1, 2)});
  }

  std::string path_;
};

TEST_F(NewKinds, BytesAreSummedAndShownAsSizes) {
  path_ = record({memory(kMadeUpAlloc, 0, "parse", 10),
                  memory(kMadeUpAlloc, 1, "parse", 30),
                  {.entries = {{{"spin"}}}, .sequence = 2}});
  const auto merged = load({kMadeUpAlloc});
  ASSERT_TRUE(merged);
  EXPECT_THAT(text_report(*merged),
              AllOf(HasSubstr("Allocated memory 40.0 MiB in 40 objects, 2.0 MiB a second\n"),
                    HasSubstr("Also recorded: --type cpu"),
                    HasSubstr("Functions with the most allocated memory"),
                    ContainsRegex("share +size +thread\n +100.0% +40.0 MiB +worker"),
                    Not(HasSubstr(" ms")), Not(HasSubstr("BPF"))));
  auto json = json_report(*merged);
  EXPECT_EQ(json["type"], "alloc");
  EXPECT_EQ(json["alloc"]["total"].dump(), R"({"alloc_objects":40,"alloc_space_bytes":41943040})");
  EXPECT_EQ(folded(*merged), "main;parse 41943040\n");
  EXPECT_EQ(folded(*load({kMadeUpAlloc}, between("5s", "10s"))), "main;parse 5242880\n");

  write_whole(scratch_ / "out.gz", *tool::export_pprof(*merged));
  const auto pprof = decode<Profile>(run({{"zcat", scratch_ / "out.gz"}}).out);
  ASSERT_TRUE(pprof);
  std::string types;
  for (const ValueType& type : pprof->sample_types)
    types += concat(pprof->at(type.type), "/", pprof->at(type.unit), " ");
  EXPECT_EQ(types, "alloc_objects/count alloc_space/bytes ");
  EXPECT_THAT(pprof->samples.at(0).values, ElementsAre(40, 40 << 20));
}

TEST_F(NewKinds, DelaysAreShownAsTimes) {
  path_ = record({{.entries = {{.frames = {"main", "lock"}, .count = 4, .millis = 500}},
                   .kind = kMadeUpLocks}});
  const auto merged = load({kMadeUpLocks});
  ASSERT_TRUE(merged);
  EXPECT_THAT(text_report(*merged),
              HasSubstr("Lock delay 2.00 s in 4 contentions, 0.20 threads on average\n"));
  EXPECT_EQ(json_report(*merged)["lock_wait"]["total"].dump(),
            R"({"contentions":4,"delay_ns":2000000000})");
  EXPECT_EQ(folded(*merged), "main;lock 2000000\n");
}

TEST_F(NewKinds, SnapshotIsTheLastSelectedBatchOfEachProcess) {
  record_snapshots();
  EXPECT_EQ(folded(*load({kMadeUpHeap})), "main;cache 1048576\nmain;leak 3145728\n");
  EXPECT_THAT(text_report(*load({kMadeUpHeap})), HasSubstr("Live memory 4.0 MiB in 4 objects\n"));
  EXPECT_EQ(folded(*load({kMadeUpHeap}, between("5s", "10s"))),
            "main;cache 1048576\nmain;freed 8388608\n");
  // The range covers half of the batch that it takes, and half of the next one.
  EXPECT_EQ(folded(*load({kMadeUpHeap}, between("15s", "25s"))), "main;leak 2097152\n");
  EXPECT_THAT(load({kMadeUpHeap}, between("11s", "19s")).error().message,
              HasSubstr("--from 11s --to 19s matches nothing"));
}

TEST_F(NewKinds, FiltersSeeOnlyTheLastSnapshots) {
  record_snapshots();
  const auto with_function = [&](const char* name) {
    return load({kMadeUpHeap}, {{}, {}, {{tool::Filter::Field::function, name}}});
  };
  EXPECT_THAT(text_report(*with_function("leak")),
              HasSubstr("75.0% of the last snapshots' 4.0 MiB of live memory"));
  EXPECT_THAT(with_function("freed").error().message, HasSubstr("matches nothing"));
}

TEST_F(NewKinds, DiffComparesTwoSnapshots) {
  record_snapshots();
  const auto before = load({kMadeUpHeap}, between("10s", "20s"));
  const auto after = load({kMadeUpHeap}, between("10s", "30s"));
  ASSERT_TRUE(before && after);
  const tool::Comparison comparison =
      tool::compare(*before, *after, tool::Normalize::none, tool::Scope::service);
  EXPECT_THAT(tool::diff_text(comparison, {{}, 120}),
              AllOf(HasSubstr("Amounts of live memory"),
                    ContainsRegex("2.0 MiB +3.0 MiB +[+]1.0 MiB .* leak")));
  auto json = nlohmann::json::parse(tool::diff_json(comparison, {}));
  EXPECT_EQ(json["after"]["total"]["inuse_space_bytes"], 3 << 20);
}

TEST_F(NewKinds, PageShowsSizesAndATimelineOnlyForSums) {
  path_ = record({memory(kMadeUpAlloc, 0, "parse", 10), memory(kMadeUpHeap, 1, "leak", 3)});
  for (const ProfileKind& kind : {kMadeUpAlloc, kMadeUpHeap}) {
    std::string page;
    tool::write_profile_page(*tool::merge_for_page(*tool::find_recordings({path_}), {}, kind),
                             tool::Scope::service, nullptr, [&](Bytes piece) { page += piece; });
    write_whole(scratch_ / concat(kind.name, ".html"), page);
  }
  const Outcome outcome = run(
      {{"/usr/bin/python3", source_path("tests/tools/drive_page.py"), scratch_.path(), "Sizes"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

}  // namespace
}  // namespace sideband::test
