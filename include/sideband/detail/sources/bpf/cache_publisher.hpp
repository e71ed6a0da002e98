#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "sideband/detail/bpf/side_band.hpp"
#include "sideband/detail/sources/bpf/election.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"

namespace sideband::detail {

/// Mirrors the program cache into the shared one, while this agent is the one elected to. For the
/// output thread.
class CachePublisher {
 public:
  CachePublisher(SharedCache cache, SideBand& side_band, DescriptorTable table, FrameWriter frames)
      : cache_{std::move(cache)},
        side_band_{&side_band},
        election_{cache_.folder(), SharedCache::kPublisherRole, table},
        frames_{std::move(frames)} {}

  /// Returns the first failure to write, if there was one.
  Result<void> update() {
    if (!side_band_->has_listed()) return {};
    if (election_.stand(std::to_string(raw(own_process()))) != Election::Outcome::won) return {};
    if (!election_.announced()) {  // We cannot write there, so leave the role to others.
      election_.resign();
      return {};
    }
    if (std::exchange(term_, election_.term()) != election_.term()) begin_term();

    Result<void> outcome;
    std::map<ProgramId, bool> known;
    for (const ProgramLife& life : side_band_->cache().lives()) {
      const ProgramId id = life.program->info.id;
      if (!life.program->info.info_read || life.unloaded < life.loaded + kMinLifetime) continue;
      const auto before = published_.extract(id);
      if (before.empty() && outcome) outcome = publish(life);
      if (before.empty() && !outcome) continue;
      known[id] = life.unloaded == Instant::max();
      if (!known[id] && (before.empty() || before.mapped())) retire(id);
    }
    for (const auto& [id, loaded] : std::exchange(published_, std::move(known))) {
      if (loaded) retire(id);
    }
    while (!gone_.empty() &&
           (gone_.size() > kMaxGone || gone_.front().second + kKeepAfterUnload < now())) {
      cache_.remove_gone(gone_.front().first);
      gone_.pop_front();
    }
    return outcome;
  }

 private:
  /// Other agents name their samples at the end of a batch, so entries outlive their programs.
  static constexpr Nanos kKeepAfterUnload = std::chrono::minutes{2};
  /// A program with a shorter life probably costs less than publishing it would.
  static constexpr Nanos kMinLifetime = std::chrono::milliseconds{5};
  static constexpr std::size_t kMaxGone = 1024;

  /// Cleans up after the previous publisher. Its entries stay, since they may know the loaders.
  void begin_term() {
    published_.clear();
    gone_.clear();
    cache_.remove_leftovers();
    for (const ProgramId id : cache_.gone()) gone_.emplace_back(id, now());
    for (const ProgramId id : cache_.loaded()) {
      if (!side_band_->cache().knows(id)) retire(id);
    }
  }

  Result<void> publish(const ProgramLife& life) {
    const auto earlier = cache_.loader_of(life.program->info);
    return cache_.publish(*life.program,
                          is_complete(earlier) || !life.loader ? earlier : life.loader, frames_);
  }

  void retire(ProgramId id) {
    cache_.mark_gone(id);
    gone_.emplace_back(id, now());
  }

  SharedCache cache_;
  SideBand* side_band_;
  Election election_;
  FrameWriter frames_;
  unsigned term_ = 0;
  std::map<ProgramId, bool> published_;  ///< Whether each is still marked as loaded.
  std::deque<std::pair<ProgramId, Instant>> gone_;
};

}  // namespace sideband::detail
