#pragma once

#include <cstdint>

#include "sideband/detail/os/bytes.hpp"
#include "util/console.hpp"

namespace sideband::tool {

enum class ForeignKind : std::uint8_t {
  unknown,
  perf,
  gzip,
  pprof,
  gperftools_cpu,
  gperftools_heap
};

/// What kind of profile a file is, by its first 32 bytes.
inline ForeignKind foreign_kind(Bytes head) noexcept {
  using namespace std::string_view_literals;
  if (head.starts_with("PERFILE2") || head.starts_with("2ELIFREP")) return ForeignKind::perf;
  if (head.starts_with("\x1F\x8B")) return ForeignKind::gzip;
  if (head.starts_with("\0\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"sv)) return ForeignKind::gperftools_cpu;
  if (head.starts_with("heap profile:")) return ForeignKind::gperftools_heap;
  // Most writers begin with a sample type, and Go with the time or the period's type.
  const bool is_pprof =
      head.size() > 2 && (((head[0] == '\x0A' || head[0] == '\x5A') && head[2] == '\x08') ||
                          (head[0] == '\x48' && (head[1] & '\x80') != 0));
  return is_pprof ? ForeignKind::pprof : ForeignKind::unknown;
}

}  // namespace sideband::tool
