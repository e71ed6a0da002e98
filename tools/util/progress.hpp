#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// A progress line on standard error. A terminal shows it in place. A log gets a new line every
/// five seconds.
class Progress {
 public:
  enum class Mode : std::uint8_t { terminal_or_log, terminal_only };

  explicit Progress(Mode mode = Mode::terminal_or_log) noexcept : mode_{mode} {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(const std::string& line) {
    if (!terminal_ && mode_ == Mode::terminal_only) return;
    if (now() <
        shown_at_ + (terminal_ ? Nanos{std::chrono::milliseconds{100}} : std::chrono::seconds{5}))
      return;
    shown_at_ = now();
    if (!terminal_) return print_message(line);
    static_cast<void>(std::fputs(concat("\r", printable(line), "\x1B[K").c_str(), stderr));
    visible_ = true;
  }

  /// Call it before any other message.
  void clear() noexcept {
    if (visible_) static_cast<void>(std::fputs("\r\x1B[K", stderr));
    visible_ = false;
  }

 private:
  Mode mode_;
  bool terminal_ = ::isatty(STDERR_FILENO) == 1;
  bool visible_ = false;
  Instant shown_at_ = now();
};

}  // namespace sideband::tool
