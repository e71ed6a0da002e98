#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collector/disk_budget.hpp"
#include "collector/upload_body.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {

/// The result of storing an upload. The batch is on disk by then.
struct StoreResult {
  bool is_new = false;
  std::vector<std::string> missing_parts;
};

/// The files of one agent instance, in its host's folder. For one thread at a time.
///
/// A file's name ends with a sequence number, and the file holds all batches from that number up to
/// the next file's. So one file is enough to detect a repeated batch, and a restart needs no index.
class AgentFiles {
 public:
  AgentFiles(std::string folder, DiskBudget& budget)
      : folder_{std::move(folder)}, budget_{&budget} {}

  /// Whether this is the name of such a file.
  static bool owns(std::string_view name);

  Result<StoreResult> store(const UploadBody& upload);

 private:
  /// What one file holds.
  struct Contents {
    std::string path;
    std::uint64_t size = 0;
    RangeSet batches = {};
    std::set<std::string> parts = {};
  };

  Result<void> list(const std::string& tag);
  Result<void> load(const std::string& path);
  Result<Descriptor> open_for(const UploadBody& upload);
  Result<Descriptor> create_for(const UploadBody& upload, const std::string& tag);
  Result<void> append(const Descriptor& file, Bytes bytes);

  std::string folder_;
  DiskBudget* budget_;
  std::optional<std::map<std::uint64_t, std::string>> paths_;  ///< By first sequence number.
  std::optional<Contents> current_;
};

}  // namespace sideband::tool
