#pragma once

#include "sideband/detail/os/version.hpp"

// Only its address is used. It has a name of ours, so as not to clash with the sanitizer's header.
extern "C" [[gnu::weak, gnu::visibility("default")]] void sideband_tsan_mark() __asm__(
    "__tsan_acquire");

namespace sideband::detail {

inline bool under_thread_sanitizer() noexcept { return &sideband_tsan_mark != nullptr; }

}  // namespace sideband::detail
