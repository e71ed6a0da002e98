#include "sideband/detail/unwind/module_rules.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

std::string& opened_rule_sources() {
  static std::string names;
  return names;
}

/// Has a rule for the addresses below `End`, and marks it with that number.
template <char Name, std::int32_t End>
class MadeUpRules final : public RuleSource {
 public:
  MadeUpRules(const Module& of_module, const EhFrame& tables) : RuleSource{of_module, tables} {
    opened_rule_sources() += Name;
  }

  std::optional<Rule> find(FrameAddress frame) override {
    if (frame.address >= End) return std::nullopt;
    return Rule{.kind = Rule::Kind::compact, .cfa_offset = End};
  }
};

/// Its library was linked by lld, which writes no tables for the PLT.
class RuleSources : public Test {
 protected:
  RuleSources() {
    module_.path = workload_path("liblinked_lld.so");
    module_.image = ElfImage::from_path(module_.path);
  }

  Module module_;
};

TEST_F(RuleSources, AreAskedInOrderAndOpenedOnlyWhenNeeded) {
  constexpr std::array kSources{&open_rule_source<MadeUpRules<'a', 10>>,
                                &open_rule_source<MadeUpRules<'b', 20>>,
                                &open_rule_source<MadeUpRules<'c', 30>>};
  opened_rule_sources().clear();
  ModuleRules rules{module_, kSources};
  EXPECT_EQ(rules.find({15}).cfa_offset, 20);
  EXPECT_EQ(rules.find({5}).cfa_offset, 10);
  EXPECT_EQ(opened_rule_sources(), "ab");
  EXPECT_EQ(rules.find({35}).kind, Rule::Kind::missing);
  EXPECT_EQ(opened_rule_sources(), "abc");
}

TEST_F(RuleSources, ReturnAddressThatFollowsNoCallOverridesTheTables) {
  const SymbolTable symbols{*module_.image, SHT_DYNSYM};
  std::uint64_t start = 0;
  for (std::uint64_t at = 0; at < 0x10000 && start == 0; ++at) {
    const auto symbol = symbols.find(at);
    if (symbol && symbols.aliases(*symbol).front().name == "plugin_number") start = at;
  }
  ASSERT_NE(start, 0U);

  ModuleRules rules{module_};
  EXPECT_EQ(rules.find({start, true}).kind, Rule::Kind::compact);
  EXPECT_EQ(rules.find({start, false}).kind, Rule::Kind::fiber_base);
  EXPECT_EQ(rules.find({start + 1, false}).kind, Rule::Kind::implausible);
}

TEST_F(RuleSources, PltStubHasARuleWithoutTables) {
  std::uint64_t last_stub = 0;
  for (const Section& section : module_.image->sections()) {
    if (section.name == ".plt") last_stub = section.address + section.size - 16;
  }
  ASSERT_NE(last_stub, 0U);
  ASSERT_EQ(EhFrame{*module_.image}.rule_at(last_stub).kind, Rule::Kind::missing);

  const Rule rule = ModuleRules{module_}.find({last_stub, true});
  EXPECT_EQ(rule.kind, Rule::Kind::compact);
  EXPECT_EQ(rule.cfa_offset, arch::kEntryFrameSize);
}

TEST_F(RuleSources, EntryPointIsARootOnlyInTheLoader) {
  for (const MemoryArea& area : own_memory_areas()) {
    if (base_name(area.path).starts_with("ld-")) module_.path = area.path;
  }
  module_.image = ElfImage::from_path(module_.path);
  const FrameAddress entry{module_.image->entry_point(), true};
  EXPECT_EQ(ModuleRules{module_}.find(entry).kind, Rule::Kind::outermost);
  module_.path = "other.so";
  EXPECT_EQ(ModuleRules{module_}.find(entry).kind == Rule::Kind::outermost,
            EhFrame{*module_.image}.rule_at(entry.address).kind == Rule::Kind::outermost);
}

}  // namespace
}  // namespace sideband::test
