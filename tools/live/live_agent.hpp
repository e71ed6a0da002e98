#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "model/program_list.hpp"
#include "sideband/agent.hpp"
#include "sideband/detail/config/settings.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// An agent in this process, which samples the host.
class LiveAgent {
 public:
  /// A `temporary` folder is removed by the destructor.
  LiveAgent(std::string folder, bool temporary)
      : folder_{std::move(folder)}, temporary_{temporary} {}
  LiveAgent(const LiveAgent&) = delete;
  LiveAgent& operator=(const LiveAgent&) = delete;
  ~LiveAgent();

  /// Fails unless the host's BPF programs can be sampled.
  static Result<std::unique_ptr<LiveAgent>> start(const Config& config);

  /// For a live view. It writes a batch into a temporary folder for each `flush`. It takes no part
  /// in the election of the host's sampler, so a service that has that role keeps it.
  static Result<std::unique_ptr<LiveAgent>> start_temporary(bool counters);

  Result<void> flush() { return agent_->flush(); }
  [[nodiscard]] const std::string& folder() const noexcept { return folder_; }

 private:
  static Result<std::unique_ptr<LiveAgent>> launch(const Config& config, bool temporary);

  std::string folder_;
  bool temporary_;
  std::optional<Agent> agent_;
};

/// The programs that are loaded now, with their holders.
Result<ProgramList> list_loaded_programs();

/// Adds the loaders that this host's shared cache knows.
void add_cached_loaders(ProgramList& programs);

}  // namespace sideband::tool
