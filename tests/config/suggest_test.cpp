#include "sideband/detail/config/suggest.hpp"

#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

std::string suggestion(std::string_view typed, const std::vector<std::string_view>& known) {
  return did_you_mean(typed, known);
}

TEST(Suggest, EachKindOfTypoIsOneEdit) {
  EXPECT_EQ(edit_distance("report", "report"), 0U);
  for (const char* const typed : {"reprt", "repport", "rebort", "reprot", "erport"})
    EXPECT_EQ(edit_distance(typed, "report"), 1U) << typed;
  EXPECT_EQ(edit_distance("kitten", "sitting"), 3U);
  EXPECT_EQ(edit_distance("", "top"), 3U);
  EXPECT_EQ(edit_distance("top", ""), 3U);
}

TEST(Suggest, DistanceCountsInsertedLettersInBothDirections) {
  std::mt19937 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  const std::string word = "interval";
  for (int round = 0; round < 200; ++round) {
    std::string longer = word;
    for (std::size_t added = random() % 6; added > 0; --added)
      longer.insert(random() % (longer.size() + 1), 1, word[random() % word.size()]);
    ASSERT_EQ(edit_distance(word, longer), longer.size() - word.size()) << longer;
    ASSERT_EQ(edit_distance(longer, word), longer.size() - word.size()) << longer;
  }
}

TEST(Suggest, NamesOnlyTheNearestAndAtMostThree) {
  EXPECT_EQ(suggestion("reprot", {"record", "report", "export"}), "; did you mean report?");
  EXPECT_EQ(suggestion("xport", {"report", "export", "sport"}), "; did you mean export or sport?");
  EXPECT_EQ(suggestion("cut", {"cat", "cot", "cup", "nut"}), "; did you mean cat or cot or cup?");
}

TEST(Suggest, SaysNothingIfNoNameIsNear) {
  EXPECT_EQ(suggestion("banana", {"record", "report"}), "");
  EXPECT_EQ(suggestion("ls", {"top"}), "");
  EXPECT_EQ(suggestion("", {"top"}), "");
  EXPECT_EQ(suggestion("top", {}), "");
  EXPECT_EQ(suggestion("list", {"host"}), "");
  for (const char* const flag : {"--html", "--format", "--limit", "-o"})
    EXPECT_EQ(suggestion(flag, {"--top", "--to", "--from", "--lines", "-n"}), "") << flag;
  EXPECT_EQ(suggestion("SIDEBAND_FOO", {"SIDEBAND_HZ", "SIDEBAND_DIR"}), "");
}

TEST(Suggest, AllowsForCaseNamespacesAndLongerOrShorterForms) {
  EXPECT_EQ(suggestion("REPORT", {"record", "report"}), "; did you mean report?");
  EXPECT_EQ(suggestion("wiegh", {"store::weigh", "store::bill"}), "; did you mean store::weigh?");
  EXPECT_EQ(suggestion("anno", {"annotate", "top"}), "; did you mean annotate?");
  EXPECT_EQ(suggestion("difference", {"diff", "top"}), "; did you mean diff?");
  EXPECT_EQ(suggestion("elsewhere::bill", {"store::bill"}), "");
}

TEST(Suggest, ComparesOnlyTheStartOfHugeNames) {
  const std::string huge(1'000'000, 'x');
  EXPECT_EQ(typing_distance(huge + "a", huge + "b"), 0U);
}

}  // namespace
}  // namespace sideband::test
