#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "sideband/config.hpp"
#include "sideband/detail/agent/observer.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Starts an agent in this process that profiles another. The error names what is missing.
Result<RunningAgent::Handle> observe_process(Config config, TaskId process, bool skips_agents);

/// Profiles, from outside, those of a command's descendants that can have no agent of their own.
class Descendants {
 public:
  /// It adds a variable to the environment, by which it knows the orphans.
  explicit Descendants(Config config);

  /// Looks at the command and its descendants. Returns when to do that again.
  Nanos look(TaskId command);

  /// Those that are still running, and have an agent of their own.
  std::size_t count_survivors();

  /// Whether it has seen a program that can have no agent.
  [[nodiscard]] bool has_met_outsider() const noexcept { return has_met_outsider_; }

 private:
  struct Descendant {
    std::optional<FileIdentity> program = {};
    Instant since = {};
    bool is_settled = false;
    std::shared_ptr<RunningAgent> agent = {};  ///< It covers all that descends from here.
  };

  void find_new();
  void adopt_orphan(TaskId id);
  void look_at(TaskId id, Descendant& process);

  Config config_;
  std::map<TaskId, Descendant> processes_;
  std::set<TaskId> listed_;
  std::vector<std::weak_ptr<RunningAgent>> agents_;
  std::set<std::string> warnings_;
  bool has_met_outsider_ = false;
  Instant started_ = now();
};

}  // namespace sideband::tool
