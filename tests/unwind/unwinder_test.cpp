#include "sideband/detail/unwind/unwinder.hpp"
#include "sideband/detail/unwind/aarch64.hpp"

#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

using namespace std::string_view_literals;

TEST(X86, KnowsEachFormOfCall) {
  for (const Bytes call : {"\xE8\x01\x02\x03\x04"sv, "\xFF\xD0"sv, "\x41\xFF\xD3"sv, "\xFF\x10"sv,
                           "\xFF\x50\x08"sv, "\xFF\x14\x24"sv, "\xFF\x54\x24\x08"sv,
                           "\xFF\x15\x01\x02\x03\x04"sv, "\xFF\x90\x01\x02\x03\x04"sv,
                           "\xFF\x14\xC5\x01\x02\x03\x04"sv, "\xFF\x94\x24\x01\x02\x03\x04"sv}) {
    EXPECT_TRUE(x86_64::ends_in_call(call)) << hex_bytes(call);
  }
  for (const Bytes other : {"\xE9\x01\x02\x03\x04"sv, "\xFF\xE0"sv, "\xFF\xD0\x90"sv, ""sv}) {
    EXPECT_FALSE(x86_64::ends_in_call(other)) << hex_bytes(other);
  }
}

TEST(X86, PltFrameGrowsAfterThePush) {
  constexpr Bytes kStub = "\xFF\x25\x01\x02\x03\x04\x68\x00\x00\x00\x00\xE9\x01\x02\x03\x04"sv;
  EXPECT_EQ(x86_64::plt_frame_size(kStub, 0), 8);
  EXPECT_EQ(x86_64::plt_frame_size(kStub, 6), 8);
  EXPECT_EQ(x86_64::plt_frame_size(kStub, 11), 16);
}

TEST(Expression, EvaluatesThePltRule) {
  const Expression cfa{{DW_OP_breg7, 8}, {DW_OP_breg16, 0}, {DW_OP_lit15},
                       {DW_OP_and},      {DW_OP_lit11},     {DW_OP_ge},
                       {DW_OP_lit3},     {DW_OP_shl},       {DW_OP_plus}};
  Registers registers;
  const StackCopy stack;
  registers.set(arch::kStackPointer, 1000);
  registers.set(arch::kProgramCounter, 0x1026);
  EXPECT_EQ(Evaluator(registers, stack, {}).evaluate(cfa), 1008U);
  registers.set(arch::kProgramCounter, 0x102B);
  EXPECT_EQ(Evaluator(registers, stack, {}).evaluate(cfa), 1016U);
}

TEST(Expression, GivesNothingRatherThanAGuess) {
  const Registers registers;
  const StackCopy stack{1000, "12345678"};
  Evaluator evaluator{registers, stack, 1001};
  EXPECT_FALSE(evaluator.evaluate({{DW_OP_breg3, 0}}));
  EXPECT_FALSE(evaluator.evaluate({{DW_OP_call_frame_cfa}, {DW_OP_deref}}));
  EXPECT_FALSE(evaluator.evaluate({{DW_OP_lit1}, {DW_OP_plus}}));
  EXPECT_FALSE(evaluator.evaluate(Expression(100, {DW_OP_lit1})));
}

TEST(Unwinder, StacksOfJunkEndSoonAndAreAlmostNeverCalledWhole) {
  const std::vector<MemoryArea> areas = own_memory_areas();
  AddressSpace space{std::make_shared<ModuleRegistry>(100), ProcessView::own(), areas, now()};
  std::vector<MemoryArea> code;
  std::copy_if(areas.begin(), areas.end(), std::back_inserter(code),
               [](const MemoryArea& area) { return area.executable; });
  std::mt19937_64 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  const auto code_address = [&] {
    const MemoryArea& area = code[random() % code.size()];
    return area.start + random() % (area.end - area.start);
  };

  constexpr std::uint64_t kStack = 0x10000;
  Unwinder unwinder;
  int whole = 0;
  std::vector<CodeAddress> frames;
  for (int round = 0; round < 2000; ++round) {
    std::string stack;
    for (int word = 0; word < 128; ++word) stack += bytes_of(code_address());
    Registers registers;
    for (unsigned number = 0; number < arch::kRegisterCount; ++number) {
      registers.set(number, kStack + random() % 1024);
    }
    registers.set(arch::kStackPointer, kStack);
    registers.set(arch::kProgramCounter, code_address());
    whole += unwinder.unwind({registers, stack, false, now()}, space, frames) ? 0 : 1;
  }
  // A few in a hundred code addresses follow a call or start a function.
  EXPECT_THAT(frames.size(), AllOf(Ge(2000U), Lt(2200U))) << "each stack has at least its leaf";
  EXPECT_LT(whole, 60);
}

TEST(Aarch64, KnowsCallsTheirTargetsAndTheSignalTrampoline) {
  const auto code = [](std::initializer_list<std::uint32_t> words) {
    std::string bytes;
    for (const std::uint32_t word : words) bytes += bytes_of(word);
    return bytes;
  };
  for (const std::uint32_t call : {0x97FFFFFEU, 0xD63F0140U, 0xD63F095FU})
    EXPECT_TRUE(aarch64::ends_in_call(code({call})));
  for (const std::uint32_t other : {0x17FFFFFEU, 0xD61F0220U, 0xD65F03C0U})
    EXPECT_FALSE(aarch64::ends_in_call(code({other})));
  EXPECT_EQ(aarch64::signal_context_offset(code({0xD2801168, 0xD4000001})), 312U);

  // bl .-8; movn x10, #1; movk x10, #0x1234, lsl 16; blr x10
  std::vector<std::uint64_t> targets;
  aarch64::for_each_branch_target(code({0x97FFFFFE, 0x9280002A, 0xF2A2468A, 0xD63F0140}), 0x1000,
                                  [&](std::uint64_t target) { targets.push_back(target); });
  EXPECT_THAT(targets, ElementsAre(0xFF8U, 0xFFFFFFFF1234FFFEU));
}

}  // namespace
}  // namespace sideband::test
