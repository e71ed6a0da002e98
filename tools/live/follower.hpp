#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "reading/merge.hpp"

namespace sideband::tool {

/// The last few seconds of recordings that are still being written.
class Follower {
 public:
  explicit Follower(std::string path) : path_{std::move(path)} {}

  /// Reads what was appended since the last call. The result also has the loaded programs that only
  /// earlier batches list.
  Merged update();

 private:
  void read_file(const std::string& path, std::uint64_t& position);
  void drop_old();

  std::string path_;
  std::map<std::string, std::uint64_t> positions_;
  std::vector<Profile> window_;
  ProgramList earlier_;
};

}  // namespace sideband::tool
