#pragma once

#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/sources/bpf/election.hpp"
#include "sideband/detail/sources/bpf/host_queue.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"

namespace sideband::detail {

/// Whether this agent should sample the host. For the capture thread.
class HostRole {
 public:
  /// Without a cache there is no election, and every agent samples the host.
  HostRole(const Config& config, const std::optional<SharedCache>& cache, DescriptorTable table,
           bool reads_programs, const std::string& queue = HostQueue::kHostsFile)
      : rank_{config.bpf == BpfMode::host ? kForcedRank : static_cast<unsigned>(reads_programs)},
        name_{concat(config.service, " (pid ", std::to_string(raw(own_process())), ")")} {
    if (cache) election_.emplace(cache->folder(), "host", table);
    if (cache && table == DescriptorTable::own) queue_.emplace(queue, kForcedRank - rank_);
  }

  /// The winners of the elections in different folders then queue for the host. An agent with
  /// `SIDEBAND_BPF=host` needs neither, but takes part so that others give way.
  bool wanted() {
    const bool elected = stand();
    return (queue_ ? queue_->is_first(elected) : elected) || rank_ == kForcedRank;
  }

  /// Why this agent samples the host without having been elected; empty if there is no such cause.
  [[nodiscard]] std::string why_no_election() const {
    return election_ && rank_ != kForcedRank && !(queue_ && queue_->works()) ? election_->failure()
                                                                             : "";
  }

  /// For `Health::host_sampler`.
  [[nodiscard]] std::string holder(bool we_sample) const {
    if (we_sample) return name_;
    if (!election_) return name_;
    const std::string other = election_->holder();
    return other.empty() || other == name_ ? "another agent" : other;
  }

 private:
  /// An agent gives way to one of a higher rank. Rank 1 can read all programs, and rank 0 cannot.
  /// This rank has `SIDEBAND_BPF=host`, and samples the host whether it is elected or not.
  static constexpr unsigned kForcedRank = 2;

  bool stand() {
    if (!election_) return true;
    if (rank_ > 0) election_->declare(rank_);
    for (unsigned higher = rank_ + 1; higher <= kForcedRank; ++higher) {
      if (!election_->is_declared(higher)) continue;
      election_->resign();
      return false;
    }
    return election_->stand(name_) != Election::Outcome::lost || rank_ == kForcedRank;
  }

  unsigned rank_;
  std::string name_;
  std::optional<Election> election_;
  std::optional<HostQueue> queue_;
};

}  // namespace sideband::detail
