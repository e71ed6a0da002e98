#include <random>

#include <array>
#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/labels/label_reader.hpp"
#include "sideband/detail/labels/label_writer.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

class LabelLog : public Test {
 protected:
  /// A time that no change shares.
  static Instant tick() {
    const Instant before = now();
    Instant time = before;
    while (time == before) time = now();
    while (now() == time) {
    }
    return time;
  }

  std::string labels_at(Instant time) {
    const ThreadLabels& labels = reader_.at(own_thread(), time);
    std::string text = labels.state == ThreadLabels::State::known ? "" : "?";
    labels.for_each([&](std::string_view name, std::string_view value) {
      text.insert(0, concat(name, "=", value, " "));
    });
    return text;
  }

  std::unique_ptr<LabelPool> pool_ = LabelPool::create(Sharing::with_children);
  LabelReader reader_{pool_.get()};
  LabelGate gate_{1, true};
  LabelWriter writer_{*pool_, gate_};
};

TEST_F(LabelLog, AgreesWithAPlainListWhateverTheOrderOfEnds) {
  std::mt19937 random{7};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::array<std::pair<std::string, LabelToken>, 12> living;
  std::vector<const std::string*> order;
  std::vector<std::pair<Instant, std::string>> expected;
  for (int change = 0; change < 20'000; ++change) {
    auto& [label, token] = living[random() % living.size()];
    if (std::erase(order, &label) != 0) {
      writer_.pop(token);
    } else {
      label = std::string(random() % 100, static_cast<char>('a' + change % 26));
      token = writer_.push("key", label);
      order.push_back(&label);
    }
    std::string text;
    for (const std::string* value : order) text += concat("key=", *value, " ");
    expected.emplace_back(tick(), text);
  }
  std::shuffle(expected.begin(), expected.end(), random);
  for (const auto& [time, text] : expected) ASSERT_EQ(labels_at(time), text);
}

TEST_F(LabelLog, FullPoolGivesUnknownAndNeverAStaleLabel) {
  const std::string value(500, 'x');
  writer_.push("route", "/a");
  while (pool_->head().lost_changes == 0) writer_.pop(writer_.push("step", value));
  const LabelToken step = writer_.push("step", value);
  const Instant during = tick();
  EXPECT_EQ(labels_at(during), "?");
  reader_.forget_before(now() + std::chrono::seconds{1});
  writer_.pop(step);
  const Instant after = tick();
  EXPECT_EQ(labels_at(during), "?");
  EXPECT_EQ(labels_at(after), "route=/a ");
  EXPECT_GT(reader_.take_lost(), 0U);
}

TEST_F(LabelLog, MoreThreadsThanChunksDoNotStopThoseThatHaveOne) {
  writer_.push("route", "/a");
  std::deque<LabelWriter> others;
  while (others.size() < LabelPool::kChunks) others.emplace_back(*pool_, gate_).push("route", "/b");
  EXPECT_GT(reader_.take_lost(), 0U);
  const std::string value(500, 'x');
  for (int step = 0; step < 100; ++step) writer_.pop(writer_.push("step", value));
  EXPECT_EQ(reader_.take_lost(), 0U);
  others.pop_front();
  others.back().push("step", "now there is room");
  EXPECT_EQ(reader_.take_lost(), 0U);
}

TEST_F(LabelLog, ReaderStaysAlertThroughAShortLull) {
  using std::chrono::milliseconds;
  const std::string value(500, 'x');
  while (pool_->head().lost_changes == 0) writer_.pop(writer_.push("step", value));
  const Instant end = now();
  reader_.forget_before(end);
  reader_.forget_before(end + milliseconds{2});
  EXPECT_LE(reader_.read_interval(), milliseconds{80});
  for (int look = 1; look < 10; ++look) reader_.forget_before(end + look * milliseconds{500});
  EXPECT_GE(reader_.read_interval(), milliseconds{800});
}

}  // namespace
}  // namespace sideband::test
