#pragma once

#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/sources/bpf/election.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"

namespace sideband::detail {

/// Whether this agent should sample the host. For the capture thread.
class HostRole {
 public:
  /// Without a cache there is no election, and every agent samples the host.
  HostRole(const Config& config, const std::optional<SharedCache>& cache, DescriptorTable table,
           bool reads_programs, std::optional<TaskId> parent)
      : rank_{config.bpf == BpfMode::host ? kInsists : static_cast<unsigned>(reads_programs)},
        name_{concat(config.service, " (pid ", std::to_string(raw(own_process())), ")")},
        parent_{parent} {
    if (cache) election_.emplace(cache->folder(), "host", table);
  }

  /// An agent that insists still takes the role, so that the others need not.
  bool wanted() {
    if (leaves_it_to_parent()) return false;
    if (!election_) return true;
    if (rank_ > 0) election_->declare(rank_);
    for (unsigned higher = rank_ + 1; higher <= kInsists; ++higher) {
      if (!election_->is_declared(higher)) continue;
      election_->resign();
      return false;
    }
    return election_->stand(name_) != Election::Outcome::lost || rank_ == kInsists;
  }

  /// Why this agent samples the host without having been elected; empty if it does not, or insists.
  [[nodiscard]] std::string obstacle() const {
    return election_ && rank_ != kInsists ? election_->obstacle() : "";
  }

  /// For `Health::host_sampler`.
  [[nodiscard]] std::string holder(bool we_sample) const {
    if (we_sample) return name_;
    if (!election_) return leaves_it_to_parent() ? "its parent" : name_;
    const std::string other = election_->holder();
    return other.empty() ? "another agent" : other;
  }

 private:
  /// Agents give way to those that sample the host anyway (2), and to those that can read all of
  /// its programs (1) if they themselves cannot (0).
  static constexpr unsigned kInsists = 2;

  /// A server's workers do; a daemon takes over when its parent has gone.
  [[nodiscard]] bool leaves_it_to_parent() const noexcept {
    return parent_ == static_cast<TaskId>(::getppid());
  }

  unsigned rank_;
  std::string name_;
  std::optional<TaskId> parent_;
  std::optional<Election> election_;
};

}  // namespace sideband::detail
