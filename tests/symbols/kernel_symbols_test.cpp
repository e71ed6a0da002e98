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

TEST(KernelSymbols, AreReadOnceForAllAgentsUntilTheModulesChange) {
  const Scratch procfs;
  const CacheFolder cache{procfs / "cache"};
  cache.create();
  const auto name_for_new_agent = [&](const std::string& address, const std::string& function) {
    std::string table;
    for (int line = 0; line < 30; ++line) table += address + " D some_data_that_comes_first\n";
    write_whole(procfs / "kallsyms",
                concat(table, "1000 T _stext\n1100 T ", function, "\n2000 T _etext\n"));
    KernelSymbols symbols{procfs.path()};
    symbols.share_through(cache);
    symbols.refresh();
    return name_at(symbols, 0x1108);
  };
  EXPECT_THAT(name_for_new_agent("10", "first"), EndsWith(" first"));
  EXPECT_THAT(name_for_new_agent("10", "unread"), EndsWith(" first"));
  EXPECT_EQ(name_for_new_agent("00", "hidden"), "none");
  write_whole(procfs / "modules", "ext4 4096 1 - Live 0x00000000000a0000\n");
  EXPECT_THAT(name_for_new_agent("10", "second"), EndsWith(" second"));
  const std::string stored = files_in(cache.path()).at(0);
  fs::resize_file(stored, fs::file_size(stored) - 1);
  EXPECT_THAT(name_for_new_agent("10", "third"), EndsWith(" third"));
  fs::permissions(stored, fs::perms::others_write, fs::perm_options::add);
  EXPECT_THAT(name_for_new_agent("10", "fourth"), EndsWith(" fourth"));
}

TEST(KernelSymbols, EachAddressOfALargeTableHasTheLastNameBeforeIt) {
  const Scratch procfs;
  std::string table = "1000 T _stext\n9000 T _etext\n";
  for (std::uint64_t at = 0x2000; at < 0x8000; at += 16)
    table += concat(hex(at), " t alias\n", hex(at), " T at_", hex(at), "\n");
  write_whole(procfs / "kallsyms", table);
  const CacheFolder cache{procfs / "cache"};
  cache.create();
  for (const bool is_shared : {false, true}) {
    KernelSymbols symbols{procfs.path()};
    if (is_shared) symbols.share_through(cache);
    symbols.refresh();
    EXPECT_EQ(symbols.find(0x1FFF)->name, "_stext");
    for (std::uint64_t step = 0; step < 0x6000; ++step) {
      const std::uint64_t address = 0x2000 + step * 4099 % 0x6000;
      ASSERT_EQ(symbols.find(address)->name, "at_" + hex(address / 16 * 16));
    }
  }
}

TEST(KernelSymbols, WhatAKilledWriterLeftInTheCacheIsRemoved) {
  const Scratch procfs;
  write_whole(procfs / "kallsyms", "1000 T _stext\n2000 T _etext\n");
  const CacheFolder cache{procfs / "cache"};
  cache.create();
  ASSERT_TRUE(cache.publish("kallsyms.1.dead.part", {"half"}));
  const auto still_written = cache.publish("kallsyms.1.alive.part", {"half"});
  KernelSymbols symbols{procfs.path()};
  symbols.share_through(cache);
  symbols.refresh();
  EXPECT_THAT(cache.names(), UnorderedElementsAre("kallsyms.1", "kallsyms.1.alive.part"));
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
