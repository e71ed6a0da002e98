#include "util/progress.hpp"

#include <fcntl.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// Takes long enough for a progress line, with `fd` as standard error.
void read_slowly_onto(int fd) {
  const int saved = ::dup(STDERR_FILENO);
  ::dup2(fd, STDERR_FILENO);
  {
    tool::Progress progress{tool::Progress::Mode::terminal_only};
    std::this_thread::sleep_for(std::chrono::milliseconds{110});
    progress.show("reading: 50%");
  }
  static_cast<void>(std::fputs("end", stderr));
  ::dup2(saved, STDERR_FILENO);
  ::close(saved);
}

std::string read_to_its_end(int fd) {
  std::string text;
  for (char next = 0; !text.ends_with("end") && ::read(fd, &next, 1) == 1;) text += next;
  return text;
}

TEST(ProgressLine, IsShownAndWipedOnATerminalAndStaysOutOfAPipe) {
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY);
  std::array<char, 64> name{};
  ASSERT_EQ(::unlockpt(terminal), 0);
  ASSERT_EQ(::ptsname_r(terminal, name.data(), name.size()), 0);
  const int screen = ::open(name.data(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  read_slowly_onto(screen);
  EXPECT_EQ(read_to_its_end(terminal), "\rreading: 50%\x1B[K\r\x1B[Kend");

  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
  read_slowly_onto(ends[1]);
  EXPECT_EQ(read_to_its_end(ends[0]), "end");
  for (const int fd : {terminal, screen, ends[0], ends[1]}) ::close(fd);
}

}  // namespace
}  // namespace sideband::test
