#include "sideband/detail/symbols/module_symbols.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// `f(P<T, T>)`, where `T` is the same again, `depth` times over.
std::string doubling_symbol(int depth) {
  std::string symbol = "_Z1f1PI";
  for (int level = 1; level < depth; ++level) symbol += "S_I";
  symbol += "iiE";
  for (int level = 0; level < depth - 1; ++level) {
    symbol += concat("S",
                     std::string_view{"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"}.substr(
                         static_cast<std::size_t>(level), 1),
                     "_E");
  }
  return symbol;
}

TEST(Demangle, LeavesOtherNamesAlone) {
  EXPECT_EQ(demangle("_ZN4shop5serveEi"), "shop::serve(int)");
  EXPECT_EQ(demangle("i"), "i");
  EXPECT_EQ(demangle("_Znonsense"), "_Znonsense");
}

TEST(Demangle, KnowsBothOfRustsManglings) {
  EXPECT_EQ(demangle("_ZN41_$LT$hot..Parser$u20$as$u20$hot..Step$GT$4step17h0123456789abcdefE"),
            "<hot::Parser as hot::Step>::step");
  EXPECT_EQ(demangle("_ZN22_$LT$a..llvm..Bar$GT$x1f17h0123456789abcdefE.llvm.12"),
            "<a::llvm::Bar>x::f");
  EXPECT_EQ(demangle("_RNvNtCs1234_3hot5parse4step"), "hot::parse::step");
  EXPECT_EQ(demangle("_RINvCs1_3hot3sumRShjEB2_"), "hot::sum::<&[u8], usize>");
  EXPECT_EQ(demangle("_RNvB_1a"), "_RNvB_1a") << "it refers to itself";
}

TEST(Demangle, SourceNameLosesOnlyWhatACompilerAdds) {
  for (const char* const name :
       {"sum.cold", "sum.part.0.isra.1", "sum.constprop.0", "sum.lto_priv.0", "sum [clone .cold]"})
    EXPECT_EQ(source_name(name), "sum") << name;
  for (const char* const name :
       {"python3.11+0x513370", "[python3.11]", "main.part", "main.init.0", "main.(*T).run"})
    EXPECT_EQ(source_name(name), name);
}

TEST(Demangle, AliasesAreNotTakenForFoldedFunctions) {
  const auto name_of = [](const char* first, const char* second) {
    return name_of_aliases({{first, false, false, true}, {second, false, false, true}}).name;
  };
  EXPECT_EQ(name_of("write", "__libc_write"), "write");
  EXPECT_EQ(name_of("malloc", "tc_malloc"), "malloc");
  EXPECT_EQ(name_of("__memcpy_avx", "__memmove_avx"), "__memcpy_avx");
  EXPECT_EQ(name_of("_ZN1AC1Ev", "_ZN1AC2Ev"), "A::A()");
  EXPECT_EQ(name_of("hash", "hash_all"), "[folded] hash | hash_all");
}

TEST(Demangle, NeverExpandsANameWithoutBound) {
  EXPECT_EQ(demangle(doubling_symbol(2)), "f(P<P<int, int>, P<int, int> >)");
  EXPECT_EQ(demangle(doubling_symbol(12)).size(), 4096U);
  EXPECT_EQ(demangle(doubling_symbol(34)), doubling_symbol(34));
}

}  // namespace
}  // namespace sideband::test
