// Generated code gets the name that its compiler has listed for that address at that time.

#include <unistd.h>

#include "support/recording.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

class Jit : public AsEachUser {
 protected:
  /// `before` is a shell command, for which `$$` is the workload's id.
  Recording record(const std::string& format, const std::string& how,
                   const std::string& before = ":") {
    fs::remove_all(out_);
    Launch launch = service({"jit", format, how}, {{"SIDEBAND_HZ", "249"}});
    launch.command.insert(launch.command.begin(),
                          {"/bin/sh", "-c", before + R"(; exec "$@")", "sh"});
    Process process{launch};
    const std::string map = concat("/tmp/perf-", std::to_string(process.pid()), ".map");
    const Outcome outcome = process.finish();
    fs::remove(map);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Recording{out_};
  }

  void expect_millis(const Recording& recording, const std::string& part, double millis) const {
    EXPECT_THAT(recording.millis(part), near(millis, 50, stolen_.millis()))
        << part << recording.describe();
  }
};

TEST_P(Jit, NamesFollowAReusedAddress) {
  for (const auto& [format, how] : {std::pair{"dump", ""}, {"map", "untidy"}}) {
    const Recording recording = record(format, how);
    // Half a line hides when the line before it was written, so up to 50 ms may have no name.
    expect_millis(recording, ";main;void workload::run<450>(void*);", 450);
    EXPECT_GT(recording.share(";first;", "run<450>"), 80) << recording.describe();
    expect_millis(recording, ";main;void workload::run<150>(void*);second;", 150);
    EXPECT_EQ(recording.count("<450>(void*);second;") + recording.count("<150>(void*);first;"), 0)
        << recording.describe();
  }
}

TEST_P(Jit, NameThatIsListedAtTheEndReachesEarlierSamples) {
  expect_millis(record("map", "late"), ";first;", 450);
}

TEST_P(Jit, ChildHasItsParentsNames) {
  const Recording recording = record("map", "fork");
  expect_millis(recording, "<150>(void*);first;", 150);
  expect_millis(recording, "<100>(void*);[jit];", 100);
}

TEST_P(Jit, MapBehindALinkIsNotRead) {
  expect_millis(record("map", "late", R"(ln -s "$PWD/other" /tmp/perf-$$.map)"), ";[jit];", 450);
}

INSTANTIATE_TEST_SUITE_P(Users, Jit, Values(User::root, User::ordinary), &user_name);

using JitAsRoot = Jit;

TEST_P(JitAsRoot, AnotherUsersMapIsNotRead) {
  // The workload's own file is replaced while it runs.
  const std::string replace =
      "(sleep 0.1; cp /tmp/perf-$$.map copy; chown nobody copy; sed -i s/first/false/ copy; mv "
      "copy /tmp/perf-$$.map) & :";
  const Recording recording = record("map", "", replace);
  EXPECT_EQ(recording.count(";false;"), 0);
  expect_millis(recording, ";first;", 450);
}

INSTANTIATE_TEST_SUITE_P(Users, JitAsRoot, Values(User::root), &user_name);

}  // namespace
}  // namespace sideband::test
