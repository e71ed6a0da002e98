#include "sideband/detail/symbols/module_symbols.hpp"

#include "sideband/detail/symbols/symbolizer.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// What the made-up sources did, in order.
std::string& symbol_source_log() {
  static std::string log;
  return log;
}

/// Covers one function from `Start` to `End`, and names it `Name`. An empty range does not open.
template <char Name, std::uint64_t Start, std::uint64_t End>
class MadeUpSymbols final : public SymbolSource {
 public:
  static std::unique_ptr<SymbolSource> open(ModuleFiles& /*files*/) {
    symbol_source_log() += concat("open ", std::string{Name}, ";");
    return Start == End ? nullptr : std::make_unique<MadeUpSymbols>();
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    return address - Start < End - Start ? std::optional{Start} : std::nullopt;
  }

  FunctionName function_name(std::uint64_t /*address*/) override {
    symbol_source_log() += concat("name ", std::string{Name}, ";");
    return {{Name}, {Name}};
  }
};

TEST(SymbolSources, AreAskedInOrderAndOpenedOnlyWhenNeeded) {
  constexpr std::array<SymbolSourceEntry, 6> kSources{{{&MadeUpSymbols<'a', 10, 20>::open},
                                                       {&MadeUpSymbols<'b', 0, 0>::open, true},
                                                       {&MadeUpSymbols<'c', 15, 30>::open, true},
                                                       {&MadeUpSymbols<'d', 30, 40>::open, true},
                                                       {&MadeUpSymbols<'e', 25, 50>::open},
                                                       {&MadeUpSymbols<'f', 50, 60>::open}}};
  const auto take_log = [] { return std::exchange(symbol_source_log(), {}); };
  Module without_image;
  without_image.path = "/tmp/generated";
  ModuleSymbols symbols{without_image, {}, kSources};
  EXPECT_EQ(take_log(), "open a;open b;open c;");

  EXPECT_EQ(symbols.name_at(17).name, "a");
  EXPECT_EQ(symbols.name_at(27).name, "c");
  EXPECT_EQ(symbols.name_at(28).name, "c");
  EXPECT_EQ(take_log(), "name a;name c;");

  EXPECT_EQ(symbols.name_at(35).name, "d") << "the symbol tables are merged";
  EXPECT_EQ(take_log(), "open d;name d;");

  EXPECT_EQ(symbols.name_at(0x70).name, "[generated]");
  EXPECT_EQ(symbols.name_at(0x71).name, "[generated]");
  EXPECT_EQ(take_log(), "open e;open f;");

  EXPECT_TRUE(symbols.starts_function(15));
  EXPECT_FALSE(symbols.starts_function(16));
}

TEST(SymbolSources, CodeWithoutAnImageIsNamedAfterItsMapping) {
  const Scratch procfs;
  Symbolizer symbolizer{KernelSymbols{procfs.path()}, {}, [] { return true; }};
  symbolizer.add_lines();
  Module unreadable;
  unreadable.id = ModuleId{1};
  unreadable.path = "/lib/gone.so";
  EXPECT_EQ(symbolizer.resolve(Frame::native(nullptr, 0x1234)).name, "[unknown]");
  EXPECT_EQ(symbolizer.resolve(Frame::native(&unreadable, 0x10)).name, "[gone.so]");
  EXPECT_FALSE(symbolizer.take_skipped()) << "no table was left unread";
  EXPECT_EQ(symbolizer.take_lines_skipped(), 0U);
}

/// A small library with the local function `alpha_work` and the exported one `plugin_run`.
class RealSymbolSources : public Test {
 protected:
  static void objcopy(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "objcopy");
    const Outcome outcome = run({arguments});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  static std::uint64_t address_by_nm(const std::string& function) {
    const std::string symbols = run({{"nm", workload_path("libalpha.so")}}).out;
    return std::stoull(symbols.substr(symbols.rfind('\n', symbols.find(function)) + 1), nullptr,
                       16);
  }

  [[nodiscard]] std::string name_in_library(std::uint64_t address) const {
    Module module;
    module.path = library_;
    module.image = ElfImage::from_path(library_);
    return ModuleSymbols{module, {}}.name_at(address).name;
  }

  Scratch scratch_;
  std::string library_ = scratch_.copy_in(workload_path("libalpha.so"));
  std::uint64_t local_ = address_by_nm("alpha_work");
  std::uint64_t exported_ = address_by_nm("plugin_run");
};

TEST_F(RealSymbolSources, EachTakesOverWhenTheOneBeforeIsRemoved) {
  const std::string debug_file = scratch_ / "alpha.debug";
  objcopy(
      {"--only-keep-debug", "--redefine-sym", "plugin_run=from_debug_file", library_, debug_file});
  objcopy(
      {"--redefine-sym", "plugin_run=from_symtab", "--add-gnu-debuglink=" + debug_file, library_});
  EXPECT_EQ(name_in_library(exported_ + 1), "from_symtab");

  objcopy({"--strip-all", library_});
  EXPECT_EQ(name_in_library(exported_ + 1), "from_debug_file");
  EXPECT_EQ(name_in_library(local_ + 1), "(anonymous namespace)::alpha_work(double)");

  fs::remove(debug_file);
  EXPECT_EQ(name_in_library(exported_ + 1), "plugin_run");
  EXPECT_EQ(name_in_library(local_ + 1), "libalpha.so+0x" + hex(local_)) << "by the unwind tables";
  EXPECT_EQ(name_in_library(1), "[libalpha.so]");
}

TEST_F(RealSymbolSources, PltStubIsNamedAfterItsTarget) {
  std::set<std::string> names;
  for (const Section& section : ElfImage::from_path(library_)->sections()) {
    for (std::uint64_t at = 0; section.name.starts_with(".plt") && at < section.size; at += 8)
      names.insert(name_in_library(section.address + at));
  }
  EXPECT_THAT(names, Contains("clock_gettime@plt"));
}

}  // namespace
}  // namespace sideband::test
