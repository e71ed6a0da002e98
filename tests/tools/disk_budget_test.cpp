#include "collector/disk_budget.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(DiskBudget, FilesThatAUserDeletedEvictNoOthers) {
  const Scratch scratch;
  tool::DiskBudget budget{300};
  const auto add = [&](const char* name) {
    write_whole(scratch / name, std::string(100, 'x'));
    return budget.claim(scratch / name, 100).has_value();
  };
  ASSERT_TRUE(add("a") && add("b") && add("c"));
  fs::remove(scratch / "b");
  ASSERT_TRUE(add("d"));
  EXPECT_THAT(files_in(scratch.path()), ElementsAre(scratch / "a", scratch / "c", scratch / "d"));
  EXPECT_EQ(budget.used(), 300U);
  ASSERT_TRUE(add("e"));
  EXPECT_THAT(files_in(scratch.path()), ElementsAre(scratch / "c", scratch / "d", scratch / "e"));
}

}  // namespace
}  // namespace sideband::test
