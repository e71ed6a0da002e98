#include "sideband/detail/bpf/program_reader.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// With `bpf_jit_harden` and hidden addresses, the kernel stops after the map ids, and clears only
/// the pointer to the instructions.
TEST(ProgramReader, ArraysThatTheKernelLeftUnfilledAreEmpty) {
  for (const bool hardened : {false, true}) {
    KernelProgram program;
    bpf_prog_info reply{};
    program.for_each_array([&](auto& array, auto count, auto pointer) {
      array.resize(2);
      reply.*count = 2;
      reply.*pointer = 1;
    });
    reply.xlated_prog_insns = 0;
    if (!hardened) program.addresses = {0x1000, 0x2000};
    program.drop_unfilled(reply);
    EXPECT_THAT(program.instructions, IsEmpty());
    EXPECT_THAT(program.map_ids, SizeIs(2));
    EXPECT_THAT((std::vector{program.addresses.size(), program.sizes.size(), program.lines.size(),
                             program.machine_code.size(), program.line_addresses.size()}),
                Each(hardened ? 0U : 2U));
  }
}

}  // namespace
}  // namespace sideband::test
