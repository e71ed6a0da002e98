#include "sideband/detail/sources/probe/parser.hpp"

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/sources/probe/function_pattern.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(ProbeParser, ReadsOptionsPointsAndArguments) {
  const ProbeDefinitions read = read_definitions(
      " exec=\"/my lib.so\"; inlines=NO;budget=5% ;a.b = ns::f* x=p->q[-2].r:s16 %sp $params "
      "name:string  # slow; why\r\n\nb=dir/f.cpp:12;\nobject=x.o");
  ASSERT_THAT(read.errors, IsEmpty()) << read.errors.front().describe();
  ASSERT_EQ(read.valid.size(), 3U);
  const ProbeDefinition& first = read.valid[0];
  EXPECT_EQ(std::tuple(first.exec, first.inlines, first.budget, first.name, first.function),
            std::tuple("/my lib.so", false, 0.05, "a.b", "ns::f*"));
  EXPECT_THAT(first.arguments,
              ElementsAre(Field(&ArgumentSpec::key, "x"),
                          Field(&ArgumentSpec::from_register, kStackRegister),
                          Field(&ArgumentSpec::key, "$params"), Field(&ArgumentSpec::key, "name")));
  EXPECT_EQ(first.arguments[0].path.at(1).index, -2);
  EXPECT_EQ(first.arguments[0].cast.bits, 16U);
  EXPECT_EQ(std::tuple(read.valid[1].file, read.valid[1].line), std::tuple("dir/f.cpp", 12U));
  EXPECT_EQ(std::tuple(read.valid[2].object, read.valid[2].name), std::tuple("x.o", ""));
}

TEST(ProbeParser, PointsToTheColumnOfAnError) {
  // The error is where the second part starts.
  const std::vector<std::pair<std::string, std::string>> cases{
      {"charge", ""},
      {"a=", ""},
      {"", "=f"},
      {"", "exce=x;a=f"},
      {"inlines=", "maybe;a=f"},
      {"budget=", "2;a=f"},
      {"exec=x;", ""},
      {"a=f", "%return"},
      {"a=f", "(int)"},
      {"a=f.c:", "x"},
      {"a=f x->", ""},
      {"a=f x[", "i]"},
      {"a=f x[1", ""},
      {"a=f x:", "int"},
      {"a=f %", "zz"},
      {"a=f x", "+1"},
      {"a=f x ", "x"},
      {"a=f ", "*x"},
      {"a=f a b c d e f g h i j k l ", "m"}};
  for (const auto& [before, after] : cases) {
    const ProbeDefinitions read = read_definitions(concat("good=f\n", before, after));
    EXPECT_EQ(read.valid.size(), 1U);
    EXPECT_THAT(read.errors, ElementsAre(AllOf(Field(&SyntaxError::line, 2U),
                                               Field(&SyntaxError::column, before.size() + 1))))
        << before << after;
  }
}

TEST(FunctionPattern, MayLeaveOutNamespacesButNoPartOfAName) {
  const std::string name = plain_symbol_name("_ZNK5store12_GLOBAL__N_14TillIiE6chargeEi.isra.0");
  EXPECT_EQ(name, "store::Till::charge");
  for (const char* const typed :
       {"charge", "Till::charge", "Till<int>::charge", "::store::*", "ch?rg[ae]"})
    EXPECT_TRUE(FunctionPattern{typed}.matches(name)) << typed;
  for (const char* const typed : {"harge", "::charge", "store::charge", "Till"})
    EXPECT_FALSE(FunctionPattern{typed}.matches(name)) << typed;
}

}  // namespace
}  // namespace sideband::test
