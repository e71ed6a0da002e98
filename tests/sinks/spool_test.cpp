#include "sideband/detail/sinks/upload/spool.hpp"

#include "sideband/detail/config/environment.hpp"
#include "sideband/detail/sinks/file/recording_writer.hpp"
#include "sideband/detail/sinks/upload/pending_batches.hpp"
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
  Spool::Key key_{scratch_.path(), "shop", "0 http://127.0.0.1:7460/v1/batches a1b2c3 team"};
  std::uint64_t lost_ = 0;
  Log log_{Config{}};
  UploadQueue queue_;
  UploadStats stats_{log_, "there", "here", [](const UploadHealth& /*change*/) {}};
};

TEST_F(Spooling, FormatOneStillOpensAndIsStillWritten) {
  const std::string golden = read_whole(source_path("tests/data/spool-1.spool"));
  const std::string path = key_.folder() + "/shop@12-abcdef01.spool";
  const UploadProgress progress{42, 57, {{30, 2, 9, 1}, {41, 0, 1, 0}}};
  if (auto spool = Spool::create(key_, "12-abcdef01")) spool->save(progress);
  EXPECT_EQ(read_whole(path), golden);

  write_whole(path, golden);
  write_whole(scratch_ / "shop@20260101T000000Z-12-abcdef01-0000.sband", "");
  const auto adopted = Spool::adopt(key_, lost_);
  ASSERT_TRUE(adopted);
  EXPECT_EQ(adopted->writer(), "12-abcdef01");
  EXPECT_EQ(adopted->progress(), progress);
  EXPECT_FALSE(Spool::adopt(key_, lost_)) << "it is locked";
}

TEST_F(Spooling, EachProtocolAdoptsTheSpoolThatTheLastReleaseWrote) {
  const std::vector<std::string> names{"sideband", "pyroscope", "otlp"};
  fs::create_directory(key_.folder());
  for (const std::string& name : names) {
    write_whole(concat(key_.folder(), "/shop@1-", name, ".spool"),
                read_whole(source_path(concat("tests/data/spool-1-", name, ".spool"))));
    write_whole(scratch_ / concat("shop@20260101T000000Z-1-", name, "-0000.sband"), "");
  }
  for (const std::string& name : names) {
    // The settings that tests/data/make-golden.sh used.
    const std::string protocol = "SIDEBAND_PROTOCOL=" + name;
    const std::array<const char*, 4> variables{protocol.c_str(),
                                               "SIDEBAND_URL=http://tenant:secret@127.0.0.1:4040",
                                               "SIDEBAND_HEADERS=X-Scope-OrgID=team", nullptr};
    const auto destination =
        Destination::from(read_environment(variables.data(), /*trusted=*/true));
    ASSERT_TRUE(destination) << destination.error().message;
    const auto adopted = Spool::adopt({key_.dir, "shop", destination->identity()}, lost_);
    ASSERT_TRUE(adopted) << destination->identity();
    EXPECT_EQ(adopted->writer(), "1-" + name);
    EXPECT_EQ(adopted->progress(), (UploadProgress{1, 1, {{0, 0, 0, 0}}}));
  }
  EXPECT_EQ(lost_, 0U);
}

TEST_F(Spooling, AnotherDestinationsSpoolStaysAsLongAsItsRecordings) {
  ASSERT_TRUE(Spool::create({key_.dir, "shop", "elsewhere"}, "1-a"));
  const std::string recording = scratch_ / "shop@20260101T000000Z-1-a-0000.sband";
  write_whole(recording, "");
  EXPECT_FALSE(Spool::adopt(key_, lost_));
  EXPECT_THAT(files_in(key_.folder()), SizeIs(1));
  fs::remove(recording);
  EXPECT_FALSE(Spool::adopt(key_, lost_));
  EXPECT_THAT(files_in(key_.folder()), IsEmpty());
}

TEST_F(Spooling, OrphansWithoutRecordingsAreDeletedAndCounted) {
  if (auto spool = Spool::create(key_, "1-a")) spool->save({3, 7, {{1}}});
  if (auto spool = Spool::create(key_, "2-b")) spool->save({0, 2});
  EXPECT_FALSE(Spool::adopt(key_, lost_));
  EXPECT_EQ(lost_, 7U);
  EXPECT_THAT(files_in(key_.folder()), IsEmpty());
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
    evicted += queue_.push({heavy(sequence)}, {}).size();
  EXPECT_EQ(evicted, 6U);
  EXPECT_EQ(queue_.oldest(), 6U);
}

TEST_F(Spooling, WhatLeftMemoryComesBackFromTheFilesInOrder) {
  RecordingWriter sink{
      {key_.dir, "shop", "1-a", 8000}, {IoMode::plain, DescriptorTable::own, log_}, log_};
  PendingBatches pending{queue_, stats_, key_, "1-a", std::chrono::seconds{1}};
  std::uint64_t written = 0;
  const auto write = [&](int count) {
    for (; count > 0; --count, ++written) {
      ASSERT_TRUE(sink.write({heavy(written), {}}));
      queue_.push({heavy(written)}, {});
    }
  };
  std::vector<std::uint64_t> taken;
  const auto take = [&](int count) {
    while (count-- > 0) {
      if (const auto batch = pending.next_own([] { return false; }))
        taken.push_back(batch->sequence);
    }
  };
  write(12);
  take(2);
  write(6);
  take(100);
  ASSERT_THAT(taken, AllOf(SizeIs(18), Contains(17U)));
  write(60);  // More than the folder may hold.
  take(100);
  EXPECT_EQ(std::adjacent_find(taken.begin(), taken.end(), std::greater_equal<>{}), taken.end());
  EXPECT_THAT(taken.size(), AllOf(Gt(30U), Lt(written)));
  EXPECT_EQ(taken.size() + count_of(stats_.take().dropped, "deleted"), written);
}

}  // namespace
}  // namespace sideband::test
