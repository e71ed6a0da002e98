#include <array>
#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "sideband/detail/labels/label_writer.hpp"
#include "sideband/detail/sources/off_cpu/off_cpu_aggregator.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

using std::chrono::microseconds;
using std::chrono::seconds;

class Waits : public Test {
 protected:
  void switch_at(TaskId thread, Instant time, std::uint16_t flags) {
    waits_.on_switch({PERF_RECORD_SWITCH,
                      {own_process(), thread, time.time_since_epoch().count(), {}},
                      {},
                      flags});
  }

  /// The seconds of waiting until `end`, by the value of a label.
  std::map<std::string, double> seconds_by(const std::string& wanted, Instant end) {
    waits_.end_batch(end);
    const CapturedBatch batch = builder_.take();
    std::map<std::string, double> sums;
    for (const SampleLog::Stack& stack : batch.samples.stacks()) {
      for (const auto& [name, value] : batch.samples.labels()[stack.labels]) {
        if (name == wanted)
          sums[value] += std::chrono::duration<double>{Nanos{stack.value}}.count();
      }
    }
    return sums;
  }

  std::unique_ptr<LabelPool> pool_ = LabelPool::create(Sharing::with_children);
  LabelGate gate_{1, true};
  LabelReader labels_{pool_.get()};
  TaskNames names_;
  BatchBuilder builder_{*find_kind(BatchKind::off_cpu)};
  OffCpuAggregator waits_{builder_, labels_, names_, /*with_stacks=*/true};
};

TEST_F(Waits, PlaceWithOneStackStillSamplesItsLabels) {
  LabelWriter writer{*pool_, gate_};
  const std::array frames{Frame::no_stack()};
  for (int wait = 0; wait < 1000; ++wait) {
    const LabelToken route = writer.push("route", wait == 0 ? "/first" : "/later");
    const Instant start = now();
    labels_.catch_up();
    if (wait == 0) waits_.note_stack(own_thread(), frames, {});
    switch_at(own_thread(), start, PERF_RECORD_MISC_SWITCH_OUT);
    switch_at(own_thread(), start + microseconds{3000}, 0);
    writer.pop(route);
  }
  EXPECT_THAT(seconds_by("route", now()), ElementsAre(Pair("/first", DoubleNear(0.003, 1e-9)),
                                                      Pair("/later", DoubleNear(2.997, 1e-9))));
}

TEST_F(Waits, ThreadThatSleepsAfterLostRecordsIsNoLongerPreempted) {
  std::promise<TaskId> started;
  std::promise<void> done;
  const std::jthread sleeper{[&] {
    started.set_value(own_thread());
    done.get_future().wait();
  }};
  const TaskId thread = started.get_future().get();
  while (read_field(concat("/proc/self/task/", std::to_string(raw(thread)), "/status"), "State")
             .starts_with('R'))
    std::this_thread::yield();

  const Instant start = now();
  switch_at(thread, start, PERF_RECORD_MISC_SWITCH_OUT | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
  waits_.recheck_open_waits(start + seconds{2});
  done.set_value();
  EXPECT_THAT(seconds_by("wait", start + seconds{10}),
              ElementsAre(Pair("blocked", 8), Pair("preempted", 2)));
}

}  // namespace
}  // namespace sideband::test
