#include "sideband/detail/output/output_loop.hpp"

#include <future>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// Keeps its batches, and leaves it to the test to say how their writes end.
class KeepingSink final : public Sink {
 public:
  [[nodiscard]] std::string place() const override { return "memory"; }
  Result<void> open(SinkContext& /*context*/) override { return {}; }
  void write(const EncodedBatch& batch, const Health& /*health*/, Done done) override {
    batches.push_back(*decode_batch_frame(batch.stored.frame)->extension);
    if (done) unfinished.push_back(std::move(done));
  }
  void close() override { closed = true; }
  [[nodiscard]] std::string_view io_name() const override { return "plain"; }
  SampleLoss take_lost() override { return std::exchange(lost, {}); }

  std::vector<Extension> batches;
  std::vector<Done> unfinished;
  SampleLoss lost;
  bool closed = false;
};

class Delivering : public Test {
 protected:
  KeepingSink& add_sink() {
    auto sink = std::make_unique<KeepingSink>();
    KeepingSink& added = *sink;
    sinks_.push_back(std::move(sink));
    return added;
  }

  /// One interval, with a batch of CPU time and one of waits.
  void deliver(std::optional<FlushTicket> flush) {
    auto interval = std::make_unique<CapturedInterval>(CapturedInterval{{now(), now()}, {}, flush});
    for (const BatchKind kind : {BatchKind::cpu, BatchKind::off_cpu})
      interval->batches.push_back({find_kind(kind)});
    BatchQueue queue;
    queue.push(std::move(interval));
    queue.close();
    BatchSeries series;
    OutputLoop{
        control_, sinks_, {KernelSymbols{"/nonexistent"}, {}}, *FrameWriter::create(), series}
        .run(queue, *Wakeup::create());
  }

  Control control_{Config{}, std::nullopt};
  Sinks sinks_;
  KeepingSink& first_ = add_sink();
  KeepingSink& second_ = add_sink();
};

TEST_F(Delivering, EverySinkGetsEveryBatchAndTheMainOneReportsTheirLosses) {
  first_.lost = {.samples = 3};
  second_.lost = {.samples = 4, .earlier = 10};
  deliver(std::nullopt);
  for (const KeepingSink* sink : {&first_, &second_}) {
    ASSERT_THAT(sink->batches, SizeIs(2));
    EXPECT_EQ(sink->batches[1].kind, BatchKind::off_cpu);
    EXPECT_EQ(sink->batches[1].sequence, 1U);
    EXPECT_THAT(sink->batches[0].health.samples_lost, ElementsAre(FieldsAre("write_failed", 17)));
    EXPECT_THAT(sink->batches[1].health.samples_lost, IsEmpty());
    EXPECT_THAT(sink->unfinished, IsEmpty());
    EXPECT_TRUE(sink->closed);
  }
  EXPECT_THAT(control_.health().samples_lost, ElementsAre(FieldsAre("write_failed", 7)));
}

TEST_F(Delivering, FlushFailsIfAnyBatchFailsInAnySink) {
  for (std::size_t failing = 0; failing <= 4; ++failing) {
    auto flushed = std::async(std::launch::async, [&] {
      return control_.await_flush(control_.begin_flush(), now() + std::chrono::seconds{30});
    });
    control_.await_output_wakeup(std::nullopt);
    deliver(control_.requests().flush);
    std::vector<Sink::Done> writes = std::exchange(first_.unfinished, {});
    for (Sink::Done& done : std::exchange(second_.unfinished, {}))
      writes.push_back(std::move(done));
    ASSERT_THAT(writes, SizeIs(4));
    for (std::size_t index = 0; index < writes.size(); ++index) {
      ASSERT_EQ(flushed.wait_for(std::chrono::milliseconds{1}), std::future_status::timeout);
      writes[index](index == failing ? Result<void>{Error{"refused", EIO}} : Result<void>{});
    }
    EXPECT_EQ(flushed.get().error().message, failing < 4 ? "refused" : "");
  }
}

}  // namespace
}  // namespace sideband::test
