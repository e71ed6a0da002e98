#include "sideband/detail/os/thread.hpp"

#include <atomic>
#include <memory>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(Threads, OneThatEndsInTimeIsJoined) {
  bool done = false;
  auto thread = Thread::start("sideband-out", [&] {
    ::usleep(50'000);
    done = true;
  });
  ASSERT_TRUE(thread);
  const Instant deadline = now() + std::chrono::seconds{60};
  thread->join_or_abandon(deadline);
  EXPECT_TRUE(done);
  EXPECT_LT(now(), deadline);
}

TEST(Threads, OneThatIsLateIsLeftRunningAtTheDeadline) {
  const auto step = std::make_shared<std::atomic<int>>(0);
  auto thread = Thread::start("sideband-out", [step] {
    if (eventually([&] { return *step == 1; })) *step = 2;
  });
  ASSERT_TRUE(thread);
  const Instant deadline = now() + std::chrono::milliseconds{50};
  thread->join_or_abandon(deadline);
  EXPECT_GE(now(), deadline);
  *thread = {};  // This must not free the stack that it still runs on.
  *step = 1;
  EXPECT_TRUE(eventually([&] { return *step == 2; }));
}

TEST(Threads, OneDoesNotWaitForItself) {
  struct Shared {
    Thread thread;
    std::atomic<bool> assigned{false};
    std::atomic<bool> returned{false};
  };
  const auto shared = std::make_shared<Shared>();
  auto thread = Thread::start("sideband-out", [shared] {
    if (!eventually([&] { return shared->assigned.load(); })) return;
    shared->thread.join_or_abandon(Instant::max());
    shared->returned = true;
  });
  ASSERT_TRUE(thread);
  shared->thread = std::move(*thread);
  shared->assigned = true;
  EXPECT_TRUE(eventually([&] { return shared->returned.load(); }));
}

}  // namespace
}  // namespace sideband::test
