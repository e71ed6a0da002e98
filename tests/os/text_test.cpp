#include "sideband/detail/os/text.hpp"

#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(Text, RepairsOnlyWhatIsNotUtf8) {
  EXPECT_EQ(valid_utf8("naïve 日本 🎉"), "naïve 日本 🎉");
  EXPECT_EQ(valid_utf8("cut \xE6\x97"), "cut \uFFFD\uFFFD");
  EXPECT_EQ(valid_utf8("\xC0\xAFx"), "\uFFFD\uFFFDx");          // Overlong.
  EXPECT_EQ(valid_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");  // A surrogate.
}

TEST(Text, PrintableDisarmsTerminalControls) {
  EXPECT_EQ(printable("a\x1B[2J\nb\x7F"), "a\\x1b[2J\\x0ab\\x7f");
  EXPECT_EQ(printable("\xC2\x9B"
                      "2J é"),
            "\\xc2\\x9b2J é");
}

TEST(Procfs, CpuListsMayHaveHoles) {
  EXPECT_THAT(parse_cpu_list("0,2-3\n"), ElementsAre(Cpu{0}, Cpu{2}, Cpu{3}));
  EXPECT_THAT(parse_cpu_list("0-x"), IsEmpty());
}

TEST(Procfs, MemoryAreaKeepsSpacesAndDropsTheDeletedMark) {
  const auto area =
      parse_memory_area("7f00-7f80 r-xp 00001000 fe:00 42     /srv/my lib.so (deleted)");
  ASSERT_TRUE(area);
  EXPECT_EQ(
      std::tie(area->start, area->end, area->offset, area->inode, area->executable, area->path),
      std::make_tuple(0x7F00U, 0x7F80U, 0x1000U, 42U, true, "/srv/my lib.so"));
  EXPECT_FALSE(parse_memory_area("nonsense"));
}

TEST(Descriptor, LeavesAReusedNumberAloneEvenForTheSameInode) {
  const int number = ::eventfd(0, 0);
  {
    const auto ours = Descriptor::adopt(number, "eventfd");
    ASSERT_TRUE(ours);
    EXPECT_EQ(ours->get(), number);
    ::close(number);
    ASSERT_EQ(::eventfd(0, 0), number);
    EXPECT_EQ(ours->get(), -1);
  }
  EXPECT_EQ(::close(number), 0);
}

}  // namespace
}  // namespace sideband::test
