#include "sideband/detail/symbols/kernel_symbols.hpp"
#include "sideband/detail/symbols/symbolizer.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

std::string name_at(const KernelSymbols& symbols, std::uint64_t address) {
  const auto symbol = symbols.find(address);
  return symbol ? concat(symbol->image->name, " ", symbol->name) : "none";
}

TEST(KernelSymbols, NamesStopAtTheEndOfTheirImage) {
  const Scratch procfs;
  write_whole(procfs / "modules", "ext4 4096 1 - Live 0x00000000000a0000\n");
  write_whole(procfs / "kallsyms",
              "0000000000001000 T _stext\n0000000000001100 T __pfx_read\n0000000000001110 T read\n"
              "0000000000001200 D some_data\n0000000000002000 T _etext\n"
              "00000000000a0040 t ext4_open\t[ext4]\n00000000000b0000 t bpf_prog_00_x\t[bpf]\n");
  KernelSymbols symbols{procfs.path()};
  symbols.refresh();
  EXPECT_EQ(name_at(symbols, 0x1108), "[kernel.kallsyms] _stext");
  EXPECT_EQ(name_at(symbols, 0x1300), "[kernel.kallsyms] read");
  EXPECT_EQ(name_at(symbols, 0x2001), "none");
  EXPECT_EQ(name_at(symbols, 0xA0000), "[ext4] ");
  EXPECT_EQ(name_at(symbols, 0xA0050), "[ext4] ext4_open");
  EXPECT_EQ(name_at(symbols, 0xB0000), "none");

  write_whole(procfs / "modules", "");
  symbols.refresh();
  EXPECT_EQ(name_at(symbols, 0xA0050), "none");
}

TEST(KernelSymbols, OutOfTimeGivesOffsetsAndSaysSo) {
  const Scratch procfs;
  std::string table = "0000000000001000 T _stext\n0000000000900000 T _etext\n";
  for (std::uint64_t at = 0x2000; at < 0x20000; at += 16) table += hex(at) + " T filler\n";
  write_whole(procfs / "kallsyms", table);

  Symbolizer in_time{KernelSymbols{procfs.path()}, {}, [] { return false; }};
  EXPECT_EQ(in_time.resolve(Frame::kernel(0x1FFF0)).name, "filler");
  EXPECT_FALSE(in_time.take_skipped());

  Symbolizer late{KernelSymbols{procfs.path()}, {}, [asked = 0]() mutable { return ++asked > 1; }};
  EXPECT_EQ(late.resolve(Frame::kernel(0x1FFF0)).name, "[kernel.kallsyms]");
  EXPECT_TRUE(late.take_skipped());
}

TEST(KernelSymbols, HiddenAddressesGiveNoNames) {
  const Scratch procfs;
  write_whole(procfs / "kallsyms", "0000000000000000 T _stext\n0000000000000000 T read\n");
  KernelSymbols symbols{procfs.path()};
  symbols.refresh();
  EXPECT_FALSE(symbols.visible());
  EXPECT_EQ(name_at(symbols, 0x1300), "none");
}

}  // namespace
}  // namespace sideband::test
