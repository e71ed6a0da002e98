#include "sideband/detail/bpf/program_cache.hpp"

#include <algorithm>
#include <map>
#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

Instant at(int millis) { return Instant{std::chrono::milliseconds{millis}}; }

/// Two functions of 64 bytes, the second lying before the first.
std::shared_ptr<Program> program(std::uint32_t id, std::uint64_t address) {
  auto made = std::make_shared<Program>();
  made->info.id = ProgramId{id};
  made->info.functions = {{"main", "", address, 64, CodeOffset{0}},
                          {"helper", "", address - 128, 64, CodeOffset{64}}};
  return made;
}

std::uint32_t id_at(const ProgramCache& cache, std::uint64_t address, int millis) {
  const auto place = cache.resolve(address, at(millis));
  return place ? raw(place->program->info.id) : 0;
}

TEST(ProgramCache, ResolvesByAddressAndTime) {
  ProgramCache cache;
  cache.load(program(1, 0x1000), at(10));
  cache.unload(ProgramId{1}, at(20));
  cache.load(program(2, 0x1020), at(40));
  EXPECT_EQ(id_at(cache, 0x1030, 5), 0U);
  EXPECT_EQ(id_at(cache, 0x1030, 15), 1U);
  EXPECT_EQ(id_at(cache, 0x1030, 21), 1U) << "a run may outlast the unload record";
  EXPECT_EQ(id_at(cache, 0x1030, 30), 0U);
  EXPECT_EQ(id_at(cache, 0x1030, 45), 2U);
  EXPECT_EQ(id_at(cache, 0x1060, 45), 0U);
  EXPECT_EQ(cache.resolve(0x1000 - 128 + 5, at(15))->offset, CodeOffset{69});
}

TEST(ProgramCache, AgreesWithAPlainListOverRandomLives) {
  struct Life {
    std::uint32_t id;
    std::uint64_t address;
    int from;
    int until;
  };
  std::mt19937 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  const auto below = [&](int limit) {
    return static_cast<int>(random() % static_cast<unsigned>(limit));
  };
  ProgramCache cache;
  std::vector<Life> lives;
  std::map<std::uint64_t, int> free_from;
  for (std::uint32_t id = 1; id < 500; ++id) {
    const std::uint64_t address = 0x1000 + 256 * static_cast<std::uint64_t>(below(8));
    const int from = free_from[address] + 20 + below(50);
    free_from[address] = from + 1 + below(50);
    lives.push_back({id, address, from, free_from[address]});
  }
  std::shuffle(lives.begin(), lives.end(), random);  // Rings are not in order with each other.
  for (const Life& life : lives) {
    cache.load(program(life.id, life.address), at(life.from));
    cache.unload(ProgramId{life.id}, at(life.until));
  }
  for (const Life& life : lives) {
    const int time = life.from + below(life.until - life.from);
    const auto offset = static_cast<std::uint64_t>(below(64));
    ASSERT_EQ(id_at(cache, life.address + offset, time), life.id);
    ASSERT_EQ(id_at(cache, life.address - 128 + offset, time), life.id);
    ASSERT_EQ(id_at(cache, life.address + 64 + offset, time), 0U);
    ASSERT_EQ(id_at(cache, life.address + offset, life.until + 10), 0U);
  }
}

TEST(ProgramCache, EarlyLoadTimeDoesNotStealThePreviousOccupantsSamples) {
  ProgramCache cache;
  cache.load(program(1, 0x1000), at(10));
  cache.load(program(2, 0x1000), at(15));
  cache.unload(ProgramId{1}, at(20));
  EXPECT_EQ(id_at(cache, 0x1000, 18), 1U);
  EXPECT_EQ(id_at(cache, 0x1000, 21), 2U);
}

TEST(ProgramCache, UnloadsByAddressWhereTheKernelGivesNoId) {
  ProgramCache cache;
  cache.load(program(1, 0x1000), at(10));
  cache.load(program(2, 0x1000), at(15));
  cache.unload_at(0x1000, at(20));
  EXPECT_THAT(cache.loaded(), ElementsAre(ProgramId{2}));
}

TEST(ProgramCache, ForgetsTheDeadSoChurnNeverFillsIt) {
  ProgramCache cache{20 * program(1, 0)->memory_size()};
  for (std::uint32_t id = 1; id < 1000; ++id) {
    const int time = static_cast<int>(id) * 50;
    ASSERT_TRUE(cache.load(program(id, 0x1000), at(time)));
    cache.unload(ProgramId{id}, at(time + 10));
    cache.forget_before(at(time));
    ASSERT_EQ(id_at(cache, 0x1000, time + 5), id);
  }
}

TEST(ProgramCache, GivesUpCodeAndThenProgramsAtItsCap) {
  ProgramCache cache{3 * program(1, 0)->memory_size()};
  const auto bulky = program(1, 0x1000);
  bulky->machine_code.resize(100'000);
  EXPECT_TRUE(cache.load(bulky, at(0)));
  EXPECT_THAT(bulky->machine_code, IsEmpty());
  EXPECT_TRUE(cache.load(program(2, 0x2000), at(0)));
  EXPECT_FALSE(cache.load(program(3, 0x3000), at(0)) && cache.load(program(4, 0x4000), at(0)));
}

TEST(Program, LinesDoNotSpillIntoTheNextFunction) {
  const auto made = program(1, 0x1000);
  made->lines = {
      {CodeOffset{0}, 0, 0, 0, 10}, {CodeOffset{20}, 0, 0, 0, 11}, {CodeOffset{70}, 0, 0, 0, 30}};
  EXPECT_EQ(made->source_at(CodeOffset{19})->line, 10U);
  EXPECT_EQ(made->source_at(CodeOffset{63})->line, 11U);
  EXPECT_FALSE(made->source_at(CodeOffset{65}));
  EXPECT_EQ(made->source_at(CodeOffset{70})->line, 30U);
  EXPECT_FALSE(made->source_at(CodeOffset{128}));
}

}  // namespace
}  // namespace sideband::test
