#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// Code that the kernel generates around programs: a trampoline or a dispatcher.
struct Stub : std::enable_shared_from_this<Stub> {
  std::string name;
};

/// Stubs by address and time. The kernel reports every stub as one page long, which may overlap
/// other code. So callers look for a program first, and among stubs the nearest start wins.
class StubMap {
 public:
  void add(std::uint64_t address, std::string name, Instant time) {
    const std::lock_guard lock{mutex_};
    if (lives_.size() >= kMaxStubs) return;
    auto stub = std::make_shared<Stub>();
    stub->name = std::move(name);
    lowest_ = std::min(lowest_.load(), address);
    lives_.emplace(address, Life{std::move(stub), time});
  }

  void remove(std::uint64_t address, Instant time) {
    const std::lock_guard lock{mutex_};
    for (auto at = lives_.lower_bound(address); at != lives_.end() && at->first == address; ++at) {
      at->second.removed = std::min(at->second.removed, time);
    }
  }

  /// Marks every stub as removed at `time`. For use after lost records, when any may have gone.
  void remove_all(Instant time) {
    const std::lock_guard lock{mutex_};
    for (auto& [address, life] : lives_) life.removed = std::min(life.removed, time);
  }

  /// Valid until `forget_before` passes its removal.
  [[nodiscard]] const Stub* resolve(std::uint64_t address, Instant time) const {
    if (address < lowest_) return nullptr;
    const std::lock_guard lock{mutex_};
    for (auto at = lives_.upper_bound(address); at != lives_.begin();) {
      --at;
      if (address - at->first >= kSize) break;
      if (at->second.added <= time && time <= at->second.removed) return at->second.stub.get();
    }
    return nullptr;
  }

  void forget_before(Instant time) {
    const std::lock_guard lock{mutex_};
    std::erase_if(lives_, [&](const auto& entry) { return entry.second.removed < time; });
  }

 private:
  static constexpr std::uint64_t kSize = 4096;
  static constexpr std::size_t kMaxStubs = 16384;

  struct Life {
    std::shared_ptr<const Stub> stub;
    Instant added;
    Instant removed = Instant::max();
  };

  /// An address below this is rejected without the lock.
  std::atomic<std::uint64_t> lowest_{UINT64_MAX};
  mutable std::mutex mutex_;
  std::multimap<std::uint64_t, Life> lives_;
};

}  // namespace sideband::detail
