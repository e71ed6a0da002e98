#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "load/batch_preparer.hpp"
#include "load/merge.hpp"

namespace sideband::tool {

/// The last few seconds of recordings that are still being written.
class RecordingFollower {
 public:
  /// Relative times in `selection` go by the recordings as they are now.
  RecordingFollower(std::string path, const Selection& selection,
                    const ProfileKind& kind = kCpuKind);

  /// Reads what was appended since the last call. The result also has the loaded programs that only
  /// earlier batches list.
  MergedProfile update();

  [[nodiscard]] const BatchPreparer& preparer() const noexcept { return preparer_; }

 private:
  void read_file(const std::string& path, std::uint64_t& position);
  void drop_old();

  std::string path_;
  ProfileKind kind_;
  BatchPreparer preparer_;
  std::map<std::string, std::uint64_t> positions_;
  std::vector<Profile> window_;
  ProgramList earlier_;
};

}  // namespace sideband::tool
