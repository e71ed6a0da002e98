#include "sideband/detail/os/text.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(Text, RepairsOnlyWhatIsNotUtf8) {
  EXPECT_EQ(valid_utf8("naïve 日本 🎉"), "naïve 日本 🎉");
  EXPECT_EQ(valid_utf8("cut \xE6\x97"), "cut \uFFFD\uFFFD");
  EXPECT_EQ(valid_utf8("\xC0\xAFx"), "\uFFFD\uFFFDx");          // Overlong.
  EXPECT_EQ(valid_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");  // A surrogate.
}

TEST(Text, PrintableDisarmsDirectionMarksButNotTheirScripts) {
  EXPECT_EQ(printable(concat("a\xE2\x80", "\xAEz\xE2\x81", "\xA7")),
            "a\\xe2\\x80\\xaez\\xe2\\x81\\xa7");
  EXPECT_EQ(printable("\u05E9\u0644 \u2026 \u202F"), "\u05E9\u0644 \u2026 \u202F");
}

TEST(Text, PrintableDisarmsTerminalControls) {
  EXPECT_EQ(printable("a\x1B[2J\nb\x7F"), "a\\x1b[2J\\x0ab\\x7f");
  EXPECT_EQ(printable("\xC2\x9B"
                      "2J é"),
            "\\xc2\\x9b2J é");
}

}  // namespace
}  // namespace sideband::test
