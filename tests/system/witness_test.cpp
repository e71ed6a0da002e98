// Our stacks and our reading of machine code, against other tools' on programs that we did not
// write.

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include "sideband/detail/unwind/unwinder.hpp"
#include "support/record_fixture.hpp"

namespace sideband::test {
namespace {

using Witness = RecordFixture;

#if defined(__x86_64__)
/// The addresses in the stack of a stopped process, each within its page.
std::vector<std::uint64_t> our_frames(pid_t process, Unwinder& unwinder, bool& is_whole) {
  ::ptrace(PTRACE_SEIZE, process, nullptr, nullptr);
  ::ptrace(PTRACE_INTERRUPT, process, nullptr, nullptr);
  ::waitpid(process, nullptr, __WALL);
  user_regs_struct all{};
  ::ptrace(PTRACE_GETREGS, process, nullptr, &all);
  ::ptrace(PTRACE_DETACH, process, nullptr, nullptr);
  Registers registers;
  unsigned number = 0;
  for (const std::uint64_t value :
       {all.rax, all.rdx, all.rcx, all.rbx, all.rsi, all.rdi, all.rbp, all.rsp, all.r8, all.r9,
        all.r10, all.r11, all.r12, all.r13, all.r14, all.r15, all.rip})
    registers.set(number++, value);

  const ProcessView view{static_cast<TaskId>(process)};
  AddressSpace space{std::make_shared<ModuleRegistry>(200, view), view, view.areas(), now()};
  const std::string stack = view.memory(all.rsp, kMaxStackBytes);
  std::vector<CodeAddress> frames;
  is_whole = !unwinder.unwind({registers, stack, false, now()}, space, frames);
  std::vector<std::uint64_t> offsets;
  offsets.reserve(frames.size());
  for (const CodeAddress& frame : frames)
    offsets.push_back((frame.address + (offsets.empty() ? 0 : 1)) % 4096);
  return offsets;
}

TEST_F(Witness, EuStackFindsTheSameFrames) {
  SIDEBAND_NEEDS(root);
  write_whole(
      scratch_ / "large.cpp",
      "#include <bits/stdc++.h>\nint main() { return std::regex_match(\"\", std::regex{}); }");
  const std::vector<std::vector<std::string>> commands{
      {"/usr/bin/python3", source_path("tests/workloads/languages/work.py"), "60"},
      {"clang++", "-O2", "-std=c++20", "-c", "large.cpp"},
      {"xz", "-9", "-T1", "-k", "-S", ".x", scratch_.copy_in(tool_path())}};
  for (const std::vector<std::string>& command : commands) {
    const Process process{in_scratch(command)};
    const ProcessView view{static_cast<TaskId>(process.pid())};
    for (int round = 1; round <= 15; ++round) {
      ASSERT_TRUE(
          eventually([&] { return view.cpu_time() > std::chrono::milliseconds{30 * round}; }));
      ::kill(process.pid(), SIGSTOP);
      ::waitpid(process.pid(), nullptr, WUNTRACED);
      Unwinder unwinder;
      bool is_whole = false;
      const std::vector<std::uint64_t> ours = our_frames(process.pid(), unwinder, is_whole);
      std::istringstream lines{shell(concat(
          "eu-stack -q -n 0 -1 -p ", std::to_string(process.pid()), " | awk '/^#/ { print $2 }'"))};
      std::vector<std::uint64_t> theirs;
      for (std::uint64_t address = 0; lines >> std::hex >> address;)
        theirs.push_back(address % 4096);
      EXPECT_TRUE(is_whole) << command[0];
      EXPECT_EQ(ours, theirs) << command[0];
      ::kill(process.pid(), SIGCONT);
    }
  }
}

TEST_F(Witness, ObjdumpFindsTheSameInstructionLengths) {
  std::istringstream lines{
      shell("objdump -d --insn-width=16 $(gcc -print-file-name=libc.so.6) | cut -sf2 | sort -u")};
  std::size_t all = 0;
  std::size_t known = 0;
  for (std::string line; std::getline(lines, line); ++all) {
    std::string code;
    for (const std::string_view byte : split(trim(line), ' '))
      code += static_cast<char>(parse_unsigned(byte, 16).value_or(0));
    // objdump joins `fwait` to what follows.
    const auto instruction = code.starts_with('\x9B')
                                 ? std::nullopt
                                 : x86_64::Decoder::decode(code + std::string(15, '\0'));
    if (!instruction) continue;
    ++known;
    ASSERT_EQ(instruction->length, code.size()) << line;
  }
  EXPECT_GT(known, std::max<std::size_t>(all - all / 1000, 50'000));
}
#endif

}  // namespace
}  // namespace sideband::test
