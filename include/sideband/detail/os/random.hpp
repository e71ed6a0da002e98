#pragma once

#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <string>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Sixteen bytes that differ from call to call, and from process to process.
inline std::string random_bytes() {
  std::array<char, 16> random{};
  // Early in a boot there may be no randomness yet; the time and the pid still differ.
  [[maybe_unused]] const ssize_t got = ::getrandom(random.data(), random.size(), GRND_NONBLOCK);
  return content_key(concat(bytes_of(wall_now()), bytes_of(::getpid()), bytes_of(random)));
}

inline Nanos random_between(Nanos shortest, Nanos longest) {
  const auto choices = static_cast<std::uint64_t>((longest - shortest).count()) + 1;
  return shortest + Nanos{static_cast<std::int64_t>(load<std::uint64_t>(random_bytes()) % choices)};
}

}  // namespace sideband::detail
