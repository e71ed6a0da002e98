// One program, built and stripped in many ways, has the same stacks and names.

#include "support/record_fixture.hpp"

namespace sideband::test {
namespace {

class Builds : public RecordFixture {
 protected:
  Recording build_and_record(const std::string& script,
                             const std::vector<std::string>& options = {}) {
    shell(script);
    return record({"./chain"}, options);
  }

  Recording record_assembly(const std::string& body) {
    write_whole(scratch_ / "part.s",
                concat(".text\n.globl in_assembly\nin_assembly:\n", body, "\n"));
    return build_and_record("gcc -O2 -DIN_ASSEMBLY -z noexecstack $CHAIN part.s -o chain");
  }
};

TEST_F(Builds, WithoutUnwindTables) {
  for (const char* const flags : {"-g", "-fno-omit-frame-pointer", "-fno-ipa-stack-alignment"})
    expect_chain(build_and_record(
        concat("gcc -O2 -fno-asynchronous-unwind-tables $CHAIN -o chain ", flags)));
}

#if defined(__x86_64__)
TEST_F(Builds, SymbolWithoutASize) {
  expect_chain(record_assembly("dec %rdi; jnz in_assembly; ret"), ";main;outer_call;in_assembly;");
}

TEST_F(Builds, WrongTablesAreCorrectedOrCut) {
  const std::string loop =
      ".cfi_startproc; push $0; push $0; push $0; push $0; 1: dec %rdi; jnz 1b;";
  expect_chain(record_assembly(loop + "add $32, %rsp; ret; .cfi_endproc"),
               ";main;outer_call;in_assembly;");

  const Recording hidden =
      record_assembly(loop + "mov $32, %eax; add %rax, %rsp; ret; .cfi_endproc");
  EXPECT_GT(hidden.millis(";[truncated];in_assembly;"), 300) << hidden.describe();
  EXPECT_LT(hidden.whole(), 50);
}

TEST_F(Builds, CodeAfterACallThatNeverReturnsIsNotTheCallers) {
  expect_chain(record_assembly("push %rbx; 1: dec %rdi; jz 2f; jns 1b; call abort@PLT; sub $8, "
                               "%rsp; call abort@PLT; add $8, %rsp; ret; 2: pop %rbx; ret"),
               ";main;outer_call;in_assembly;");
}
#endif

TEST_F(Builds, MiniDebugInfoIsMergedWithTheExportedSymbols) {
  expect_chain(build_and_record(R"(gcc -O2 -rdynamic $CHAIN -o chain
      objcopy --only-keep-debug chain mini; objcopy -S --keep-symbol=inner_loop --keep-symbol=frame_dummy mini
      xz mini; strip chain; objcopy --add-section .gnu_debugdata=mini.xz chain)"));
}

TEST_F(Builds, CompressedOrSplitDebugInfoGivesLines) {
  for (const char* const how :
       {"; objcopy --compress-debug-sections=zlib chain",
        "; objcopy --compress-debug-sections=zlib-gnu chain",
        "; objcopy --compress-debug-sections=zstd chain", " -gsplit-dwarf"}) {
    expect_chain(build_and_record(concat("gcc -O2 -g $CHAIN -o chain", how)));
    EXPECT_THAT(run_tool({"report", "--lines", out_}).out, HasSubstr("chain.c:9 ")) << how;
  }
}

TEST_F(Builds, FoldedFunctionsAreListedTogether) {
  expect_chain(
      build_and_record(
          "clang -O1 -DWITH_TWIN -ffunction-sections -fuse-ld=lld -Wl,--icf=all $CHAIN -o chain"),
      ";outer_call;[folded] inner_loop | never_called;");
}

TEST_F(Builds, StrippedCodeIsGroupedByFunctionAndTheReportSaysWhatToDo) {
  for (const char* const flags : {"", "-static"}) {
    const std::string start = shell(concat(
        "gcc -O2 $CHAIN -o chain ", flags,
        R"(; nm chain | sed -n 's/^0*\(.*\) t inner_loop$/\1/p' | tr -d '\n'; strip chain)"));
    expect_chain(record({"./chain"}), concat(";chain+0x", start, ";"));
    EXPECT_THAT(run_tool({"report", out_}).out, HasSubstr("--debug-dir"));
  }
}

TEST_F(Builds, RebuildMakesNoFunctionNewOrGone) {
  for (const char* const suffix : {".llvm.1234", ".constprop.0"}) {
    build_and_record(concat("gcc -O2 $CHAIN -o chain; objcopy --redefine-sym inner_loop=inner_loop",
                            suffix, " chain"));
    fs::rename(out_, out_ + suffix);
  }
  const std::string table = run_tool({"diff", out_ + ".llvm.1234", out_ + ".constprop.0"}).out;
  EXPECT_THAT(table, AllOf(HasSubstr(" inner_loop "), Not(HasSubstr("inner_loop."))));
}

}  // namespace
}  // namespace sideband::test
