#include <sys/wait.h>

#include "sideband/detail/os/lazy_array.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/process/memory_lock.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

std::uint64_t mapped_kib() { return std::stoull(read_field("/proc/self/status", "VmSize")); }

void in_child(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    work();
    ::_exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(LazyArray, MapsOnlyWhatIsUsedAndSharesWhatAChildMapsLater) {
  const std::uint64_t before = mapped_kib();
  const auto array = LazyArray::create(8, 4096, 4096, Sharing::with_children);
  ASSERT_TRUE(array);
  *(*array)->item(0) = 'a';
  EXPECT_LT(mapped_kib() - before, 1024U);
  in_child([&] { *(*array)->item(4095) = *(*array)->item(0); });
  EXPECT_EQ(*(*array)->item(4095), 'a');
}

TEST(LazyArray, ReplacedMemoryIsNoLongerSharedWithEarlierProcesses) {
  for (const Sharing sharing : {Sharing::none, Sharing::with_children}) {
    const auto made = LazyArray::create(8, 4096, 256, Sharing::with_children);
    ASSERT_TRUE(made);
    LazyArray& array = **made;
    *array.item(0) = 'a';
    in_child([&] { *array.item(200) = 'b'; });
    in_child([&] {
      if (!array.replace(sharing) || *array.item(0) != 0 || *array.item(200) != 0) ::_exit(1);
      *array.item(0) = *array.item(200) = 'c';
    });
    EXPECT_EQ(*array.item(0), 'a');
    EXPECT_EQ(*array.item(200), 'b');
  }
}

TEST(MallocArena, TrimmedOneNeverGrowsIntoWhatIsMappedBehindIt) {
  constexpr std::size_t kNeighbour = std::size_t{1} << 20U;
  const std::uint64_t before = mapped_kib();
  ASSERT_TRUE(Thread::start(
      "sideband-out",
      [&] {
        ASSERT_LT(mapped_kib() - before, 2048U);
        const auto first = std::make_unique<char>();
        char* const heap =
            first.get() - reinterpret_cast<std::uintptr_t>(first.get()) % MallocArenas::kReserved;
        char* const neighbour = heap + MallocArenas::kLeastKept + page_size();
        ASSERT_EQ(::mmap(neighbour, kNeighbour, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                  neighbour);
        MallocArenas::trim_own(MallocArenas::kLeastKept);
        MallocArenas::restore();
        const std::vector<std::string> blocks(4000, std::string(1000, 'x'));
        EXPECT_EQ(std::count(neighbour, neighbour + kNeighbour, 0), kNeighbour);
        EXPECT_TRUE(MallocArenas::contain(reinterpret_cast<std::uintptr_t>(blocks.back().data())));
      },
      {.heap_kib = 256}));
}

TEST(MallocArena, RestoredOneGrowsInPlaceAgain) {
  ASSERT_TRUE(Thread::start("sideband-out",
                            [] {
                              MallocArenas::restore();
                              const std::vector<std::string> blocks(4000, std::string(1000, 'x'));
                              const auto heap_of = [](const std::string& block) {
                                return reinterpret_cast<std::uintptr_t>(block.data()) /
                                       MallocArenas::kReserved;
                              };
                              EXPECT_EQ(heap_of(blocks.front()), heap_of(blocks.back()));
                            },
                            {.heap_kib = 256}));
}

TEST(MemoryLock, LeavesOutTheAgentsRanges) {
  const char* const maps =
      "1000-9000 rw-p 0 00:00 0\n"
      "a000-b000 r--s 0 00:01 5 /dev/zero (deleted)\n"
      "c000-d000 ---p 0 00:00 0\n"
      "e000-f000 r--p 0 00:00 0 [vvar]\n";
  using Range = OwnMemory::Range;
  EXPECT_THAT(application_ranges(maps, {{0, 0x2000}, {0x4000, 0x5000}, {0xa000, 0xb000}}),
              ElementsAre(Range{0x2000, 0x4000}, Range{0x5000, 0x9000}, Range{0xc000, 0xd000}));
}

}  // namespace
}  // namespace sideband::test
