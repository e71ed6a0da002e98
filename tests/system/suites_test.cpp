// Other projects' own tests, from Debian's packages, must end the same with the agent as without.

#include <list>

#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Suites : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(root); }

  /// As an ordinary user, with default settings, bounded, and with no network but loopback.
  [[nodiscard]] Launch confined(const std::vector<std::string>& command, bool with_agent) const {
    std::vector<std::string> words{"unshare", "--net", "sh", "-c", R"(
      PATH=$PATH:/usr/sbin ip link set lo up
      exec timeout -sKILL 200 prlimit --as=4000000000 --nproc=2000 --core=0 \
        setpriv --reuid=65534 --regid=65534 --clear-groups \
        env -i --default-signal PATH=/usr/bin:/bin "HOME=$PWD" "$@")", "sh"};
    if (with_agent)
      words.insert(words.end(),
                   {"LD_PRELOAD=" + preload_, "SIDEBAND_DIR=" + out_, "SIDEBAND_LOG=off"});
    words.insert(words.end(), command.begin(), command.end());
    return {.command = words, .folder = scratch_.path()};
  }

  Scratch scratch_;
  std::string preload_ = scratch_.copy_in(preload_path());
  std::string out_ = scratch_ / "out";
};

TEST_F(Suites, CPython) {
  // They mostly sleep, so all run at once.
  std::list<Process> running;
  for (const bool with_agent : {false, true}) {
    for (const char* const name : {"test_os", "test_signal", "test_subprocess", "test_threading",
                                   "test_multiprocessing_fork"})
      running.emplace_back(confined({"/usr/bin/python3", "-m", "test", "-v", name}, with_agent));
  }
  std::vector<std::string> summaries;
  for (Process& suite : running) {
    const Outcome outcome = suite.finish();
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    std::string& summary = summaries.emplace_back();
    for (const std::string_view line : split(outcome.out, '\n')) {
      if (line.starts_with("Ran ") || line.starts_with("OK"))
        summary += line.substr(0, line.find(" in "));
    }
  }
  EXPECT_THAT(summaries, Each(StartsWith("Ran ")));
  EXPECT_THAT(std::span{summaries}.last(5), ElementsAreArray(summaries.data(), 5));
  EXPECT_GT(Recording{out_}.count("_PyEval_EvalFrameDefault"), 100);
}

TEST_F(Suites, StressNg) {
  for (const std::string_view name : split("fork vfork exec clone pthread daemon wait zombie kill "
                                           "sigfpe sigsegv sigq sigrt sigsuspend "
                                           "sigpending signest sigfd timer itimer nanosleep sleep "
                                           "malloc mmap mremap mlock brk stack "
                                           "switch yield nice affinity schedpolicy",
                                           ' ')) {
    const std::vector<std::string> command{
        "stress-ng", concat("--", name), "1", concat("--", name, "-ops"), "300", "-t1", "--verify"};
    const Outcome alone = run(confined(command, false));
    const Outcome outcome = run(confined(command, true));
    EXPECT_EQ(alone.status, 0) << name << alone.err;
    EXPECT_EQ(outcome.status, 0) << name << outcome.err;
  }
  EXPECT_THAT(files_in(out_), Not(IsEmpty()));
}

}  // namespace
}  // namespace sideband::test
