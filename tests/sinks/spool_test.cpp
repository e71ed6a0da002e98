#include "sideband/detail/sinks/upload/spool.hpp"

#include "sideband/detail/sinks/file/recording_writer.hpp"
#include "sideband/detail/sinks/upload/batch_supply.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Spooling : public Test {
 protected:
  /// A batch that weighs a megabyte in memory, and little on disk.
  static StoredBatch heavy(std::uint64_t sequence) {
    return {FakeBatch{.sequence = sequence}.frame(),
            {std::make_shared<EncodedPart>(EncodedPart{"key", std::string(1'000'000, '\0')})},
            sequence};
  }

  Scratch scratch_;
  Spool::Place place_{scratch_.path(), "shop", "0 http://127.0.0.1:7460/v1/batches a1b2c3 team"};
  std::uint64_t lost_ = 0;
  Log log_{Config{}};
  UploadQueue outbox_;
  UploadStats tally_{log_, "there", "here", [](const UploadHealth& /*change*/) {}};
};

TEST_F(Spooling, FormatOneStillOpensAndIsStillWritten) {
  const std::string golden = read_whole(source_path("tests/data/spool-1.spool"));
  const std::string path = place_.folder() + "/shop@12-abcdef01.spool";
  const UploadProgress progress{42, 57, {{30, 2, 9, 1}, {41, 0, 1, 0}}};
  if (auto spool = Spool::create(place_, "12-abcdef01")) spool->advance(progress);
  EXPECT_EQ(read_whole(path), golden);

  write_whole(path, golden);
  write_whole(scratch_ / "shop@20260101T000000Z-12-abcdef01-0000.sband", "");
  const auto adopted = Spool::adopt(place_, lost_);
  ASSERT_TRUE(adopted);
  EXPECT_EQ(adopted->writer(), "12-abcdef01");
  EXPECT_EQ(adopted->progress(), progress);
  EXPECT_FALSE(Spool::adopt(place_, lost_)) << "it is locked";
}

TEST_F(Spooling, AnotherDestinationsSpoolStaysAsLongAsItsRecordings) {
  ASSERT_TRUE(Spool::create({place_.dir, "shop", "elsewhere"}, "1-a"));
  const std::string recording = scratch_ / "shop@20260101T000000Z-1-a-0000.sband";
  write_whole(recording, "");
  EXPECT_FALSE(Spool::adopt(place_, lost_));
  EXPECT_THAT(files_in(place_.folder()), SizeIs(1));
  fs::remove(recording);
  EXPECT_FALSE(Spool::adopt(place_, lost_));
  EXPECT_THAT(files_in(place_.folder()), IsEmpty());
}

TEST_F(Spooling, OrphansWithoutRecordingsAreDeletedAndCounted) {
  if (auto spool = Spool::create(place_, "1-a")) spool->advance({3, 7, {{1}}});
  if (auto spool = Spool::create(place_, "2-b")) spool->advance({0, 2});
  EXPECT_FALSE(Spool::adopt(place_, lost_));
  EXPECT_EQ(lost_, 7U);
  EXPECT_THAT(files_in(place_.folder()), IsEmpty());
}

TEST(Destinations, DifferByTenantUserAndQueryButNotByPassword) {
  const auto identity = [](const char* url, Headers headers = {}) {
    return Destination::from({.url = url, .headers = std::move(headers)})->identity();
  };
  EXPECT_EQ(identity("http://ann:old@host/"), identity("http://ann:new@HOST:80"));
  EXPECT_EQ(identity("http://ann:old@host"),
            identity("http://host", {{"Authorization", "Basic YW5uOnBAc3M="}}));
  const std::set<std::string> all{
      identity("http://host"),       identity("http://ann:x@host"),
      identity("http://anm:x@host"), identity("http://host?t=a"),
      identity("http://host?t=b"),   identity("http://host", {{"X-Scope-OrgID", "a"}})};
  EXPECT_EQ(all.size(), 6U);
}

TEST_F(Spooling, MemoryKeepsTheNewestFourMebibytes) {
  std::size_t evicted = 0;
  for (std::uint64_t sequence = 0; sequence < 10; ++sequence)
    evicted += outbox_.push({heavy(sequence)}, {}).size();
  EXPECT_EQ(evicted, 6U);
  EXPECT_EQ(outbox_.oldest(), 6U);
}

TEST_F(Spooling, WhatLeftMemoryComesBackFromTheFilesInOrder) {
  RecordingWriter sink{
      {place_.dir, "shop", "1-a", 8000}, {IoMode::plain, DescriptorTable::own, log_}, log_};
  BatchSupply supply{outbox_, tally_, place_, "1-a", std::chrono::seconds{1}};
  std::uint64_t written = 0;
  const auto write = [&](int count) {
    for (; count > 0; --count, ++written) {
      ASSERT_TRUE(sink.write({heavy(written), {}}));
      outbox_.push({heavy(written)}, {});
    }
  };
  std::vector<std::uint64_t> supplied;
  const auto take = [&](int count) {
    while (count-- > 0) {
      if (const auto batch = supply.next_own([] { return false; }))
        supplied.push_back(batch->sequence);
    }
  };
  write(12);
  take(2);
  write(6);
  take(100);
  ASSERT_THAT(supplied, AllOf(SizeIs(18), Contains(17U)));
  write(60);  // More than the folder may hold.
  take(100);
  EXPECT_EQ(std::adjacent_find(supplied.begin(), supplied.end(), std::greater_equal<>{}),
            supplied.end());
  EXPECT_THAT(supplied.size(), AllOf(Gt(30U), Lt(written)));
  EXPECT_EQ(supplied.size() + count_of(tally_.take().dropped, "deleted"), written);
}

TEST(Backoff, DoublesWithJitterUpToAMinuteAndObeysTheServer) {
  using std::chrono::seconds;
  std::set<Nanos> waits;
  Backoff backoff;
  for (int failure = 0; failure < 20; ++failure) {
    const Instant before = now();
    backoff.failed({});
    if (failure >= 7) waits.insert(std::chrono::floor<seconds>(backoff.due() - before));
  }
  EXPECT_THAT(waits, AllOf(SizeIs(Gt(3U)), Each(AllOf(Ge(seconds{30}), Le(seconds{61})))));
  const Instant before = now();
  backoff.failed(seconds{600});
  backoff.hurry();
  EXPECT_GE(backoff.due(), before + seconds{600});
}

}  // namespace
}  // namespace sideband::test
