#include "sideband/detail/os/procfs.hpp"

#include <pthread.h>

#include <thread>

#include <sys/prctl.h>
#include "sideband/detail/os/time_namespace.hpp"

#include "sideband/detail/os/cpus.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(Procfs, TaskNamesMayHoldAnyCharacter) {
  for (const std::string name : {"plain", "", "two words", "a) Z (b", "((", "))", "one\n) R\n"}) {
    const auto task = parse_task_stat("42 (" + name + ") S 1 42 42 0 -1\n");
    ASSERT_TRUE(task) << name;
    EXPECT_EQ(task->name, name);
    EXPECT_EQ(task->state, 'S') << name;
  }
}

TEST(Procfs, MalformedTaskStatIsRejected) {
  for (const char* content : {"", "42", "42 (cut", "42 (cut)", "42 (cut) ", "42 a) S", ") S ("}) {
    EXPECT_FALSE(parse_task_stat(content)) << content;
  }
  EXPECT_FALSE(read_task_stat("/proc/self/task/0/stat"));
}

TEST(Procfs, ReadsTheNameAndStateOfARunningThread) {
  std::optional<TaskStat> task;
  std::thread{[&] {
    ::pthread_setname_np(::pthread_self(), "a) Z\n(b");
    task = read_task_stat("/proc/thread-self/stat");
  }}.join();
  ASSERT_TRUE(task);
  EXPECT_EQ(task->name, "a) Z\n(b");
  EXPECT_EQ(task->state, 'R');
}

TEST(Procfs, ClockOffsetsMayBeNegative) {
  const std::string table = "monotonic          -3 500000000\nboottime       100000         0\n";
  EXPECT_EQ(parse_clock_offset(table, "monotonic"), std::chrono::milliseconds{-2500});
  EXPECT_EQ(parse_clock_offset(table, "boottime"), std::chrono::seconds{100'000});
  EXPECT_EQ(parse_clock_offset("", "boottime"), Nanos{});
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

TEST(OwnMemory, IsReadUpToTheFirstHoleEvenWhenProcfsDeniesIt) {
  const std::size_t page = page_size();
  const auto memory = MappedMemory::anonymous(40 * page);
  ASSERT_TRUE(memory);
  std::fill_n(memory->data(), 40 * page, 'x');
  ASSERT_EQ(::mprotect(memory->data() + 39 * page, page, PROT_NONE), 0);
  const auto start = reinterpret_cast<std::uintptr_t>(memory->data());
  const auto read_after_drop = [&] {
    if (::geteuid() == 0 && ::setuid(65534) != 0) return 1;
    ::prctl(PR_SET_DUMPABLE, 0UL);  // As `setuid` does.
    if (open_for_reading("/proc/self/mem")) return 2;
    if (read_own_memory(start + 5, 7) != "xxxxxxx") return 3;
    if (read_own_memory(start + 5, 40 * page) != std::string(39 * page - 5, 'x')) return 4;
    return read_own_memory(start + 39 * page, 1).empty() ? 0 : 5;
  };
  EXPECT_EXIT(::_exit(read_after_drop()), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace sideband::test
