#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// A place in a program. The program stays valid until `forget_before` passes its unloading.
struct ProgramAddress {
  const Program* program = nullptr;
  CodeOffset offset{};
};

struct ProgramLife {
  std::shared_ptr<const Program> program;
  Instant loaded;
  Instant unloaded = Instant::max();
  std::optional<ProcessRef> loader = {};  ///< Empty if the load was not seen.
};

/// Resolves a kernel address *at a time* to a program: the kernel reuses JIT memory within
/// milliseconds. One thread publishes, and another resolves and forgets.
class ProgramCache {
 public:
  static constexpr std::size_t kDefaultCapacity = std::size_t{32} << 20U;

  /// Past half of `capacity` bytes, programs lose the code that only annotation needs.
  explicit ProgramCache(std::size_t capacity = kDefaultCapacity) noexcept : capacity_{capacity} {}

  /// False if the cache is full. A program that is known already is left as it is.
  bool load(std::shared_ptr<Program> program, Instant time, std::optional<ProcessRef> loader = {}) {
    const std::lock_guard lock{mutex_};
    if (lives_.contains(program->info.id)) return true;
    if (memory_size_ + program->memory_size() > capacity_ / 2) {
      std::string{}.swap(program->machine_code);
      std::string{}.swap(program->instructions);
    }
    if (memory_size_ + program->memory_size() > capacity_) return false;
    memory_size_ += program->memory_size();
    const ProgramId id = program->info.id;
    const Life& life = lives_[id] = {std::move(program), time, Instant::max(), std::move(loader)};
    for (const BpfFunction& function : life.program->info.functions) {
      ranges_.emplace(function.address, Range{&life, &function});
      max_function_size_ = std::max(max_function_size_, function.size);
      lowest_ = std::min(lowest_.load(), function.address);
      highest_ = std::max(highest_.load(), function.address + function.size);
    }
    return true;
  }

  void set_loader(ProgramId id, ProcessRef loader) {
    const std::lock_guard lock{mutex_};
    if (lives_.contains(id)) lives_[id].loader = std::move(loader);
  }

  /// The loaded programs, and the unloaded ones that have not been forgotten.
  [[nodiscard]] std::vector<ProgramLife> lives() const {
    const std::lock_guard lock{mutex_};
    std::vector<ProgramLife> all;
    all.reserve(lives_.size());
    for (const auto& [id, life] : lives_) all.push_back(life);
    return all;
  }

  void unload(ProgramId id, Instant time) {
    const std::lock_guard lock{mutex_};
    const auto life = lives_.find(id);
    if (life == lives_.end() || life->second.unloaded != Instant::max()) return;
    life->second.unloaded = time;
    unloaded_.push_back(id);
  }

  /// Unloads the program that has had a function at `address` the longest.
  void unload_at(std::uint64_t address, Instant time) {
    std::unique_lock lock{mutex_};
    const Life* oldest = nullptr;
    for (auto at = ranges_.lower_bound(address); at != ranges_.end() && at->first == address;
         ++at) {
      const Life& life = *at->second.life;
      const bool alive = life.loaded <= time && life.unloaded == Instant::max();
      if (alive && (oldest == nullptr || life.loaded < oldest->loaded)) oldest = &life;
    }
    if (oldest == nullptr) return;
    const ProgramId id = oldest->program->info.id;
    lock.unlock();
    unload(id, time);
  }

  /// The programs that are not known to be unloaded, sorted.
  [[nodiscard]] std::vector<ProgramId> loaded() const {
    const std::lock_guard lock{mutex_};
    std::vector<ProgramId> ids;
    for (const auto& [id, life] : lives_) {
      if (life.unloaded == Instant::max()) ids.push_back(id);
    }
    std::sort(ids.begin(), ids.end());
    return ids;
  }

  [[nodiscard]] bool knows(ProgramId id) const {
    const std::lock_guard lock{mutex_};
    return lives_.contains(id);
  }

  [[nodiscard]] std::optional<ProgramAddress> resolve(std::uint64_t address, Instant time) const {
    if (address < lowest_ || address >= highest_) return std::nullopt;
    const std::lock_guard lock{mutex_};
    const Range* best = nullptr;
    for (auto at = ranges_.upper_bound(address); at != ranges_.begin();) {
      --at;
      if (address - at->first >= max_function_size_) break;
      const Range& range = at->second;
      const bool covers = address - at->first < range.function->size &&
                          range.life->loaded <= time && time - kRunGrace <= range.life->unloaded;
      if (covers && (best == nullptr || rank(*range.life, time) < rank(*best->life, time))) {
        best = &range;
      }
    }
    if (best == nullptr) return std::nullopt;
    const std::uint64_t offset =
        raw(best->function->code_offset) + address - best->function->address;
    return ProgramAddress{best->life->program.get(), static_cast<CodeOffset>(offset)};
  }

  /// Removes and returns the programs that were unloaded well before `time`. The caller will
  /// resolve no address at an earlier time.
  std::vector<ProgramLife> forget_before(Instant time) {
    std::vector<ProgramLife> forgotten;
    const std::lock_guard lock{mutex_};
    std::erase_if(unloaded_, [&](ProgramId id) {
      const Life& life = lives_[id];
      if (life.unloaded + kForgetDelay >= time) return false;
      for (const BpfFunction& function : life.program->info.functions) {
        auto range = ranges_.lower_bound(function.address);
        while (range->second.function != &function) ++range;
        ranges_.erase(range);
      }
      memory_size_ -= life.program->memory_size();
      forgotten.push_back(life);
      lives_.erase(id);
      return true;
    });
    return forgotten;
  }

 private:
  /// A run that has begun goes on briefly after the unload record. The allowance is short because
  /// the memory may be reused by code that sends no record, such as a seccomp filter.
  static constexpr Nanos kRunGrace = std::chrono::milliseconds{2};
  /// A sample can reach its ring some time after its timestamp, so programs are kept this much
  /// longer.
  static constexpr Nanos kForgetDelay = std::chrono::milliseconds{100};

  using Life = ProgramLife;

  struct Range {
    const Life* life;
    const BpfFunction* function;
  };

  /// Orders the programs that cover one address at `time`; the lowest is chosen. Loaded programs
  /// come before unloaded ones. Two can seem loaded at once, because the kernel's load time
  /// precedes verification; the memory then belongs to the one that is unloaded first. If neither
  /// has been unloaded, the older one's unload record was lost, so the newer one wins.
  static std::tuple<bool, Instant, Nanos> rank(const Life& life, Instant time) noexcept {
    return {life.unloaded < time, life.unloaded, time - life.loaded};
  }

  mutable std::mutex mutex_;
  std::unordered_map<ProgramId, Life> lives_;
  std::multimap<std::uint64_t, Range> ranges_;
  std::vector<ProgramId> unloaded_;
  std::uint32_t max_function_size_ = 0;
  // The bounds of all programs ever seen. An address outside them is rejected without the lock.
  std::atomic<std::uint64_t> lowest_{UINT64_MAX};
  std::atomic<std::uint64_t> highest_{0};
  std::size_t memory_size_ = 0;
  std::size_t capacity_;
};

}  // namespace sideband::detail
