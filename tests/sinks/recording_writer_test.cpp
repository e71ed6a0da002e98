#include "sideband/detail/sinks/file/recording_writer.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

class RecordingFiles : public Test {
 protected:
  RecordingWriter sink(std::uint64_t cap, const std::string& service = "shop") {
    return {{dir_, service, "1", cap}, {IoMode::plain, DescriptorTable::own, log_}, log_};
  }

  static EncodedBatch batch(char letter, std::size_t size, bool with_part = false) {
    EncodedBatch packed{{std::string(size, letter)}, {10, 1}};
    if (with_part)
      packed.stored.parts.push_back(std::make_shared<EncodedPart>(EncodedPart{"key", "#"}));
    return packed;
  }

  [[nodiscard]] std::string stored() const {
    std::string bytes;
    for (const std::string& file : files_in(dir_)) bytes += read_whole(file);
    return bytes;
  }

  Scratch scratch_;
  std::string dir_ = scratch_ / "out";
  Log log_{Config{}};
};

TEST_F(RecordingFiles, NeverExceedsTheCapAndKeepsTheNewest) {
  RecordingWriter files = sink(8000);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    ASSERT_TRUE(files.write(batch(letter, 400)));
    ASSERT_LE(stored().size(), 8000U);
  }
  const std::string bytes = stored();
  EXPECT_GE(bytes.size(), 6000U);
  EXPECT_TRUE(std::is_sorted(bytes.begin(), bytes.end()));
  EXPECT_EQ(bytes.size(), static_cast<std::size_t>('z' - bytes.front() + 1) * 400);
}

TEST_F(RecordingFiles, DeletesNothingOfOthers) {
  for (const char* const other : {"shop-eu", "shop@x", "shop/", "sho"}) {
    ASSERT_TRUE(sink(8000, other).write(batch('!', 100)));
  }
  write_whole(dir_ + "/shop@notes.txt", "!");
  RecordingWriter files = sink(4096);
  for (int round = 0; round < 50; ++round) ASSERT_TRUE(files.write(batch('a', 400)));
  const std::string bytes = stored();
  EXPECT_EQ(std::count(bytes.begin(), bytes.end(), '!'), 401);
}

TEST_F(RecordingFiles, ManySmallFilesAreCappedToo) {
  fs::create_directory(dir_);
  const std::string oldest = dir_ + "/shop@-real.sband";
  write_whole(oldest, "samples");
  for (std::size_t file = 0; file < RecordingFolder::kMaxFiles + 5; ++file) {
    write_whole(concat(dir_, "/shop@", std::to_string(file), ".sband"), "");
  }
  ASSERT_TRUE(sink(1U << 30U).write(batch('a', 1)));
  EXPECT_EQ(files_in(dir_).size(), RecordingFolder::kMaxFiles);
  EXPECT_TRUE(fs::exists(oldest));
}

TEST_F(RecordingFiles, ServiceNameCannotLeaveTheFolder) {
  ASSERT_TRUE(sink(8000, "../../\n" + std::string(240, 'x')).write(batch('a', 1)));
  EXPECT_THAT(files_in(dir_), ElementsAre(StartsWith(dir_ + "/_._..__xxx")));
  EXPECT_NE(recording_prefix("a/b"), recording_prefix("a_b"));
}

TEST_F(RecordingFiles, EachFileHasEachPartOnce) {
  RecordingWriter files = sink(80'000);
  for (int round = 0; round < 30; ++round) ASSERT_TRUE(files.write(batch('a', 1000, true)));
  EXPECT_EQ(files_in(dir_).size(), 3U);
  for (const std::string& file : files_in(dir_)) {
    const std::string bytes = read_whole(file);
    EXPECT_EQ(std::count(bytes.begin(), bytes.end(), '#'), 1);
  }
}

TEST_F(RecordingFiles, StartsAnewWhenItsFolderIsDeleted) {
  RecordingWriter files = sink(80'000);
  ASSERT_TRUE(files.write(batch('a', 2, true)));
  fs::remove_all(dir_);
  ASSERT_TRUE(files.write(batch('b', 2, true)));
  EXPECT_EQ(stored(), "bb#");
}

TEST_F(RecordingFiles, StartsAnewWhenItsFolderIsMoved) {
  RecordingWriter files = sink(80'000);
  ASSERT_TRUE(files.write(batch('a', 2)));
  fs::rename(dir_, scratch_ / "old");
  fs::create_directory(dir_);
  ASSERT_TRUE(files.write(batch('b', 2)));
  EXPECT_EQ(stored(), "bb");
  EXPECT_EQ(read_whole(files_in(scratch_ / "old").at(0)), "aa");
}

TEST_F(RecordingFiles, OutageKeepsTheNewestBatchesAndCountsTheRest) {
  write_whole(dir_, "not a folder");
  RecordingWriter files = sink(1U << 30U);
  for (char letter = 'a'; letter < 'g'; ++letter)
    EXPECT_FALSE(files.write(batch(letter, 1'000'000)));
  fs::remove(dir_);
  EXPECT_TRUE(files.write(batch('g', 1)));
  const SampleLoss lost = files.take_lost();
  EXPECT_EQ(std::pair(lost.samples, lost.earlier), std::pair(20UL, 2UL));
  EXPECT_EQ(stored().size(), 4'000'001U);
  EXPECT_EQ(stored().front(), 'c');
}

TEST_F(RecordingFiles, BatchLargerThanTheCapIsCountedAndDeletesNothing) {
  RecordingWriter files = sink(4096);
  ASSERT_TRUE(files.write(batch('a', 1)));
  EXPECT_THAT(files.write(batch('b', 5000)).error().message, HasSubstr("SIDEBAND_MAX_DISK"));
  EXPECT_EQ(files.take_lost().samples, 10U);
  EXPECT_EQ(stored(), "a");
}

}  // namespace
}  // namespace sideband::test
