#pragma once

#include <zlib.h>

#include <new>
#include <string>

#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail {

/// For up to 2 GiB. The same input always gives the same output.
inline std::string gzip(std::string bytes) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  if (::deflateInit2_(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow, 8,
                      Z_DEFAULT_STRATEGY, ZLIB_VERSION, sizeof stream) != Z_OK) {
    throw std::bad_alloc{};
  }
  std::string packed(::deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  ::deflate(&stream, Z_FINISH);
  ::deflateEnd(&stream);
  return packed.substr(0, stream.total_out);
}

}  // namespace sideband::detail
