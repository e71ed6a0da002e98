// Recordings that release 0.2.0 wrote. The expected values were read from them with protoc and that
// release's sideband.proto, so they pin each field's number and meaning.

#include "reading/recording_reader.hpp"
#include "sideband/detail/format/encode.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

TEST(GoldenCpuRecording, OpensWhole) {
  const std::string path = source_path("tests/data/format-1.sband");
  const Stored stored = read_stored(path);
  ASSERT_EQ(stored.batches.size(), 1U);
  EXPECT_EQ(stored.damaged_bytes, 0U);
  const Extension& extension = *stored.batches[0].extension;
  EXPECT_EQ(extension.version, 1U);
  EXPECT_EQ(extension.process.service, "shop");
  EXPECT_EQ(extension.host.hostname, "demo");
  EXPECT_EQ(extension.health.rate_asked, 499U);
  EXPECT_EQ(extension.programs.size(), 2U);
  EXPECT_EQ(extension.health.samples, 1507U);
  EXPECT_EQ(extension.times.samples.size(), 1645U);
  EXPECT_EQ(stored.parts.size(), 8U);

  const Recording recording{path};
  EXPECT_EQ(recording.count(";"), 1645);
  EXPECT_EQ(recording.count(";bpf:request_firewall;bpf:request_firewall/is_denied;"), 129);
  EXPECT_EQ(recording.count(";shop::quote_instalments"), 483);
}

class GoldenRecording : public Test {
 protected:
  void SetUp() override { ASSERT_THAT(stored_.batches, SizeIs(12)); }

  [[nodiscard]] const Extension& extension(std::size_t index) const {
    return *stored_.batches[index].extension;
  }

  static std::vector<std::string> types_of(const Profile& batch) {
    std::vector<std::string> types;
    types.reserve(batch.sample_types.size());
    for (const ValueType& type : batch.sample_types)
      types.push_back(batch.at(type.type) + "/" + batch.at(type.unit));
    return types;
  }

  static std::vector<std::string> labels_of(const Profile& batch, const Sample& sample) {
    std::vector<std::string> labels;
    labels.reserve(sample.labels.size());
    for (const SampleLabel& label : sample.labels) {
      labels.push_back(batch.at(label.key) + "=" + batch.at(label.text) +
                       (label.number != 0 ? std::to_string(label.number) : "") +
                       batch.at(label.unit));
    }
    return labels;
  }

  [[nodiscard]] std::string part(PartKind kind, const Binary& key) const {
    for (const Part& part : stored_.parts) {
      if (part.kind == kind && part.key.bytes == key.bytes) return part.content.bytes;
    }
    return {};
  }

  std::string path_ = source_path("tests/data/format-1-all-kinds.sband");
  Stored stored_ = read_stored(path_);
};

TEST_F(GoldenRecording, HasEveryKindOfBatchInOrder) {
  EXPECT_EQ(stored_.damaged_bytes, 0U);
  constexpr std::array kKinds{BatchKind::cpu, BatchKind::off_cpu, BatchKind::probe};
  for (std::size_t index = 0; index < stored_.batches.size(); ++index) {
    EXPECT_EQ(extension(index).version, 1U);
    EXPECT_EQ(extension(index).sequence, index);
    EXPECT_EQ(extension(index).kind, kKinds[index % 3]);
  }
}

TEST_F(GoldenRecording, EncodingGivesTheStoredBytesBack) {
  auto scanner = FrameScanner::open(path_);
  ASSERT_TRUE(scanner);
  std::size_t frames = 0;
  for (; const auto frame = scanner->next(); ++frames) {
    const std::string again = frame->is_side_record ? encode(*decode<SideRecord>(frame->content))
                                                    : encode(*decode<Profile>(frame->content));
    EXPECT_TRUE(again == frame->content) << "the frame at " << frame->offset;
  }
  EXPECT_EQ(frames, 21U);
}

TEST_F(GoldenRecording, SaysWhoWroteIt) {
  const Extension& first = extension(0);
  EXPECT_EQ(first.boot_id, "2d029d27-20f5-43b3-9f8b-580677e40c41");
  EXPECT_EQ(first.instance, "4f59d0269bde07ce07cb3c91f71023e4");
  EXPECT_THAT(first.host, FieldsAre("demo", StartsWith("7.3.0"), "x86_64", "AMD EPYC", 2,
                                    Nanos{1798587258112288909}));
  EXPECT_THAT(first.process, FieldsAre("shop", 20718, "/srv/shop", "0.2.0",
                                       ElementsAre(FieldsAre("zone", "test"))));
}

TEST_F(GoldenRecording, HasItsHealth) {
  const Health& health = extension(0).health;
  EXPECT_EQ(health.sampler, "perf");
  EXPECT_EQ(health.event, "cpu-clock");
  EXPECT_EQ(health.io, "uring");
  EXPECT_EQ(health.bpf, "host");
  EXPECT_TRUE(health.kernel_sampled);
  EXPECT_EQ(health.rate_asked, 199U);
  EXPECT_DOUBLE_EQ(health.rate_achieved, 212.178060596518);
  EXPECT_EQ(health.samples, 221U);
  EXPECT_EQ(health.host_samples, 35U);
  EXPECT_THAT(health.stacks_cut, ElementsAre(FieldsAre("stack_size", 21)));
  EXPECT_EQ(health.sampled_cpu, Nanos{1110552625});
  EXPECT_EQ(health.process_user_cpu, Nanos{735709000});
  EXPECT_EQ(health.process_system_cpu, Nanos{305869000});
  EXPECT_EQ(health.agent_cpu, Nanos{268957104});
  EXPECT_THAT(health.notes, ElementsAre(StartsWith("probe missing is not attached")));
  EXPECT_EQ(health.host_sampler, "shop (pid 20718)");
  EXPECT_TRUE(health.bpf_counters);
  EXPECT_EQ(health.arrangement, "threads");
  EXPECT_THAT(extension(3).health.gaps, ElementsAre(FieldsAre("programs_unread", 6)));
  EXPECT_THAT(extension(6).health.uploads, FieldsAre(5, 1, ElementsAre(FieldsAre("refused", 1))));
}

TEST_F(GoldenRecording, HasCpuSamplesWithBpfLines) {
  const Profile& batch = stored_.batches[0];
  EXPECT_THAT(types_of(batch), ElementsAre("samples/count", "cpu/nanoseconds"));
  EXPECT_EQ(batch.at(batch.period_type.type), "cpu");
  EXPECT_EQ(batch.period, 5025125);
  EXPECT_EQ(batch.time, Nanos{1798588006143406260});
  EXPECT_EQ(batch.duration, Nanos{1579844206});
  ASSERT_THAT(batch.samples, SizeIs(134));
  EXPECT_THAT(batch.samples[0].values, ElementsAre(1, 5025125));
  EXPECT_THAT(extension(0).times.gaps_micros, AllOf(SizeIs(256), Contains(23879)));

  const SourceText& source = extension(0).source_texts.at(0);
  EXPECT_THAT(batch.at(source.text), EndsWith("* rule + index;"));
  const Location& location = batch.at(source.location);
  EXPECT_EQ(location.address, 229U);
  EXPECT_THAT(location.lines, ElementsAre(FieldsAre(FunctionId{146}, 26, 19)));
  EXPECT_EQ(batch.name(location.id), "bpf:request_firewall/is_denied");
  EXPECT_EQ(batch.at(batch.at(location.mapping).file), "[bpf:request_firewall id 51898]");
  EXPECT_EQ(extension(0).mapping_kinds.at(raw(location.mapping) - 1), CodeKind::bpf);
  EXPECT_EQ(Recording{path_}.count(";"), 343);
}

TEST_F(GoldenRecording, HasWaits) {
  const Profile& batch = stored_.batches[1];
  EXPECT_THAT(types_of(batch), ElementsAre("waits/count", "off_cpu/nanoseconds"));
  ASSERT_THAT(batch.samples, SizeIs(85));
  EXPECT_THAT(batch.samples[0].values, ElementsAre(1, 132497));
  EXPECT_EQ(batch.label(batch.samples[0], "wait"), "preempted");
  EXPECT_THAT(extension(7).times,
              FieldsAre(ElementsAre(0, 0), ElementsAre(9122, 2991081), ElementsAre(9123, 2990007)));
  EXPECT_THAT(extension(7).mapping_kinds,
              ElementsAre(CodeKind::user, CodeKind::user, CodeKind::kernel));
}

TEST_F(GoldenRecording, HasProbeHitsWithLabelsAndNativeLines) {
  const Profile& batch = stored_.batches[2];
  EXPECT_THAT(types_of(batch), ElementsAre("hits/count"));
  EXPECT_THAT(
      extension(2).probes,
      ElementsAre(FieldsAre("find", "budget=0.02%;find=shop::find_matches length=word._M_len", 1,
                            ElementsAre("length"), Nanos{49966743}, Nanos{1498336400})));
  ASSERT_THAT(batch.samples, SizeIs(1));
  const Sample& sample = batch.samples[0];
  EXPECT_THAT(sample.values, ElementsAre(148));
  EXPECT_THAT(labels_of(batch, sample),
              ElementsAre("scope=self", "thread_name=shop", "thread_id=20718id", "probe=find",
                          "length=4", "route=search", "zone=test"));
  ASSERT_THAT(sample.locations, SizeIs(7));
  EXPECT_THAT(
      batch.at(sample.locations[0]),
      FieldsAre(LocationId{1}, MappingId{1}, 11248, ElementsAre(FieldsAre(FunctionId{1}, 38, 80))));
  const Function& serve = batch.at(FunctionId{3});
  EXPECT_EQ(batch.at(serve.name), "shop::serve(int)");
  EXPECT_EQ(batch.at(serve.system_name), "_ZN4shop5serveEi");
  EXPECT_EQ(batch.at(serve.file), "/srv/shop.cpp");
  const Mapping& shop = batch.mappings.at(0);
  EXPECT_THAT(shop, FieldsAre(MappingId{1}, 8192, 20441, 8192, _, _, true, true, true, true));
  EXPECT_EQ(batch.at(shop.file), "/srv/shop");
  EXPECT_EQ(batch.at(shop.build_id), "173ea8d6af192bf488d047ef937942f1d4acd065");
}

TEST_F(GoldenRecording, HasProgramsWithTheirLives) {
  ASSERT_THAT(extension(0).programs, SizeIs(13));
  const ProgramRecord& program = extension(0).programs[0];
  const ProgramInfo& info = program.info;
  EXPECT_EQ(raw(info.id), 51898U);
  EXPECT_EQ(info.load_time, Nanos{748069554339});
  EXPECT_TRUE(info.info_read);
  EXPECT_EQ(info.name, "request_firewall");
  EXPECT_EQ(info.kernel_name, "request_firewal");
  EXPECT_EQ(info.tag, "8c5818a8267a0898");
  EXPECT_EQ(info.type, 1U);
  EXPECT_EQ(info.type_name, "socket_filter");
  EXPECT_TRUE(info.gpl_compatible);
  EXPECT_EQ(info.bytes_xlated, 520U);
  EXPECT_EQ(info.bytes_jited, 297U);
  EXPECT_EQ(info.bytes_memlock, 4096U);
  EXPECT_THAT(info.map_ids, ElementsAre(350));
  EXPECT_EQ(info.btf_id, 2148U);
  ASSERT_THAT(info.functions, SizeIs(3));
  EXPECT_THAT(info.functions[1], FieldsAre("fingerprint", "bpf_prog_fcee5f17e987246f_fingerprint",
                                           18446744072635963880U, 113, CodeOffset{92}, 20));
  EXPECT_EQ(program.mapping, MappingId{9});
  EXPECT_THAT(program.loader, Optional(FieldsAre(20718, "shop", "/srv/shop")));
  EXPECT_THAT(program.counters, Optional(FieldsAre(24032, Nanos{137774953})));
  EXPECT_EQ(extension(3).programs.at(1).unload_time, Nanos{751208085036});
}

TEST_F(GoldenRecording, HasTheCodeOfItsPrograms) {
  const PartKeys& keys = extension(0).programs.at(0).parts;
  EXPECT_THAT(part(PartKind::machine_code, keys.machine_code), SizeIs(297));
  EXPECT_THAT(part(PartKind::instructions, keys.instructions), SizeIs(520));
  const std::string btf = part(PartKind::btf, keys.btf);
  EXPECT_THAT(btf, StartsWith("\x9F\xEB"));

  const auto lines = decode<LineTable>(part(PartKind::lines, keys.lines));
  ASSERT_TRUE(lines);
  const auto first = std::find_if(lines->lines.begin(), lines->lines.end(),
                                  [](const BpfLine& line) { return line.instruction == 42; });
  ASSERT_NE(first, lines->lines.end());
  EXPECT_EQ(first->code_offset, CodeOffset{205});
  EXPECT_EQ(first->line, 23U);
  const std::size_t strings = load<std::uint32_t>(btf, 4) + load<std::uint32_t>(btf, 16);
  EXPECT_THAT(std::string{until_nul(btf.substr(strings + first->file))}, EndsWith("filters.bpf.c"));
  EXPECT_THAT(std::string{until_nul(btf.substr(strings + first->text))}, HasSubstr("is_denied("));
  EXPECT_THAT(lines->lines, Contains(FieldsAre(_, _, _, _, 26, 19)));

  const auto calls = decode<CallTargetTable>(part(PartKind::call_targets, keys.call_targets));
  ASSERT_TRUE(calls);
  EXPECT_THAT(calls->targets, Contains(FieldsAre(Gt(1ULL << 63U), "bpf_skb_load_bytes")));
}

/// The recording has no lost samples, no holder of a program, and no loader but root.
TEST(GoldenFields, ThatNoRecordingHasKeepTheirNumbers) {
  EXPECT_THAT(decode<Health>("\x52\x05\x0A\x01r\x10\x03")->samples_lost,
              ElementsAre(FieldsAre("r", 3)));
  EXPECT_THAT(decode<ProgramRecord>("\x32\x02\x08\x07")->holders,
              ElementsAre(FieldsAre(7, "", "")));
  EXPECT_EQ(decode<ProgramInfo>("\x50\x21")->uid, 33U);
}

}  // namespace
}  // namespace sideband::test
