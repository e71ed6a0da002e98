#include "sideband/detail/elf/demangle.hpp"
#include "support/recording.hpp"
#include "util/range_set.hpp"
#include "views/summary.hpp"
#include "views/table.hpp"

namespace sideband::test {
namespace {

TEST(Names, BriefFormKeepsWhatIdentifiesTheFunction) {
  const std::map<std::string, std::string> cases{
      {"main", "main"},
      {"[no stack]", "[no stack]"},
      {"void std::sort<int*, less<int> >(int*, int*)", "std::sort<>"},
      {"(anonymous namespace)::run[abi:cxx11](void (*)(int)) [clone .cold]",
       "(anonymous namespace)::run [clone .cold]"},
      {"std::ostream& operator<< <char>(std::ostream&, char)", "operator<< <>"},
      {"Box<int>::operator()(int) const", "Box<>::operator() const"},
      {"Box::operator->() const", "Box::operator-> const"},
      {"operator new(unsigned long)", "operator new"},
      {"serve(int)::{lambda(int)#1}::operator()(int) const",
       "serve::{lambda#1}::operator() const"}};
  for (const auto& [full, brief] : cases) EXPECT_EQ(brief_name(full), brief);
}

TEST(Table, FitsItsWidthWithoutSplittingACharacter) {
  using Fit = tool::Table::Fit;
  tool::Table table{{{"n", Fit::number}, {"name", Fit::text}}};
  table.add({"100", "ééééééééééééééééééééééééé"});
  EXPECT_EQ(table.render(20), "    n  name\n  100  éééééééééé...\n");
}

TEST(Table, AlignsWideAndCombiningCharacters) {
  using Fit = tool::Table::Fit;
  tool::Table table{{{"name", Fit::text}, {"n", Fit::number}}};
  table.add({"日本語", "1"});
  table.add({"e\u0301", "2"});
  EXPECT_EQ(table.render(80), "  name    n\n  日本語  1\n  e\u0301       2\n");
  tool::Table narrow{{{"name", Fit::text}}};
  narrow.add({"日本語日本語日本語"});
  EXPECT_EQ(narrow.render(14), "  name\n  日本語日...\n");
}

TEST(Table, NameThatIsLongEvenInBriefKeepsItsStart) {
  tool::Table table{{{"function", tool::Table::Fit::function}}};
  table.add({"workload::matching(double)::{lambda()#1}::operator()() const [clone .constprop.0]"});
  EXPECT_THAT(table.render(120), HasSubstr("workload::matching::{lambda#1}::operator() const"));
}

TEST(RangeSet, JoinsWhatTouches) {
  tool::RangeSet set;
  for (const std::uint64_t value : {5U, 1U, 3U, 2U, 3U}) set.add(value, value + 1);
  EXPECT_EQ(std::tuple(set.start(), set.end(), set.size()), std::tuple(1U, 6U, 4U));
  EXPECT_TRUE(set.contains(3));
  EXPECT_FALSE(set.contains(4));
}

class Merging : public Test {
 protected:
  /// Each batch gets its own file, and they are read in this order.
  std::int64_t program_samples(const std::vector<FakeBatch>& batches) {
    const Scratch scratch;
    for (std::size_t at = 0; at < batches.size(); ++at) {
      write_whole(scratch / concat(std::to_string(at), ".sband"), batches[at].frame());
    }
    const Recording recording{scratch.path()};
    const tool::Summary summary = tool::summarize(recording.merged());
    service_samples_ = summary.service.samples;
    std::int64_t sum = 0;
    for (const tool::MergedProgram* program : summary.programs) sum += program->total.samples;
    return sum;
  }

  const FakeBatch watcher_{
      .entries = {{{"bpf:filter"}, 100, true}}, .instance = "a", .bpf = "host"};
  const FakeBatch runner_{
      .entries = {{{"main", "bpf:filter"}, 100}}, .instance = "b", .bpf = "self"};
  std::int64_t service_samples_ = 0;
};

TEST_F(Merging, HostSamplesAreNotTheServicesCpu) {
  EXPECT_EQ(program_samples({watcher_}), 100);
  EXPECT_EQ(service_samples_, 0);
}

TEST_F(Merging, TwoHostSamplersCountTheirOverlapOnce) {
  FakeBatch second = watcher_;
  second.instance = "c";
  second.start_second = 5;
  EXPECT_EQ(program_samples({watcher_, second}), 150);
  EXPECT_EQ(program_samples({second, watcher_}), 150);
  second.boot_id = "another host";
  EXPECT_EQ(program_samples({watcher_, second}), 200);
}

TEST_F(Merging, ServiceUnderAHostSamplerKeepsItsCpuButIsNotCountedAgain) {
  EXPECT_EQ(program_samples({runner_}), 100);
  EXPECT_EQ(program_samples({runner_, watcher_}), 100);
  EXPECT_EQ(service_samples_, 100);
}

TEST_F(Merging, BatchReadTwiceCountsOnce) {
  EXPECT_EQ(program_samples({runner_, runner_}), 100);
  EXPECT_EQ(service_samples_, 100);
}

}  // namespace
}  // namespace sideband::test
