#include "sideband/detail/capture/batch_builder.hpp"

#include <random>

#include "sideband/detail/format/check.hpp"
#include "sideband/detail/output/batch_assembler.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

class Building : public Test {
 protected:
  /// No release has this kind: the builder and the assembler need nothing but its row.
  static constexpr ProfileKind kAllocations{.id = BatchKind{77},
                                            .name = "alloc",
                                            .title = "allocations",
                                            .count = {"alloc_objects", "count"},
                                            .value = SampleType{"alloc_space", "bytes"},
                                            .pyroscope_name = "memory"};

  bool add(std::uint64_t address, std::int64_t value, std::optional<Cut> cut = {}) {
    const std::array frames{Frame::native(nullptr, address)};
    return builder_.add({frames, cut, {Scope::self, TaskId{1}, "main"}, {}, span_.start, value});
  }

  Profile assemble(const std::vector<ServiceLabel>& labels = {}) {
    Symbolizer symbolizer{KernelSymbols{"/nonexistent"}, {}};
    return BatchAssembler::assemble(builder_.take(), span_, labels, symbolizer).profile;
  }

  TimeSpan span_{now(), now() + std::chrono::seconds{10}};
  BatchBuilder builder_{kAllocations};
};

TEST_F(Building, KeepsEveryCountAndValueUnderItsStackThreadAndLabels) {
  std::mt19937 random{3};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  using Sums = std::map<std::string, std::array<std::int64_t, 2>>;
  for (int batch = 0; batch < 5; ++batch) {
    Sums expected;
    const std::size_t entries = 1 + random() % 2000;
    for (std::size_t entry = 0; entry < entries; ++entry) {
      std::vector<Frame> frames;
      std::string name;
      for (std::size_t depth = 1 + random() % 3; depth > 0; --depth) {
        frames.push_back(Frame::native(nullptr, 1 + random() % 3));
        name += std::to_string(frames.back().address()) + ";";
      }
      const std::string thread = random() % 2 == 0 ? "left" : "right";
      const std::string size = std::to_string(random() % 2);
      const LabelView label{"size", size};
      const auto count = static_cast<std::int64_t>(1 + random() % 4);
      const auto value = static_cast<std::int64_t>(random());
      ASSERT_TRUE(builder_.add({frames,
                                {},
                                {Scope::self, TaskId{1}, thread},
                                {},
                                span_.start + Nanos{random()},
                                value,
                                {&label, 1},
                                count}));
      auto& sum = expected[concat(name, thread, size)];
      sum = {sum[0] + count, sum[1] + value};
    }
    EXPECT_EQ(builder_.health().samples, entries);

    const Profile profile = assemble();
    ASSERT_TRUE(BatchChecker::check(profile));
    Sums found;
    for (const Sample& sample : profile.samples) {
      std::string name;
      for (const LocationId id : sample.locations)
        name += std::to_string(profile.at(id).address) + ";";
      name += concat(profile.label(sample, "thread_name"), profile.label(sample, "size"));
      EXPECT_TRUE(found.insert({name, {sample.values.at(0), sample.values.at(1)}}).second) << name;
    }
    EXPECT_EQ(found, expected);
    EXPECT_THAT(profile.extension->times.samples, SizeIs(entries));
  }
}

TEST_F(Building, TakesItsTypesFromTheKindAndItsLabelsFromTheService) {
  add(1, 4096);
  const Profile profile = assemble({{"zone", "north"}});
  EXPECT_EQ(profile.extension->kind, kAllocations.id);
  ASSERT_THAT(profile.sample_types, SizeIs(2));
  EXPECT_EQ(profile.at(profile.sample_types[0].type), "alloc_objects");
  EXPECT_EQ(profile.at(profile.sample_types[1].unit), "bytes");
  EXPECT_THAT(profile.extension->times.waits_micros, IsEmpty());
  ASSERT_THAT(profile.samples, SizeIs(1));
  EXPECT_THAT(profile.samples[0].values, ElementsAre(1, 4096));
  EXPECT_EQ(profile.label(profile.samples[0], "zone"), "north");
}

TEST_F(Building, AsksToEndAtItsCapAndCountsWhatPassesTwiceThat) {
  for (std::uint64_t stack = 0; stack < 24'010; ++stack) {
    ASSERT_EQ(builder_.should_flush(), stack >= 12'000);
    ASSERT_EQ(add(stack, 1), stack < 24'000);
  }
  const CapturedBatch full = builder_.take();
  EXPECT_EQ(full.health.samples, 24'000U);
  EXPECT_THAT(full.health.samples_lost, ElementsAre(FieldsAre("queue_full", 10)));
  EXPECT_FALSE(builder_.should_flush());
  EXPECT_TRUE(add(1, 1));
  EXPECT_THAT(builder_.health().samples_lost, IsEmpty());
}

TEST_F(Building, CountsCutStacksAndTheKernelsLosses) {
  add(1, 1, Cut::stack_size);
  const LostRecord lost{EventId{1}, 42};
  builder_.count_kernel_loss({PERF_RECORD_LOST, {}, bytes_of(lost)}, "ring_full");
  builder_.count_kernel_loss({PERF_RECORD_THROTTLE, {}, {}}, "ring_full");
  builder_.count_kernel_loss({PERF_RECORD_SWITCH, {}, bytes_of(lost)}, "ring_full");
  EXPECT_THAT(builder_.health().stacks_cut, ElementsAre(FieldsAre("stack_size", 1)));
  EXPECT_THAT(builder_.health().samples_lost, ElementsAre(FieldsAre("ring_full", 42)));
  EXPECT_THAT(builder_.health().gaps, ElementsAre(FieldsAre("throttled", 1)));
}

TEST(BatchTiming, BatchesLeaveNoGapAndGrowToTheInterval) {
  using std::chrono::milliseconds;
  BatchTimer timer{{.url = "http://127.0.0.1:4040", .interval = milliseconds{4500}}, Instant{}};
  Instant covered;
  for (const int length : {1000, 2000, 4000, 0, 4500, 4500}) {
    const TimeSpan span = timer.end_batch(timer.due());
    EXPECT_EQ(span.start, std::exchange(covered, span.end));
    // The first of full length is cut at random.
    EXPECT_GE(span.end - span.start, milliseconds{length != 0 ? length : 450});
    EXPECT_LE(span.end - span.start, milliseconds{length != 0 ? length : 4500});
  }
}

TEST(BatchTiming, WithoutAFolderTheFirstBatchesAreShort) {
  using std::chrono::seconds;
  BatchTimer timer{{.url = "http://localhost"}, Instant{}};
  for (const int end : {1, 3, 7, 15})
    EXPECT_EQ(timer.end_batch(timer.due()).end - Instant{}, seconds{end});
}

TEST(BatchTiming, OnlyTheFirstUploadedBatchHasARandomLength) {
  using std::chrono::seconds;
  std::set<Instant> first_ends;
  for (int process = 0; process < 20; ++process) {
    BatchTimer timer{{.dir = "out", .url = "http://localhost"}, Instant{}};
    const Instant end = timer.end_batch(timer.due()).end;
    EXPECT_THAT(end - Instant{}, AllOf(Ge(seconds{1}), Le(seconds{10})));
    EXPECT_EQ(timer.due(), end + seconds{10});
    first_ends.insert(end);
  }
  EXPECT_THAT(first_ends, SizeIs(Gt(10)));
}

}  // namespace
}  // namespace sideband::test
