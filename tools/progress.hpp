#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "console.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::tool {

/// A line on standard error that a terminal shows in place, and that a log gets every five seconds.
class Progress {
 public:
  enum class Audience : std::uint8_t { anyone, terminal };

  explicit Progress(Audience audience = Audience::anyone) noexcept : audience_{audience} {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(const std::string& line) {
    if (!terminal_ && audience_ == Audience::terminal) return;
    if (now() <
        shown_at_ + (terminal_ ? Nanos{std::chrono::milliseconds{100}} : std::chrono::seconds{5}))
      return;
    shown_at_ = now();
    if (!terminal_) return say(line);
    static_cast<void>(std::fputs(concat("\r", printable(line), "\x1B[K").c_str(), stderr));
    visible_ = true;
  }

  /// Call it before any other message.
  void clear() noexcept {
    if (visible_) static_cast<void>(std::fputs("\r\x1B[K", stderr));
    visible_ = false;
  }

 private:
  Audience audience_;
  bool terminal_ = ::isatty(STDERR_FILENO) == 1;
  bool visible_ = false;
  Instant shown_at_ = now();
};

}  // namespace sideband::tool
