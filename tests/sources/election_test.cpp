// Each object opens its own files, so within one process they lock each other out as processes do.
// Destroying one only closes its descriptors, which is also all that the death of a process does.

#include "sideband/detail/sources/bpf/election.hpp"

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <random>

#include "sideband/detail/sources/bpf/host_role.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

class Elections : public Test {
 protected:
  static constexpr auto kWon = Election::Outcome::won;
  static constexpr auto kLost = Election::Outcome::lost;
  static constexpr auto kImpossible = Election::Outcome::impossible;

  [[nodiscard]] Election candidate(DescriptorTable table = DescriptorTable::own) const {
    return {CacheFolder{folder_}, "role", table};
  }

  /// Rank 1 can read all programs, and rank 2 has `SIDEBAND_BPF=host`.
  [[nodiscard]] HostRole agent(unsigned rank, const std::string& folder = "") const {
    Config config;
    config.service = "rank" + std::to_string(rank);
    if (rank == 2) config.bpf = BpfMode::host;
    return {config, SharedCache{folder.empty() ? folder_ : folder}, DescriptorTable::own, rank == 1,
            queue_};
  }

  Scratch scratch_;
  std::string folder_ = scratch_ / "cache";
  std::string queue_ = scratch_.copy_in(source_path("README.md"));  ///< Any file will do.
};

TEST_F(Elections, FirstToStandHoldsTheRoleUntilItResigns) {
  Election ann = candidate();
  Election bob = candidate();
  EXPECT_EQ(bob.holder(), "");
  EXPECT_EQ(ann.stand("ann"), kWon);
  EXPECT_EQ(bob.stand("bob"), kLost);
  EXPECT_EQ(ann.stand("ann"), kWon);
  EXPECT_EQ(bob.holder(), "ann");
  EXPECT_TRUE(ann.announced());
  EXPECT_EQ(ann.term(), 1U);

  ann.resign();
  EXPECT_EQ(bob.holder(), "");
  EXPECT_EQ(bob.stand("bob"), kWon);
  EXPECT_EQ(ann.stand("ann"), kLost);
  EXPECT_EQ(ann.holder(), "bob");
}

TEST_F(Elections, KilledHolderLeavesNeitherItsRoleNorItsRank) {
  const pid_t child = ::fork();
  if (child == 0) {
    Election ann = candidate();
    ann.declare(1);
    if (ann.stand("ann") == kWon) static_cast<void>(::raise(SIGSTOP));
    ::_exit(1);
  }
  ASSERT_GT(child, 0);
  int status = 0;
  ASSERT_TRUE(::waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  Election bob = candidate();
  EXPECT_EQ(bob.stand("bob"), kLost);
  EXPECT_EQ(bob.holder(), "ann");
  EXPECT_TRUE(bob.is_declared(1));
  EXPECT_FALSE(bob.is_declared(2));

  ::kill(child, SIGKILL);
  ::waitpid(child, &status, 0);
  EXPECT_EQ(bob.holder(), "");
  EXPECT_FALSE(bob.is_declared(1));
  EXPECT_EQ(bob.stand("bob"), kWon);
}

TEST_F(Elections, DeletedFolderStartsANewTerm) {
  Election ann = candidate();
  ASSERT_EQ(ann.stand("ann"), kWon);
  fs::remove_all(folder_);
  EXPECT_EQ(ann.stand("ann"), kWon);
  EXPECT_EQ(ann.term(), 2U);
  EXPECT_EQ(candidate().stand("bob"), kLost);
}

TEST_F(Elections, AgentInTheApplicationsDescriptorTableHoldsNoLock) {
  Election shared = candidate(DescriptorTable::shared_with_application);
  Election own = candidate();
  shared.declare(1);
  EXPECT_EQ(shared.stand("shared"), kImpossible);
  EXPECT_FALSE(own.is_declared(1));
  EXPECT_EQ(own.stand("own"), kWon);
  EXPECT_EQ(shared.stand("shared"), kLost);
}

TEST_F(Elections, AreImpossibleOnlyWhileOthersCanWriteTheFolder) {
  fs::create_directory(folder_);
  fs::permissions(folder_, fs::perms::all);
  Election ann = candidate();
  EXPECT_EQ(ann.stand("ann"), kImpossible);
  EXPECT_THAT(ann.failure(), HasSubstr("can be written by other users"));
  EXPECT_TRUE(agent(0).wanted()) << "the queue for the host still works";

  fs::permissions(folder_, fs::perms::owner_all);
  EXPECT_EQ(ann.stand("ann"), kWon);
  EXPECT_EQ(ann.failure(), "");
}

TEST_F(Elections, RoleHasOneHolderThroughAnySequenceOfEvents) {
  constexpr std::size_t kAgents = 4;
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random{seed};
    std::vector<Election> agents;
    while (agents.size() < kAgents) agents.push_back(candidate());
    // A holder whose folder was deleted is a holder no more, and learns that when it next stands.
    std::string holder;
    for (int event = 0; event < 100; ++event) {
      SCOPED_TRACE(concat("seed ", std::to_string(seed), ", event ", std::to_string(event)));
      const std::size_t index = random() % kAgents;
      const std::string name = std::to_string(index);
      const auto action = random() % 10;
      if (action < 7) {
        if (holder.empty()) holder = name;
        ASSERT_EQ(agents[index].stand(name), holder == name ? kWon : kLost);
      } else if (action == 7) {
        agents[index].resign();
      } else if (action == 8) {
        agents[index] = candidate();
      } else {
        fs::remove_all(folder_);
      }
      if (action == 9 || (action >= 7 && holder == name)) holder.clear();
      ASSERT_EQ(candidate().holder(), holder);
    }
  }
}

TEST_F(Elections, HostRoleGoesToAHigherRankAndComesBack) {
  HostRole low = agent(0);
  ASSERT_TRUE(low.wanted());
  {
    HostRole high = agent(1);
    EXPECT_FALSE(high.wanted()) << "until the holder has given way";
    EXPECT_FALSE(low.wanted());
    EXPECT_TRUE(high.wanted());
    EXPECT_THAT(low.holder(false), StartsWith("rank1 (pid "));
  }
  EXPECT_TRUE(low.wanted());
}

TEST_F(Elections, AgentsWithNoFolderInCommonGoByRankAndThenAge) {
  HostRole old = agent(0, scratch_ / "one");
  HostRole young = agent(0, scratch_ / "two");
  EXPECT_TRUE(old.wanted());
  EXPECT_FALSE(young.wanted());
  {
    HostRole high = agent(1, scratch_ / "three");
    EXPECT_TRUE(high.wanted());
    EXPECT_FALSE(old.wanted());
    EXPECT_EQ(old.holder(false), "another agent");
  }
  EXPECT_FALSE(young.wanted());
  EXPECT_TRUE(old.wanted());
}

TEST_F(Elections, HostRoleSettlesOnTheHighestRankAfterAnySequenceOfEvents) {
  constexpr std::size_t kAgents = 4;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random{seed};
    const auto random_rank = [&] { return static_cast<unsigned>(random() % (1 + seed % 3)); };
    std::array<unsigned, kAgents> ranks{};
    std::vector<HostRole> agents;
    agents.reserve(kAgents);
    for (unsigned& rank : ranks) agents.push_back(agent(rank = random_rank()));
    for (int event = 0; event < 20; ++event) {
      const std::size_t index = random() % kAgents;
      const auto action = random() % 10;
      if (action < 7) {
        agents[index].wanted();
      } else if (action < 9) {
        agents[index] = agent(ranks[index] = random_rank());
      } else {
        fs::remove_all(folder_);
      }
    }

    // In the first round all declare their ranks, and in the second the lower ones give way.
    std::vector<unsigned> sampling;
    for (int round = 0; round < 3; ++round) {
      sampling.clear();
      for (std::size_t index = 0; index < kAgents; ++index) {
        if (agents[index].wanted()) sampling.push_back(ranks[index]);
      }
    }
    // Agents of rank 2 all sample. Of any other rank, one does.
    const unsigned highest = *std::max_element(ranks.begin(), ranks.end());
    const auto count = highest == 2 ? std::count(ranks.begin(), ranks.end(), 2U) : 1;
    ASSERT_EQ(sampling, std::vector<unsigned>(static_cast<std::size_t>(count), highest));
  }
}

}  // namespace
}  // namespace sideband::test
