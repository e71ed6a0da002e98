#pragma once

#include <array>
#include <cstdint>

namespace bench {

/// Calls `leaf` under `kDepth` frames of distinct functions. The low bits of `path` choose between
/// two functions at each of the first eight levels, which gives 256 distinct stacks.
template <int kDepth, bool kSide = false>
[[gnu::noinline]] void descend(std::uint64_t path, void (*leaf)()) {
  std::array<char, kSide ? 96 : 48> locals{};
  asm volatile("" : : "r"(locals.data()) : "memory");
  if constexpr (kDepth == 1) {
    leaf();
  } else {
    ((path & 1U) != 0 ? descend<kDepth - 1, true>
                      : descend<kDepth - 1, false>)((path & 0xFFU) >> 1U, leaf);
  }
  asm volatile("" ::: "memory");
}

}  // namespace bench
