#include <iostream>

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>

#include "support/samples.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

using Counts = Samples::Counts;

class Probes : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(bpf); }

  [[nodiscard]] virtual std::string program() const { return workload_path("probed_gcc"); }

  [[nodiscard]] Launch probed(const std::string& definitions, const std::string& name = "rounds",
                              std::map<std::string, std::string> environment = {}) const {
    environment.insert({{"SIDEBAND_PROBES", definitions}, {"SIDEBAND_FORK", "ignore"}});
    return profiled({program(), name}, out_, environment);
  }

  Samples hits(const Launch& launch) {
    const Outcome outcome = run(launch);
    EXPECT_EQ(outcome.status, 0);
    errors_ = outcome.err;
    std::cout << errors_;
    return Samples{out_, BatchKind::probe};
  }

  Samples hits(const std::string& definitions) { return hits(probed(definitions)); }

  static std::string handled(const std::string& rest) {
    return concat("object=", workload_path("handlers.bpf.o"), ";", rest);
  }

  /// By bpftool, while the probe `name` is attached.
  [[nodiscard]] std::size_t programs_loaded(const std::string& name,
                                            const std::string& point) const {
    Launch launch = probed(concat(name, "=", point), "nothing");
    launch.command.emplace_back("stay");
    Process service{launch};
    EXPECT_EQ(service.read_line(), "ready");
    const auto programs = nlohmann::json::parse(run({{"bpftool", "--json", "prog", "show"}}).out);
    return static_cast<std::size_t>(std::count_if(
        programs.begin(), programs.end(),
        [&](const nlohmann::json& at) { return at.value("name", "") == "probe_" + name; }));
  }

  Scratch scratch_;
  std::string out_ = scratch_ / "out";
  std::string errors_;
};

class EachCompiler : public Probes, public WithParamInterface<std::string> {
 protected:
  [[nodiscard]] std::string program() const override {
    return workload_path("probed_" + GetParam());
  }
};

TEST_P(EachCompiler, IntAfterADouble) {
  const Samples all = hits("weigh=store::weigh $params");
  EXPECT_EQ(all.by("count"), (Counts{{"0", 25}, {"1", 25}, {"2", 25}, {"3", 25}}));
  EXPECT_EQ(all.by("total"), (Counts{{"-7", 100}}));
  EXPECT_THAT(
      all.by("weight"),
      ElementsAre(Pair(HasSubstr("[unavailable: it is in a floating-point register"), 100)));
  EXPECT_EQ(
      all.with(";store::one_round(int);store::weigh(double, int, long);", {{"probe", "weigh"}})
          .count(),
      100)
      << all.describe();
  EXPECT_EQ(all.with(";_start;").count(), 50);
  EXPECT_EQ(all.with("[truncated]").count(), 0);
}

TEST_P(EachCompiler, NegativeShortBehindTwoPointersAndANullPointer) {
  const Samples all = hits(
      "bill=bill balance=order->account->balance order->account->id d=order->account->debt "
      "r=order->account->rate p=order->prices[1] u=order->account->balance:u16 orders_taken");
  EXPECT_THAT(all.by("balance"),
              ElementsAre(Pair("-1234", 100), Pair(StartsWith("[unavailable: null pointer"), 10)));
  EXPECT_EQ(all.with("", {{"order->account->id", "9"}, {"d", "-5"}, {"r", "0.25"}, {"u", "64302"}})
                .count(),
            100)
      << all.describe();
  EXPECT_EQ(all.with("", {{"p", "7"}, {"orders_taken", "42"}}).count(), 110) << all.describe();
}

TEST_P(EachCompiler, HexAndWhatIsNoNumber) {
  const Samples all =
      hits("bill=bill hex=order->prices[2]:x32 note=order->note bytes=order->account->padding");
  EXPECT_EQ(all.by("hex"), (Counts{{"0xb", 110}}));
  EXPECT_THAT(all.by("note"), ElementsAre(Pair(HasSubstr("add :string"), 110)));
  EXPECT_THAT(all.by("bytes"), ElementsAre(Pair(HasSubstr("name a member"), 110)));
}

TEST_P(EachCompiler, String) {
  const Samples all = hits("greet=greet name:string\nbill=bill note=order->note:string");
  EXPECT_THAT(all.with("", {{"probe", "greet"}}).by("name"),
              ElementsAre(Pair("</b>;\n", 50), Pair(StartsWith("[unavailable: null"), 100),
                          Pair("ada", 50)));
  EXPECT_EQ(all.with("", {{"probe", "bill"}}).by("note"),
            (Counts{{"\"\"", 10}, {"a note that is too long to be kept inline", 100}}));
}

#ifdef __x86_64__
TEST_P(EachCompiler, SiteThatIsAnAtomicInstructionIsLeftOutByName) {
  const Samples all = hits("tally=store::tally_*\nlocked=tally_locked");
  EXPECT_EQ(all.with("store::tally_plain()").count(), 100);
  EXPECT_EQ(all.count(), 100);
  EXPECT_THAT(errors_,
              AllOf(HasSubstr("probe tally leaves out store::tally_locked: the kernel"),
                    ContainsRegex("probe locked is not attached: [^\n]*atomic instruction")));
}
#endif

TEST_P(EachCompiler, InlinedSite) {
  const Samples all = hits("cut=store::discount percent\ninlines=no;whole=store::discount");
  EXPECT_EQ(all.with("store::sale(int);").by("percent"), (Counts{{"15", 100}}));
  EXPECT_EQ(all.with("store::clearance(int);", {{"inlined_site", "store::discount"}}).by("percent"),
            (Counts{{"70", 100}}));
  EXPECT_THAT(errors_, HasSubstr("probe whole is not attached"));
}

TEST_P(EachCompiler, FunctionInASharedLibrary) {
  const Samples all = hits("exec=libprobed_library.so;sum=library_sum left right");
  EXPECT_EQ(
      all.with(";store::one_round(int);library_sum;", {{"left", "-3"}, {"right", "200"}}).count(),
      100)
      << all.describe();
  EXPECT_EQ(all.count(), 100);
}

TEST_P(EachCompiler, StructInARegisterReferenceStackArgumentAndLine) {
  const std::string source = read_whole(source_path("tests/workloads/probed.cpp"));
  const std::size_t line = 1 + count_lines(source.substr(0, source.find("// the probed line")));
  const Samples all =
      hits(concat("split=split pair.low pair.high limit\nmany=many ninth\nline=probed.cpp:",
                  std::to_string(line), " twice"));
  // Clang gives the upper half a place only once it has been shifted down.
  const std::string high = GetParam() == "gcc" ? "2" : "[unavailable: optimized out]";
  EXPECT_EQ(all.with("", {{"pair.low", "-1"}, {"pair.high", high}, {"limit", "11"}}).count(), 100)
      << all.describe();
  EXPECT_EQ(all.with("", {{"probe", "many"}}).by("ninth"), (Counts{{"-9", 100}}));
  EXPECT_EQ(all.with("", {{"probe", "line"}}).by("twice"), (Counts{{"30", 100}}));
}

INSTANTIATE_TEST_SUITE_P(Probes, EachCompiler, Values("gcc", "clang"));

class UnoptimizedProbes : public Probes {
 protected:
  [[nodiscard]] std::string program() const override { return workload_path("probed_unoptimized"); }
};

TEST_F(UnoptimizedProbes, WaitUntilTheArgumentsAreStored) {
  const Samples all =
      hits("weigh=weigh weight total\nbill=bill d=order->account->debt\ncut=discount percent");
  EXPECT_EQ(all.with("", {{"weight", "2.5"}, {"total", "-7"}}).count(), 100) << all.describe();
  EXPECT_EQ(all.by("d")["-5"], 100);
  EXPECT_THAT(all.with("", {{"probe", "cut"}}).by("percent"),
              ElementsAre(Pair(StartsWith("[unavailable: it is not yet stored"), 200)));
}

TEST_F(Probes, GlobLoadsOneProgramForEachDistinctArgumentList) {
  EXPECT_EQ(programs_loaded("same", "store::charge_ca* flags amount"), 1U);
  EXPECT_EQ(programs_loaded("other", "store::charge_* flags amount"), 2U);
  const Samples all = hits("charge=store::charge_* flags amount");
  EXPECT_EQ(all.with("charge_card", {{"flags", "1"}, {"amount", "100"}}).count(), 100);
  EXPECT_EQ(all.with("charge_cash", {{"flags", "2"}, {"amount", "200"}}).count(), 100);
  EXPECT_EQ(all.with("charge_gift", {{"flags", "3"}, {"amount", "300"}}).count(), 100);
}

TEST_F(Probes, HandlerFiltersOnAnArgument) {
  const Samples all =
      hits(concat(handled(""), "\n", handled("handler=keep_ada;ada=greet name:string")));
  EXPECT_EQ(all.with("", {{"probe", "odd"}}).by("count"), (Counts{{"1", 25}, {"3", 25}}));
  EXPECT_EQ(all.with("", {{"probe", "orphans"}}).count(), 10);
  EXPECT_EQ(all.with("", {{"probe", "ada"}}).by("name"), (Counts{{"ada", 50}}));
}

TEST_F(Probes, HandlerShowsInTheProfileAndCanBeAnnotated) {
  EXPECT_EQ(hits(probed(handled("budget=100%;think=charge_card amount"), "flood",
                        {{"SIDEBAND_BPF", "self"}}))
                .count(),
            0);
  EXPECT_GT(Samples{out_}.with(";bpf:probe_think;bpf:probe_think/think;").count(), 100);
  const Outcome annotated = run_tool({"annotate", "--source", "probe_think", out_});
  EXPECT_THAT(annotated.out, AllOf(HasSubstr("// slow line"), HasSubstr("Fetches the arguments")))
      << annotated.err;
}

TEST_F(Probes, BurstKeepsItsCountAndValuesUpToTheCap) {
  const Samples all = hits(probed("burst=charge_card flags amount", "burst"));
  EXPECT_EQ(all.by("flags"), (Counts{{"0", 2500}, {"1", 2500}})) << all.describe();
  EXPECT_EQ(all.by("amount")["[overflow]"], 4000);
  EXPECT_EQ(count_of(all.health().stacks_cut, "hit_burst"), all.with("[truncated]").count());
  std::cout << all.with("[truncated]").count() << " stacks cut\n";
}

TEST_F(Probes, PausesPastItsBudgetAndTellsTheTimeCovered) {
  const Samples all = hits(probed("budget=0.1%;flood=charge_card amount", "flood"));
  EXPECT_THAT(errors_, HasSubstr("probe flood is past its budget"));
  // Ten seconds' worth is 10 ms, and a hit is charged more than 11 us.
  EXPECT_THAT(all.count(), AllOf(Gt(10), Lt(2000)));
  Nanos covered{};
  Nanos paused{};
  for (const Profile& batch : read_stored(out_).batches) {
    for (const ProbeRecord& probe : batch.extension->probes) {
      covered += probe.covered;
      paused += probe.paused;
    }
  }
  EXPECT_GT(covered, Nanos{});
  EXPECT_GT(paused, 2 * covered);
  EXPECT_GT(Samples{out_}.with(";main;").count(), 1000) << "sampling goes on";
}

TEST_F(Probes, OneBadProbeLeavesTheOthersAndEachCauseIsNamed) {
  write_whole(scratch_ / "probes",
              concat("\xEF\xBB\xBF# Comment\r\nsyntax=weigh "
                     "count->\r\nfunction=store::wiegh\r\nvariable=weigh cuont\r\nmember=bill "
                     "order->acount\r\n"
                     "good=greet\r\ngood=bill\r\nforce=yes;good=weigh "
                     "count\r\nexec=/bin/true;bare=main argc\r\nmodule=absent;gone=f\r\n",
                     handled("handler=unsafe;refused=weigh count\r\n"),
                     handled("handler=keep_odd;wide=many a b c\r\n"),
                     "object=", workload_path("unlicensed.bpf.o"),
                     ";handler=keep_ada;free=greet name:string"));
  EXPECT_EQ(hits("@" + scratch_ / "probes").with("store::weigh").count(), 100);
  for (const char* const message :
       {"line 2, column 21 of", "did you mean store::weigh",
        "has no variable cuont; did you mean count", "did you mean account",
        "an earlier probe has its name", "it has no debug info", "the module absent is not loaded",
        "invalid mem access", "keep_odd takes 2", "wants a licence"}) {
    EXPECT_THAT(errors_, HasSubstr(message));
  }
}

TEST_F(Probes, WithoutPrivilegeNameItAndSamplingGoesOn) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  Launch launch =
      profiled({scratch_.copy_in(workload_path("host")), "burn"}, out_,
               {{"SIDEBAND_PROBES", "a=before"}, {"LD_PRELOAD", scratch_.copy_in(preload_path())}});
  launch.unprivileged = true;
  hits(launch);
  EXPECT_THAT(errors_, AllOf(HasSubstr("no probe is attached"), HasSubstr("grant CAP_SYS_ADMIN")));
  EXPECT_GT(Samples{out_}.with("workload::before").millis(), 100);
}

TEST_F(Probes, OlderKernelTakesFewerSitesOneByOne) {
  const Samples all = hits(
      probed("charge=charge_* flags\nall=store::*", "rounds",
             {{"LD_PRELOAD", concat(workload_path("libold_kernel.so"), ":", preload_path())}}));
  EXPECT_EQ(all.by("flags"), (Counts{{"1", 100}, {"2", 100}, {"3", 100}}));
  EXPECT_THAT(errors_, HasSubstr("detached within the second that exit may take"));
}

TEST_F(Probes, ArgumentsReachOtherBackEndsOnlyIfAsked) {
  hits("charge=charge_card flags");
  for (const std::string protocol : {"pyroscope", "otlp"}) {
    for (const std::string asked : {"off", "on"}) {
      StandIn server{{"--protocol", protocol}};
      const Outcome outcome =
          run({{tool_path(), "upload", "--url", server.url(), "--protocol", protocol, out_},
               {{"SIDEBAND_UPLOAD_PROBE_ARGUMENTS", asked}}});
      ASSERT_EQ(outcome.status, 0) << outcome.err;
      const nlohmann::json last = server.profiles().back();
      EXPECT_EQ(last["samples"], 100);
      EXPECT_EQ(last["keys"].dump(), asked == "on" ? R"(["flags","probe","thread_name"])"
                                                   : R"(["probe","thread_name"])");
    }
  }
}

TEST_F(Probes, RecordTakesThemAndReportShowsRatesCallersAndValues) {
  const Outcome wrong =
      run_tool({"record", "-o", out_, "--probe", "a=weigh count:int", "--", program(), "rounds"});
  EXPECT_EQ(wrong.status, 2);
  EXPECT_THAT(wrong.err, HasSubstr("  a=weigh count:int\nsideband:                 ^\n"));
  ASSERT_EQ(
      run({{tool_path(), "record", "-o", out_, "--no-bpf", "--probe", "greet=greet name:string",
            "--probe", "bill=bill order->number", "--", program(), "rounds"},
           {{"SIDEBAND_FORK", "ignore"}}})
          .status,
      0);
  EXPECT_THAT(run_tool({"report", out_}).out,
              AllOf(ContainsRegex("100 +50.0% +called from +store::sale"),
                    ContainsRegex(R"(50 +25.0% +name +</b>;.x0a)"),
                    HasSubstr("order->number: least 0, median 49, 99th percentile 98, most 99")));
  const auto probe = nlohmann::json::parse(
      run_tool({"report", "--type", "probe", "--json", out_}).out)["probes"][1];
  EXPECT_EQ(probe["hits"], 200);
  EXPECT_NEAR(probe["hits_per_second"].get<double>() * probe["covered_ns"].get<double>() / 1e9, 200,
              0.01);
  EXPECT_EQ(probe["paused_ns"], 0);
}

TEST(ProbeCommand, ShowsSitesFetchesProgramsAndVariablesWithoutPrivilege) {
  const Scratch scratch;
  const std::string program = scratch.copy_in(workload_path("probed_gcc"));
  const Outcome outcome =
      run({.command = {scratch.copy_in(tool_path()), "probe", "-x", program,
                       "charge=charge_* flags", "bill=bill order->account->balance", "cut=discount",
                       "w=weigh weight", "bad=wiegh"},
           .unprivileged = true});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("did you mean store::weigh?"));
  EXPECT_THAT(outcome.out,
              AllOf(ContainsRegex("charge: 3 sites in .*, 2 programs"),
                    ContainsRegex(R"(balance: s16 at \*\(%[a-z0-9]+\+8\)\+8)"),
                    HasSubstr("store::discount, inlined in store::sale"),
                    HasSubstr("variables: flags (int), amount (long int)"),
                    HasSubstr("weight: unavailable: it is in a floating-point register")));
  const auto sites = nlohmann::json::parse(
      run_tool({"probe", "--json", concat("exec=", program, ";charge=charge_* flags")})
          .out)[0]["sites"];
  EXPECT_EQ(sites.at(0)["program"], sites.at(1)["program"]);
  EXPECT_EQ(sites.at(2)["function"], "store::charge_gift");
}

TEST(ProbeCommand, FindsKernelArgumentsInBtf) {
  SIDEBAND_NEEDS(bpf);
  const Outcome outcome =
      run_tool({"probe", "module=vmlinux;read=vfs_read count file->f_inode->i_ino",
                "module=vmlinux;bad=vfs_read file->f_indoe"});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("count: u64 = %"), HasSubstr("i_ino: u64 at *(%")));
  EXPECT_THAT(outcome.err, HasSubstr("did you mean f_inode"));
}

TEST_F(Probes, IgnoredChildStopsTrapping) {
  EXPECT_EQ(hits(probed("charge=charge_card", "fork")).count(), 0);
}

TEST_F(Probes, LineThatCallsAnInlinedFunctionHasTheCallersVariables) {
  const std::string source = read_whole(source_path("tests/workloads/probed.cpp"));
  const std::size_t line = 1 + count_lines(source.substr(0, source.find("// the calling line")));
  EXPECT_EQ(hits(concat("line=probed.cpp:", std::to_string(line), " percent")).by("percent"),
            (Counts{{"80", 100}}));
}

}  // namespace
}  // namespace sideband::test
