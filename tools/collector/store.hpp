#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "collector/agent_files.hpp"

namespace sideband::tool {

/// The collector's folder, with recordings in `SERVICE/HOST/`. For any thread.
class Store {
 public:
  /// Creates the folder, locks it against other collectors, and brings it under the cap.
  static Result<std::unique_ptr<Store>> open(const std::string& dir, std::uint64_t cap);

  Store(std::string dir, std::uint64_t cap, Descriptor lock)
      : dir_{std::move(dir)}, budget_{cap}, lock_{std::move(lock)} {}

  [[nodiscard]] const DiskBudget& budget() const noexcept { return budget_; }

  Result<StoreResult> store(const UploadBody& upload);

 private:
  struct Agent {
    std::mutex mutex;
    std::optional<AgentFiles> files;
    Instant used;
  };

  Result<void> add_existing_files();
  std::shared_ptr<Agent> agent(const std::string& key);

  std::string dir_;
  DiskBudget budget_;
  Descriptor lock_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Agent>> agents_;
};

}  // namespace sideband::tool
