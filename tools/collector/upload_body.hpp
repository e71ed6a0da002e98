#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// The validated body of an upload: a batch, and perhaps parts of its BPF programs. Its `Bytes`
/// point into the body.
struct UploadBody {
  std::string service;
  std::string hostname;
  std::string instance;
  std::uint32_t pid = 0;
  std::uint64_t sequence = 0;
  WallTime time;

  Bytes frame;
  std::vector<std::string> wanted_parts;  ///< The keys that the batch refers to.
  std::map<std::string, Bytes> parts;     ///< Their frames, by key.

  /// The error's code is `E2BIG` past a limit, and `ENOTSUP` for a later version of the format.
  static Result<UploadBody> parse(Bytes body);
};

}  // namespace sideband::tool
