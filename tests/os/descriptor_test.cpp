#include "sideband/detail/os/descriptor.hpp"

#include <utility>

#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/thread.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(Descriptors, LetGoOfANumberThatTheApplicationHasTaken) {
  int number = -1;
  {
    const auto file = open_for_reading("/dev/null");
    ASSERT_TRUE(file);
    number = file->get();
    ::close(number);
    ASSERT_EQ(::open("/dev/null", O_RDONLY | O_CLOEXEC), number);
    EXPECT_EQ(file->get(), -1);
  }
  EXPECT_EQ(::close(number), 0);
}

TEST(Descriptors, AreUsableOnlyOnThreadsThatShareTheirTable) {
  Descriptor file;
  auto table = DescriptorTable::shared_with_application;
  int on_later_thread = -1;
  ASSERT_TRUE(Thread::start("sideband-out", [&] {
    table = isolate_descriptors();
    if (auto opened = open_for_reading("/dev/null")) file = std::move(*opened);
    EXPECT_TRUE(Thread::start("sideband-out", [&] { on_later_thread = file.get(); }));
  }));
  EXPECT_GE(on_later_thread, 0);
  EXPECT_EQ(file.get(), table == DescriptorTable::own ? -1 : on_later_thread);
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
