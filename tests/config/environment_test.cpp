#include "sideband/detail/config/environment.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

Config read(std::vector<const char*> entries, bool trusted = true) {
  entries.push_back(nullptr);
  return read_environment(entries.data(), trusted);
}

TEST(Environment, DefaultsAreTheDocumentedOnes) {
  const Config config = read({"PATH=/bin", "SIDEBAND_HZ=", "SIDEBAND_DIR=\"\"\r"});
  EXPECT_FALSE(config.enabled());
  EXPECT_EQ(config.error, "");
  EXPECT_EQ(config.hz, 99U);
  EXPECT_EQ(config.interval, std::chrono::seconds{10});
  EXPECT_EQ(config.max_disk, 1U << 30U);
  EXPECT_EQ(config.bpf, BpfMode::automatic);
}

TEST(Environment, OffIsNoFolder) {
  for (const char* const off : {"SIDEBAND_DIR=off", "SIDEBAND_DIR=False", "SIDEBAND_DIR=none"}) {
    const Config config = read({off});
    EXPECT_FALSE(config.enabled()) << off;
    EXPECT_EQ(config.error, "");
  }
  EXPECT_EQ(read({"SIDEBAND_DIR=./off"}).dir, "./off");
}

TEST(Environment, ReadsValuesAsPeopleTypeThem) {
  const Config config =
      read({"SIDEBAND_DIR= \"/var/my profiles\" \r", "SIDEBAND_HZ='499 Hz'", "SIDEBAND_BPF=False",
            "SIDEBAND_IO=PLAIN", "SIDEBAND_LOG=Warning", "SIDEBAND_LABELS= zone = eu , v=\"a=b\",",
            "SIDEBAND_DEBUG_DIRS=/a::/b", "SIDEBAND_STACK_SIZE=64k"});
  EXPECT_EQ(config.error, "");
  EXPECT_THAT(config.warnings, IsEmpty());
  EXPECT_EQ(config.dir, "/var/my profiles");
  EXPECT_EQ(config.hz, 499U);
  EXPECT_EQ(config.bpf, BpfMode::off);
  EXPECT_EQ(config.io, IoMode::plain);
  EXPECT_EQ(config.stack_size, 65536U);
  EXPECT_THAT(config.labels, ElementsAre(Pair("zone", "eu"), Pair("v", "a=b")));
  EXPECT_THAT(config.debug_dirs, ElementsAre("/a", "/b"));
}

TEST(Environment, Sizes) {
  for (const char* const text : {"64M", "64 MiB", "64mi", "67108864", "0.0625G"}) {
    EXPECT_EQ(parse_size(text), 64U << 20U) << text;
  }
  EXPECT_EQ(parse_size("64 MB"), 64'000'000U);
  for (const char* const text :
       {"M", "-1", "1,5G", "1.2.3", "64 M 1", "1e9", "99999999999T", "."}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
}

TEST(Environment, Durations) {
  for (const char* const text : {"90", "90s", "1m30s", "1.5 min", "1m 30s", "90000MS"}) {
    EXPECT_EQ(parse_duration(text), std::chrono::seconds{90}) << text;
  }
  EXPECT_EQ(parse_duration("5 days"), std::chrono::hours{120});
  EXPECT_EQ(parse_duration("0.29s"), std::chrono::milliseconds{290});
  for (const char* const text : {"s", "1m30", "5 months", "1:30"})
    EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(Environment, WrongValueNamesVariableValueAndWhatIsAllowed) {
  EXPECT_EQ(read({"SIDEBAND_BPF=all"}).error,
            "SIDEBAND_BPF=\"all\" is not valid: expected auto, host, self or off");
  for (const char* const entry :
       {"SIDEBAND_HZ=0", "SIDEBAND_HZ=10001", "SIDEBAND_HZ=1.000", "SIDEBAND_HZ=4294967395",
        "SIDEBAND_INTERVAL=2h", "SIDEBAND_MAX_DISK=100", "SIDEBAND_LABELS=zone",
        "SIDEBAND_LABELS=a=1,a=2", "SIDEBAND_LABELS=scope=x", "SIDEBAND_STACK_SIZE=1M",
        "SIDEBAND_OFF_CPU=maybe"}) {
    std::string_view value = entry;
    const std::string_view name = take_until(value, '=');
    EXPECT_THAT(read({entry}).error, StartsWith(concat(name, "=\"", value, "\" is not valid")));
  }
}

TEST(Environment, UnknownNameGetsTheNearestKnownOne) {
  EXPECT_THAT(
      read({"SIDEBAND_INTERVALL=1s", "SIDEBAND_DIRECTORY=/x", "SIDEBAND_maxdisk=1G"}).warnings,
      ElementsAre(EndsWith("SIDEBAND_INTERVAL?"), EndsWith("SIDEBAND_DIR?"),
                  EndsWith("SIDEBAND_MAX_DISK?")));
}

TEST(Environment, SwitchesOnLinesWaitsAndProbes) {
  const Config config =
      read({"SIDEBAND_OFF_CPU=true", "SIDEBAND_SYMBOLS=Lines", "SIDEBAND_PROBES='a=f x\nb=g'\r"});
  EXPECT_EQ(std::tuple(config.off_cpu, config.symbols, config.probes),
            std::tuple(true, SymbolMode::lines, "a=f x\nb=g"));
  EXPECT_THAT(read({"SIDEBAND_SYMBOLS=all"}).error, HasSubstr("names or lines"));
}

TEST(Environment, HeadersAsPeopleTypeThem) {
  const Config config =
      read({"SIDEBAND_URL=http://host",
            "SIDEBAND_HEADERS=Authorization: Basic YQ== , X-Scope-OrgID=\"a:b\"\r"});
  EXPECT_TRUE(config.enabled());
  EXPECT_THAT(config.headers,
              ElementsAre(Pair("Authorization", "Basic YQ=="), Pair("X-Scope-OrgID", "a:b")));

  const Scratch scratch;
  write_whole(scratch / "file", "\xEF\xBB\xBF# comment\r\nA = one, two\r\n\r\nB: 'three'");
  EXPECT_THAT(*read_headers_file(scratch / "file"),
              ElementsAre(Pair("A", "one, two"), Pair("B", "three")));
  write_whole(scratch / "file", "A=it's#1 # Ann's\nB='a # b'\t# \"c\"\n  # d\n'C': 'c #c' # e");
  EXPECT_THAT(*read_headers_file(scratch / "file"),
              ElementsAre(Pair("A", "it's#1"), Pair("B", "a # b"), Pair("C", "c #c")));
  write_whole(scratch / "file", "A=1\ns3cret==\n");
  EXPECT_THAT(read_headers_file(scratch / "file").error().message,
              AllOf(HasSubstr("line 2"), Not(HasSubstr("s3cret"))));
}

TEST(Environment, WrongUploadSettingsAreRefusedWithoutTheirSecrets) {
  for (const char* const entry :
       {"SIDEBAND_HEADERS=A=s3cret\r\nB: c", "SIDEBAND_HEADERS=A=s3cret,\nB=c",
        "SIDEBAND_HEADERS=Bearer s3cret", "SIDEBAND_HEADERS=Content-Length=s3cret",
        "SIDEBAND_URL=user:s3cret@host", "SIDEBAND_URL=http://user:s3cret/x@host",
        "SIDEBAND_URL=http://host:x?token=s3cret", "SIDEBAND_URL=http://host?token=s3cret@s3cret",
        "SIDEBAND_TLS_KEY=-----BEGIN s3cret"}) {
    EXPECT_THAT(read({entry}).error, AllOf(HasSubstr("is not valid"), Not(HasSubstr("s3cret"))))
        << entry;
  }
  EXPECT_FALSE(validate({.url = "http://host", .headers = {{"A", "b\nC: d"}}}));
}

TEST(Environment, OtelVariablesFillInButNeverSwitchOn) {
  std::vector<const char*> entries{
      "OTEL_EXPORTER_OTLP_ENDPOINT=http://otel:4318", "OTEL_SERVICE_NAME=theirs",
      "OTEL_EXPORTER_OTLP_TIMEOUT=2500",
      "OTEL_RESOURCE_ATTRIBUTES=service.name=weaker,zone=their%20zone,team=a%2Cb"};
  const auto with = [&](const char* entry) { return entries.push_back(entry), read(entries); };
  EXPECT_EQ(with("SIDEBAND_LABELS=zone=ours").service, "") << "they are for OTLP only";
  EXPECT_FALSE(with("SIDEBAND_PROTOCOL=OTLP").enabled());
  const Config config = with("SIDEBAND_DIR=/x");
  EXPECT_EQ(config.url, "http://otel:4318");
  EXPECT_EQ(config.service, "theirs");
  EXPECT_EQ(config.upload_timeout.count(), 2500);
  EXPECT_THAT(config.labels, ElementsAre(Pair("zone", "ours"), Pair("team", "a,b")));
  EXPECT_TRUE(with("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT=http://otel/exact").url_is_endpoint);
  EXPECT_THAT(with("OTEL_EXPORTER_OTLP_PROTOCOL=grpc").error, HasSubstr("http/protobuf"));
  EXPECT_EQ(with("SIDEBAND_URL=http://ours").url, "http://ours");
  EXPECT_THAT(with("OTEL_EXPORTER_OTLP_HEADERS=a=b%0Ac").error, HasSubstr("line breaks"));
  EXPECT_EQ(with("OTEL_SDK_DISABLED=TRUE").url, "");
}

TEST(Environment, IsNotTrustedAfterGainingPrivilege) {
  const Config config = read({"SIDEBAND_DIR=/etc"}, false);
  EXPECT_FALSE(config.enabled());
  EXPECT_THAT(config.error, HasSubstr("setuid"));
  EXPECT_EQ(read({"PATH=/bin"}, false).error, "");
}

}  // namespace
}  // namespace sideband::test
