#include <random>

#include "sideband/detail/sinks/file/recording_writer.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Journal : public Test {
 protected:
  using Counts = std::map<std::string, std::int64_t>;

  std::unique_ptr<RecordingWriter> process(const std::string& writer) {
    return std::make_unique<RecordingWriter>(RecordingFolder{dir_, "shop", writer, cap_},
                                             FileWriter{IoMode::plain, DescriptorTable::own, log_},
                                             log_);
  }

  /// A checkpoint with random stacks, which it adds to `written_`.
  StoredBatch next_checkpoint(std::uint64_t sequence = 0) {
    FakeBatch batch{.entries = {}, .sequence = sequence};
    for (int stack = 0; stack < 5; ++stack) {
      const std::string leaf = "f" + std::to_string(stack) + std::to_string(random_() % 4);
      batch.entries.push_back({{"main", leaf}, 1 + static_cast<std::int64_t>(random_() % 3)});
      written_[";main;" + leaf + ";"] += batch.entries.back().samples;
    }
    return {batch.frame(), {}, sequence};
  }

  [[nodiscard]] Counts stored() const {
    Counts counts;
    const Recording recording{dir_};
    for (const Stack& stack : recording.stacks()) counts[stack.text] += stack.samples;
    return counts;
  }

  [[nodiscard]] std::uint64_t bytes_used() const {
    std::uint64_t bytes = 0;
    for (const std::string& file : files_in(dir_)) bytes += fs::file_size(file);
    return bytes;
  }

  Scratch scratch_;
  std::string dir_ = scratch_ / "out";
  std::uint64_t cap_ = 1U << 20U;
  Log log_{Config{}};
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  Counts written_;
};

TEST_F(Journal, CheckpointsBecomeOneBatchWithEverySampleAtItsTime) {
  auto killed = process("1-a");
  for (int round = 0; round < 7; ++round) killed->checkpoint(next_checkpoint());
  killed.reset();
  EXPECT_EQ(stored(), written_);

  process("2-b")->prepare();
  ASSERT_THAT(files_in(dir_), ElementsAre(ContainsRegex("-1-a-[0-9]+\\.sband$")));
  EXPECT_EQ(stored(), written_);
  const std::vector<Profile> batches = read_stored(dir_).batches;
  ASSERT_THAT(batches, SizeIs(1));
  EXPECT_EQ(batches[0].duration, std::chrono::seconds{70});
  const SampleTimes& times = batches[0].extension->times;
  std::vector<std::int64_t> hits(batches[0].samples.size());
  std::set<std::uint64_t> checkpoints_seen;
  for (std::uint64_t index = 0, micros = 0; index < times.samples.size(); ++index) {
    ++hits[times.samples[index]];
    checkpoints_seen.insert((micros += times.gaps_micros[index]) / 10'000'000);
  }
  for (std::size_t index = 0; index < hits.size(); ++index)
    EXPECT_EQ(hits[index], batches[0].samples[index].values[0]);
  EXPECT_THAT(checkpoints_seen, ElementsAre(0, 1, 2, 3, 4, 5, 6));
}

TEST_F(Journal, TornCheckpointLosesOnlyItself) {
  auto killed = process("1-a");
  const StoredBatch intact = next_checkpoint();
  const Counts first = written_;
  const StoredBatch torn = next_checkpoint();
  for (const StoredBatch& checkpoint : {intact, torn}) killed->checkpoint(checkpoint);
  killed.reset();
  for (auto size = intact.frame.size() + torn.frame.size() - 1; size > intact.frame.size();
       size -= 17) {
    fs::resize_file(files_in(dir_)[0], size);
    ASSERT_EQ(stored(), first) << size;
  }
}

TEST_F(Journal, StaysWhileItsProcessLivesAndGoesWithItsLastBatch) {
  const auto living = process("1-a");
  living->checkpoint(next_checkpoint(0));
  living->checkpoint(next_checkpoint(1));
  process("2-b")->prepare();
  EXPECT_THAT(files_in(dir_), ElementsAre(EndsWith(kJournalSuffix)));
  ASSERT_TRUE(living->write({next_checkpoint(0), {}}));
  EXPECT_THAT(files_in(dir_), SizeIs(2));
  ASSERT_TRUE(living->write({next_checkpoint(1), {}}));
  EXPECT_THAT(files_in(dir_), ElementsAre(EndsWith(kRecordingSuffix)));
}

TEST_F(Journal, LongBatchIsCompactedAndLosesNothing) {
  cap_ = 100'000;
  auto killed = process("1-a");
  std::uint64_t appended = 0;
  while (appended < cap_) {
    const StoredBatch checkpoint = next_checkpoint();
    appended += checkpoint.frame.size();
    killed->checkpoint(checkpoint);
    ASSERT_LE(bytes_used(), cap_ / 4);
  }
  killed.reset();
  EXPECT_EQ(stored(), written_);
}

TEST_F(Journal, PartThatManyProgramsReferToIsReadOnce) {
  Profile batch = FakeBatch{.entries = {{{"main", "bpf:filter"}}}}.profile();
  auto& programs = batch.extension->programs;
  programs.front().parts.btf = {"key"};
  programs.resize(1000, programs.front());
  const std::string part =
      *FrameWriter::create()->side_record(encode(SideRecord{Part{PartKind::btf, {"key"}, {"x"}}}));
  write_whole(scratch_ / "file", frame_of(batch) + part);
  auto stored = StoredBatches::open(scratch_ / "file");
  ASSERT_TRUE(stored->advance());
  EXPECT_THAT(stored->take().parts, SizeIs(1));
}

TEST_F(Journal, ManyProcessesLeaveMostOfTheCapToRecordings) {
  cap_ = 8000;
  std::vector<std::unique_ptr<RecordingWriter>> workers;
  for (int worker = 0; worker < 40; ++worker)
    workers.emplace_back(process(std::to_string(worker) + "-a"))->checkpoint(next_checkpoint());
  EXPECT_THAT(bytes_used(), AllOf(Gt(cap_ / 8), Le(cap_ / 4)));
  for (std::uint64_t sequence = 0; sequence < 40; ++sequence) {
    ASSERT_TRUE(workers.back()->write({next_checkpoint(sequence), {}}));
    ASSERT_LE(bytes_used(), cap_);
  }
  EXPECT_GT(bytes_used(), cap_ * 3 / 4);
}

}  // namespace
}  // namespace sideband::test
