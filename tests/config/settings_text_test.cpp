#include "sideband/detail/config/settings_text.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(SettingsText, ReplacesOnlyTheVariablesThatItNames) {
  const std::array<const char*, 5> environment{"SIDEBAND_DIR=/env", "SIDEBAND_HZ=wrong",
                                               "SIDEBAND_LABELS=a=1", "SIDEBAND_OFF_CPU=on",
                                               nullptr};
  const Config config = read_settings_text(
      "SIDEBAND_HZ=499\nSIDEBAND_LABELS=b=2\nSIDEBAND_OFF_CPU=", environment.data());
  EXPECT_EQ(config.error, "");
  EXPECT_EQ(config.dir, "/env");
  EXPECT_EQ(config.hz, 499U);
  EXPECT_THAT(config.labels, ElementsAre(Pair("b", "2")));
  EXPECT_FALSE(config.off_cpu);
}

TEST(SettingsText, ReplacesAProxyInEitherSpelling) {
  const std::array<const char*, 4> environment{"https_proxy=old:1", "HTTP_PROXY=old:2",
                                               "no_proxy=old", nullptr};
  const Config config =
      read_settings_text("HTTPS_PROXY=new:1\nhttp_proxy=\nNo_Proxy=new", environment.data());
  EXPECT_EQ(config.https_proxy, "new:1");
  EXPECT_EQ(config.http_proxy, "");
  EXPECT_EQ(config.no_proxy, "new");
}

TEST(SettingsText, IsReadAsPeopleSaveEnvironmentFiles) {
  const Config config = read_settings_text(
      "\xEF\xBB\xBF# The shop\r\n\r\n  export SIDEBAND_DIR = \"my profiles\" \r\nSIDEBAND_HZ=1\r\n"
      "SIDEBAND_HZ=1k  # the last one wins\r\nSIDEBAND_PROBES=a=f x\nSIDEBAND_PROBES='b=g'\n"
      "SIDEBAND_SERVICE='shop #2' # quoted\nSIDEBAND_LABELS=room=#4\nhttps_proxy=proxy:3128",
      nullptr);
  EXPECT_EQ(config.error, "");
  EXPECT_THAT(config.warnings, IsEmpty());
  EXPECT_EQ(config.dir, "my profiles");
  EXPECT_EQ(config.hz, 1000U);
  EXPECT_EQ(config.probes, "a=f x\nb=g");
  EXPECT_EQ(config.service, "shop #2");
  EXPECT_THAT(config.labels, ElementsAre(Pair("room", "#4")));
  EXPECT_EQ(config.https_proxy, "proxy:3128");
}

TEST(SettingsText, WrongLineIsNamedAndNeverRepeated) {
  for (const std::string line : {"dir=secret", "secret", "SIDEBAND_DIR: secret",
                                 "SIDEBAND_DIR=secret SIDEBAND_HZ=5", "SIDEBAND_DIR=secret\rx=y"}) {
    EXPECT_THAT(read_settings_text("SIDEBAND_HZ=5\n" + line, nullptr).error,
                AllOf(StartsWith("line 2 of the settings "), Not(HasSubstr("secret"))))
        << line;
  }
  EXPECT_THAT(read_settings_text(std::string(200'000, '#'), nullptr).error, HasSubstr("128 KiB"));
  EXPECT_THAT(read_settings_text("SIDEBAND_HZ=fast", nullptr).error,
              HasSubstr("SIDEBAND_HZ=\"fast\""));
}

}  // namespace
}  // namespace sideband::test
