#include <random>

#include "reading/recording_reader.hpp"
#include "sideband/detail/format/encode.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Format : public Test {
 protected:
  /// The sequence numbers of the batches in a file of these bytes.
  std::vector<std::uint64_t> read(const std::string& bytes) {
    write_whole(file_, bytes);
    auto reader = RecordingReader::open(file_);
    std::vector<std::uint64_t> sequences;
    while (const auto batch = reader->next()) sequences.push_back(batch->extension->sequence);
    findings_ = reader->findings();
    return sequences;
  }

  static std::string batch(std::uint64_t sequence) {
    return FakeBatch{.sequence = sequence}.frame();
  }

  static std::string side_record() {
    return *FrameWriter::create()->side_record(
        encode(SideRecord{Part{PartKind::btf, {"k"}, {"content"}}}));
  }

  Scratch scratch_;
  std::string file_ = scratch_ / "file.sband";
  FileFindings findings_;
};

TEST_F(Format, DecodingReusesMemoryOnlyUpToALimit) {
  constexpr std::size_t kRoom = (std::size_t{6} << 20U) / sizeof(LocationId);
  Profile spent;
  spent.samples.resize(4);
  const std::string bytes = encode(spent);
  for (Sample& sample : spent.samples) sample.locations.reserve(kRoom);
  const auto decoded = decode<Profile>(bytes, MessageReader{std::move(spent)});
  ASSERT_TRUE(decoded);
  std::vector<std::size_t> rooms;
  for (const Sample& sample : decoded->samples) rooms.push_back(sample.locations.capacity());
  EXPECT_THAT(rooms, ElementsAre(kRoom, kRoom, 0, 0));
}

TEST_F(Format, TornAtAnyByteKeepsTheFinishedBatches) {
  const std::string whole = batch(0) + side_record() + batch(1);
  for (std::size_t size = 1; size < whole.size(); ++size) {
    const std::vector<std::uint64_t> found = read(whole.substr(0, size));
    ASSERT_EQ(found.size(), size >= batch(0).size() ? 1U : 0U) << size;
    ASSERT_TRUE(findings_.is_recording) << size;
    const bool at_a_seam = size == batch(0).size() || size == whole.size() - batch(1).size();
    ASSERT_EQ(findings_.damaged_bytes == 0, at_a_seam) << size;
  }
}

TEST_F(Format, DamageAtAnyByteLosesOnlyItsOwnFrame) {
  const std::string before = batch(0);
  const std::string middle = side_record() + batch(1);
  const std::string expected = encode(FakeBatch{.sequence = 1}.profile());
  for (std::size_t at = 0; at < middle.size(); ++at) {
    std::string damaged = middle;
    damaged[at] = static_cast<char>(damaged[at] ^ 0x55);
    const std::vector<std::uint64_t> found = read(before + damaged + batch(2));
    if (at < side_record().size()) {
      ASSERT_THAT(found, ElementsAre(0, 1, 2)) << at;
    } else if (found.size() == 3) {  // zstd has a few bits that mean nothing.
      ASSERT_EQ(encode(read_stored(file_).batches[1]), expected) << at;
    } else {
      ASSERT_THAT(found, ElementsAre(0, 2)) << at;
      ASSERT_TRUE(findings_.damaged_bytes != 0 || !findings_.refused.empty()) << at;
    }
  }
}

TEST_F(Format, FindsBatchesAfterLongStretchesOfJunk) {
  for (const std::size_t size : {131'069U, 131'070U, 131'071U, 131'072U, 1'000'000U}) {
    EXPECT_THAT(read(std::string(size, '\0') + batch(0)), ElementsAre(0)) << size;
    EXPECT_EQ(findings_.damaged_bytes, size);
  }
}

TEST_F(Format, SkipsRecordsAndFieldsThatItDoesNotKnow) {
  std::string extended = encode(FakeBatch{.sequence = 1}.profile());
  protozero::pbf_writer{extended}.add_string(2000, "from a later version");
  auto frames = FrameWriter::create();
  const std::string foreign = concat("\x50\x2A\x4D\x18", bytes_of(std::uint32_t{3}), "abc");
  EXPECT_THAT(
      read(batch(0) + *frames->side_record("\x78\x01") + foreign + *frames->batch(extended)),
      ElementsAre(0, 1));
  EXPECT_EQ(findings_.damaged_bytes, 0U);
}

TEST_F(Format, RefusesALaterVersionByName) {
  Profile profile = FakeBatch{}.profile();
  profile.extension->version = 2;
  EXPECT_THAT(read(frame_of(profile) + batch(1)), ElementsAre(1));
  EXPECT_THAT(findings_.refused.at(0).reason, HasSubstr("format version 2"));
}

TEST_F(Format, RefusesDanglingReferences) {
  const std::vector<std::function<void(Profile&)>> faults{
      [](Profile& profile) { profile.samples[0].locations[0] = LocationId{99}; },
      [](Profile& profile) { profile.samples[0].values.pop_back(); },
      [](Profile& profile) { profile.samples[0].values[1] = -1; },
      [](Profile& profile) { profile.locations[0].lines.clear(); },
      [](Profile& profile) { profile.functions[0].name = StringId{99}; },
      [](Profile& profile) { profile.extension->times.samples[0] = 99; },
      [](Profile& profile) { profile.extension->times.gaps_micros[0] = UINT64_MAX; },
      [](Profile& profile) { profile.extension->mapping_kinds.clear(); }};
  for (const auto& fault : faults) {
    Profile profile = FakeBatch{}.profile();
    fault(profile);
    EXPECT_THAT(read(frame_of(profile) + batch(1)), ElementsAre(1));
    EXPECT_EQ(total(findings_.refused), 1U);
  }
}

TEST_F(Format, RefusesTablesThatWouldTakeTooMuchMemory) {
  std::string bytes = encode(FakeBatch{}.profile());
  for (int sample = 0; sample < 2'000'000; ++sample) bytes.append("\x12\x00", 2);
  EXPECT_EQ(decode<Profile>(bytes).error().code, E2BIG);
}

TEST_F(Format, MutatedContentIsRefusedOrSafeToMerge) {
  std::mt19937 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  auto frames = FrameWriter::create();
  std::string file;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = encode(FakeBatch{.entries = {{{"main", "bpf:filter"}, 3}},
                                         .sequence = static_cast<std::uint64_t>(round)}
                                   .profile());
    bytes[random() % bytes.size()] = static_cast<char>(random());
    file += *frames->batch(bytes);
  }
  EXPECT_THAT(read(file).size(), AllOf(Gt(100U), Lt(3000U)));
  EXPECT_EQ(run_tool({"report", file_}).status, 0);
  EXPECT_EQ(run_tool({"export", "-f", "folded", "-o", "-", file_}).status, 0);
}

/// Gives every field that the schema lists a random value, and spells messages out field by field.
class RandomFields {
 public:
  explicit RandomFields(unsigned seed) : random_{seed} {}

  template <class T>
  void fill(T& value) {
    if constexpr (Scalar<T>) {
      value = static_cast<T>(random_() >> random_() % 64);
    } else if constexpr (std::is_same_v<T, double>) {
      value = static_cast<double>(random_()) / 7;
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = valid_utf8(bytes_of(random_())).append(random_() % 200, 'x');
    } else if constexpr (std::is_same_v<T, Binary>) {
      value.bytes = bytes_of(random_());
    } else if constexpr (requires { value.has_value(); }) {
      fill(value.emplace());
    } else if constexpr (requires { value.resize(0); }) {
      value.resize(random_() % 4);
      for (auto& element : value) fill(element);
    } else {
      fields(value, [&](std::uint32_t /*number*/, auto& field) { fill(field); });
    }
  }

  template <class T>
  static std::string spell(const T& value) {
    std::string text;
    if constexpr (Scalar<T> || std::is_same_v<T, double>) {
      text = hex_bytes(bytes_of(value));
    } else if constexpr (std::is_same_v<T, std::string>) {
      text = value;
    } else if constexpr (std::is_same_v<T, Binary>) {
      text = hex_bytes(value.bytes);
    } else if constexpr (requires { value.has_value(); }) {
      text = spell(value.value_or(typename T::value_type{}));
    } else if constexpr (requires { value.size(); }) {
      for (const auto& element : value) text += spell(element);
    } else {
      fields(value, [&](std::uint32_t /*number*/, const auto& field) { text += spell(field); });
    }
    return concat("(", text, ")");
  }

 private:
  std::mt19937_64 random_;
};

TEST_F(Format, RandomValuesOfEveryFieldSurviveTheRoundTrip) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    Profile profile;
    RandomFields{seed}.fill(profile);
    const std::string frame = frame_of(profile);
    Bytes rest = frame;
    const auto decoded = decode<Profile>(*take_frame(rest));
    ASSERT_TRUE(decoded) << seed;
    ASSERT_EQ(RandomFields::spell(*decoded), RandomFields::spell(profile)) << seed;
  }
}

}  // namespace
}  // namespace sideband::test
