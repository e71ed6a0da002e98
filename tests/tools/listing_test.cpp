#include "views/annotation/listing.hpp"

#include <linux/bpf.h>

#include "sideband/detail/bpf/stubs.hpp"
#include "support/recording.hpp"
#include "views/annotation/source_files.hpp"

namespace sideband::test {
namespace {

std::vector<std::string> texts_of(const std::vector<tool::ListedInstruction>& listing) {
  std::vector<std::string> texts;
  texts.reserve(listing.size());
  for (const tool::ListedInstruction& instruction : listing) texts.push_back(instruction.text);
  return texts;
}

TEST(Listing, DisassemblesAnotherArchitecture) {
  Program program;
  program.info.functions = {{"main", "", 0x1000, 16, CodeOffset{0}},
                            {"callee", "", 0x1100, 4, CodeOffset{16}}};
  for (const std::uint32_t word : {0x9B007C00U, 0x9400003FU, 0x17FFFFFEU, 0xD65F03C0U})
    program.machine_code += bytes_of(word);
  const auto listing = tool::list_machine_code(program, program.info.functions[0], {}, "aarch64");
  ASSERT_TRUE(listing);
  EXPECT_THAT(texts_of(*listing), ElementsAre("mul x0, x0, x0", "bl callee", "b 0x0", "ret"));
  EXPECT_THAT(
      tool::list_machine_code(program, program.info.functions[0], {}, "vax").error().message,
      HasSubstr("vax"));
}

TEST(Listing, SpellsBpfInstructionsAsTheVerifierDoes) {
  Program program;
  program.info.functions.resize(1);
  for (const bpf_insn& insn :
       std::vector<bpf_insn>{{BPF_ALU | BPF_MOV | BPF_K, 1, 0, 0, -5},
                             {BPF_LD | BPF_DW, 2, BPF_PSEUDO_MAP_FD, 0, 7},
                             {},
                             {BPF_LDX | BPF_MEM | BPF_H, 3, 10, -8, 0},
                             {BPF_STX | BPF_ATOMIC | BPF_DW, 1, 2, 0, BPF_ADD},
                             {BPF_JMP | BPF_JSLT | BPF_X, 1, 2, -3, 0},
                             {BPF_JMP | BPF_CALL, 0, 0, 0, 16},
                             {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}}) {
    program.instructions += bytes_of(insn);
  }
  const std::vector<CallTarget> targets{{100, "__bpf_call_base"}, {116, "helper"}};
  EXPECT_THAT(
      texts_of(tool::list_instructions(program, program.info.functions[0], targets)),
      ElementsAre("w1 = -5", "r2 = map[id:7]", "r3 = *(u16 *)(r10 -8)",
                  "lock *(u64 *)(r1 +0) += r2", "if r1 s< r2 goto 3", "call helper", "exit"));
}

TEST(Listing, SourceFilesStayInsideTheirFolders) {
  const Scratch scratch;
  fs::create_directories(scratch / "src/bpf");
  write_whole(scratch / "outside.c", "outside");
  write_whole(scratch / "src/bpf/filter.c", "one\ntwo");
  tool::SourceFiles files{{scratch / "src"}};
  EXPECT_EQ(files.line("/build/bpf/filter.c", 2), "two");
  EXPECT_EQ(files.line("/build/bpf/filter.c", 3), "");
  EXPECT_EQ(files.line("../outside.c", 1), "");
  EXPECT_EQ(files.line(scratch / "outside.c", 1), "");
}

TEST(Listing, RecordingWithoutPartsStillShowsItsSampledLines) {
  const Scratch scratch;
  const std::string golden = source_path("tests/data/format-1.sband");
  EXPECT_THAT(run_tool({"annotate", "request_firewall", golden}).out, HasSubstr("imul"));
  write_whole(scratch / "bare.sband", frame_of(read_stored(golden).batches.at(0)));
  const Outcome outcome = run_tool({"annotate", "request_firewall", scratch.path()});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("only lines are shown"));
  EXPECT_THAT(outcome.out, HasSubstr("filters.bpf.c:25  rule = "));
  EXPECT_THAT(run_tool({"annotate", "firewall", golden}).err, HasSubstr("request_firewall"));
}

TEST(Stubs, NearestLivingOneWinsWithinItsPage) {
  const auto second = [](int count) { return Instant{std::chrono::seconds{count}}; };
  StubMap stubs;
  stubs.add(0x1000, "bpf_trampoline_1", second(1));
  stubs.add(0x1100, "bpf_trampoline_2", second(2));
  stubs.remove(0x1100, second(3));
  EXPECT_EQ(stubs.resolve(0x1000, second(0)), nullptr);
  EXPECT_EQ(stubs.resolve(0x1010, second(2))->name, "bpf_trampoline_1");
  EXPECT_EQ(stubs.resolve(0x1110, second(2))->name, "bpf_trampoline_2");
  EXPECT_EQ(stubs.resolve(0x2000, second(4)), nullptr);
}

}  // namespace
}  // namespace sideband::test
