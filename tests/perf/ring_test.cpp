#include "sideband/detail/perf/ring.hpp"

#include <random>

#include "sideband/detail/perf/records.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

std::string record_of(std::uint32_t type, std::int64_t time, const std::string& body) {
  const perf_event_header header{type, 0, static_cast<std::uint16_t>(kMinRecordSize + body.size())};
  const RecordOrigin origin{TaskId{1}, TaskId{2}, time, EventId{3}};
  return type == PERF_RECORD_SAMPLE ? concat(bytes_of(header), bytes_of(origin), body)
                                    : concat(bytes_of(header), body, bytes_of(origin));
}

std::string words(std::initializer_list<std::uint64_t> values) {
  std::string bytes;
  for (const std::uint64_t value : values) bytes += bytes_of(value);
  return bytes;
}

TEST(Ring, ReturnsEveryRecordWhereverItWraps) {
  perf_event_mmap_page control{};
  std::string data(256, '\0');
  RingReader reader{control, data};
  std::mt19937 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  std::string scratch;
  for (std::int64_t time = 1; time < 2000; ++time) {
    const std::string body(random() % 20 * 8, static_cast<char>(time));
    const std::uint32_t type = random() % 2 == 0 ? PERF_RECORD_SAMPLE : PERF_RECORD_COMM;
    for (const char byte : record_of(type, time, body))
      data[control.data_head++ % data.size()] = byte;

    ASSERT_EQ(reader.next_time(), Instant{Nanos{time}});
    const auto record = parse_record(reader.front(scratch));
    ASSERT_TRUE(record);
    ASSERT_EQ(std::tie(record->type, record->body, record->origin.thread),
              std::tuple(type, body, TaskId{2}));
    reader.pop();
    ASSERT_TRUE(reader.empty());
  }
}

TEST(Ring, DropsWhatFollowsAnImpossibleHeader) {
  perf_event_mmap_page control{};
  control.data_head = 64;
  const std::string data(256, '\0');
  RingReader reader{control, data};
  EXPECT_FALSE(reader.next_time());
  EXPECT_TRUE(reader.empty());
}

TEST(Records, SampleUsesOnlyTheValidPartOfTheStack) {
  const std::string body = words({2, PERF_CONTEXT_KERNEL, 0xFFFF800000001234,
                                  PERF_SAMPLE_REGS_ABI_64, 11, 22, 16, 0xAA, 0xBB, 8});
  const auto sample = parse_sample(body, 2);
  ASSERT_TRUE(sample);
  EXPECT_EQ(sample->registers, words({11, 22}));
  EXPECT_EQ(sample->stack, words({0xAA}));
  EXPECT_FALSE(sample->stack_filled_copy);
  std::vector<std::uint64_t> chain;
  for_each_kernel_address(sample->kernel_chain, [&](std::uint64_t at) { chain.push_back(at); });
  EXPECT_THAT(chain, ElementsAre(0xFFFF800000001234));

  for (std::size_t size = 0; size < body.size(); ++size) {
    EXPECT_FALSE(parse_sample(Bytes{body}.substr(0, size), 2)) << size;
  }
  EXPECT_FALSE(parse_sample(words({UINT64_MAX / 4, 0}), 0));
}

TEST(Records, OpenFailureTellsTheParanoidLevelFromSeccomp) {
  EXPECT_THAT(explain_open_failure({"", EACCES}, "3").message, HasSubstr("paranoid is 3"));
  EXPECT_THAT(explain_open_failure({"", EPERM}, "3").message, HasSubstr("seccomp"));
  EXPECT_THAT(explain_open_failure({"", EACCES}, "-1").message, HasSubstr("seccomp"));
}

}  // namespace
}  // namespace sideband::test
