#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

// The formats that gperftools writes, which are older than pprof's own.

namespace sideband::tool {

/// A profile as pprof has it: ids may be sparse, locations may lack lines, and nothing is checked.
struct ForeignProfile {
  Profile profile;
  std::map<MappingId, std::uint64_t> inodes = {};  ///< As far as the file tells.
};

Result<ForeignProfile> parse_gperftools_cpu(Bytes bytes);
Result<ForeignProfile> parse_gperftools_heap(std::string_view text);

}  // namespace sideband::tool
