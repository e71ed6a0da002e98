#pragma once

#include <memory>
#include <string>

#include "model/program_list.hpp"
#include "sideband/detail/config/settings.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// An agent in this process, which samples the host.
class LiveAgent {
 public:
  LiveAgent() = default;
  LiveAgent(const LiveAgent&) = delete;
  LiveAgent& operator=(const LiveAgent&) = delete;
  virtual ~LiveAgent() = default;

  /// Fails unless the host's BPF programs can be sampled.
  static Result<std::unique_ptr<LiveAgent>> start(const Config& config);

  /// For a live view. It writes a batch for each `flush` into a temporary folder, and stays out of
  /// the election, so that no service's recordings lose the host meanwhile.
  static Result<std::unique_ptr<LiveAgent>> start_temporary(bool counters);

  virtual Result<void> flush() = 0;
  [[nodiscard]] virtual const std::string& folder() const = 0;
};

/// The programs that are loaded now, with their holders.
Result<ProgramList> list_loaded_programs();

/// Adds the loaders that this host's shared cache knows.
void add_cached_loaders(ProgramList& programs);

}  // namespace sideband::tool
