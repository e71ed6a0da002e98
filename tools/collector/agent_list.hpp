#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "collector/upload_body.hpp"
#include "sideband/detail/http/metrics_text.hpp"

namespace sideband::tool {

/// The agents that have uploaded since the collector's start. For any thread.
class AgentList {
 public:
  void note(const UploadBody& upload);

  /// An array, the one heard from last first.
  [[nodiscard]] std::string json() const;
  /// By service and host, so that restarts make no new series.
  void add_metrics(MetricsText& text) const;

 private:
  struct Agent {
    std::string service;
    std::string host;
    std::uint32_t pid = 0;
    std::uint64_t batches = 0;
    WallTime heard_at;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Agent> agents_;  ///< By instance.
};

}  // namespace sideband::tool
