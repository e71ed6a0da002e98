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
  /// Relative times in `selection` go by the recordings as they are now.
  Follower(std::string path, const Selection& selection);

  /// Reads what was appended since the last call. The result also has the loaded programs that only
  /// earlier batches list.
  Merged update();

  [[nodiscard]] const BatchFilter& intake() const noexcept { return intake_; }

 private:
  void read_file(const std::string& path, std::uint64_t& position);
  void drop_old();

  std::string path_;
  BatchFilter intake_;
  std::map<std::string, std::uint64_t> positions_;
  std::vector<Profile> window_;
  ProgramList earlier_;
};

}  // namespace sideband::tool
