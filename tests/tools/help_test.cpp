// The manual page and the completions, in the programs that use them.

#include "sideband/detail/format/kinds.hpp"
#include "sideband/detail/os/text.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

class Help : public Test {
 protected:
  /// What bash offers for the last of `words`.
  std::string offers(const std::string& words) {
    return run({.command = {"bash", "-c",
                            concat("source <(\"$0\" completion bash); COMP_WORDS=(sideband ", words,
                                   "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1));"
                                   "$(complete -p sideband | cut -d' ' -f3); echo ${COMPREPLY[*]}"),
                            tool_path()},
                .folder = scratch_.path()})
        .out;
  }

  Scratch scratch_;
};

TEST_F(Help, BashCompletesCommandsFlagsChoicesAndFiles) {
  write_whole(scratch_ / "shop.sband", "");
  EXPECT_EQ(offers("di"), "diff\n");
  EXPECT_EQ(offers("report --fu"), "--full-names --function\n");
  EXPECT_EQ(offers("export --format ''"), "pprof folded html llvm-sample bolt\n");
  EXPECT_EQ(offers("export --type = off"), "off_cpu\n");
  std::string types;
  for (const ProfileKind& kind : kProfileKinds)
    types += concat(types.empty() ? "" : " ", kind.name);
  EXPECT_EQ(offers("report --type ''"), types + "\n");
  EXPECT_EQ(offers("report --by ''"), "thread program service pid scope\n");
  EXPECT_EQ(offers("report --json sh"), "shop.sband\n");
  EXPECT_EQ(offers("report --pid ''"), "\n");
}

TEST_F(Help, ZshCompletesOnATerminal) {
  const Outcome outcome = run({.command = {"zsh", "-f", "-c", R"sh(
      zmodload zsh/zpty
      "$0" completion zsh > _sideband
      zpty shell zsh -f
      zpty -w shell 'fpath=($PWD $fpath)'
      zpty -w shell 'autoload compinit; compinit -u -D; sideband() { echo "<$*>"; exit }'
      zpty -w shell $'sideband exp\t--form\tht\t--scope h\t'
      zpty -r shell line '*<e*>*'
      echo $line)sh",
                                           tool_path()},
                               .folder = scratch_.path()});
  EXPECT_THAT(outcome.out, HasSubstr("<export --format html --scope host>"));
}

TEST_F(Help, ManualRendersCleanlyAndHasEveryFlag) {
  write_whole(scratch_ / "sideband.1", run_tool({"manual"}).out);
  const Outcome manual =
      run({{"man", "--warnings=w", "-l", scratch_ / "sideband.1"}, {{"LC_ALL", "C"}}});
  EXPECT_EQ(manual.err, "");
  EXPECT_THAT(manual.out, HasSubstr("--full-names"));
  EXPECT_THAT(manual.out, Not(ContainsRegex("options under (Options|OPTIONS)")));
  for (const char* command : {"record", "report", "diff", "collect", "upload"}) {
    EXPECT_THAT(manual.out, HasSubstr(concat("sideband ", command, " [OPTIONS]")));
    const std::string help = run_tool({command, "--help"}).out;
    EXPECT_THAT(help, HasSubstr(" --")) << command;
    for (const std::string_view word : split(help, ' ')) {
      if (!word.starts_with("--") || word.find('\n') != std::string_view::npos) continue;
      EXPECT_THAT(manual.out, HasSubstr(std::string{word}));
    }
  }
}

}  // namespace
}  // namespace sideband::test
