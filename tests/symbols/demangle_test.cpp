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

TEST(Demangle, NeverExpandsANameWithoutBound) {
  EXPECT_EQ(demangle(doubling_symbol(2)), "f(P<P<int, int>, P<int, int> >)");
  EXPECT_EQ(demangle(doubling_symbol(12)).size(), 4096U);
  EXPECT_EQ(demangle(doubling_symbol(34)), doubling_symbol(34));
}

}  // namespace
}  // namespace sideband::test
