#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/bpf/program.hpp"
#include "sideband/os/clock.hpp"

namespace sideband::detail {

/// A place in a program. The program stays valid until `forget_before` passes its unloading.
struct ProgramAddress {
  const Program* program = nullptr;
  CodeOffset offset{};
};

/// Resolves a kernel address *at a time* to a program: the kernel reuses JIT memory within
/// milliseconds. One thread publishes, and another resolves and forgets.
class ProgramCache {
 public:
  static constexpr std::size_t kDefaultCapacity = std::size_t{32} << 20U;

  /// Past half of `capacity` bytes, programs lose the code that only annotation needs.
  explicit ProgramCache(std::size_t capacity = kDefaultCapacity) noexcept : capacity_{capacity} {}

  /// False if the cache is full. A program that is known already is left as it is.
  bool load(std::shared_ptr<Program> program, Instant time) {
    const std::lock_guard lock{mutex_};
    if (lives_.contains(program->info.id)) return true;
    if (weight_ + program->weight() > capacity_ / 2) {
      std::string{}.swap(program->machine_code);
      std::string{}.swap(program->instructions);
    }
    if (weight_ + program->weight() > capacity_) return false;
    weight_ += program->weight();
    const ProgramId id = program->info.id;
    const Life& life = lives_[id] = {std::move(program), time};
    for (const BpfFunction& function : life.program->info.functions) {
      ranges_.emplace(function.address, Range{&life, &function});
      longest_ = std::max(longest_, function.size);
      lowest_ = std::min(lowest_.load(), function.address);
      highest_ = std::max(highest_.load(), function.address + function.size);
    }
    return true;
  }

  void unload(ProgramId id, Instant time) {
    const std::lock_guard lock{mutex_};
    const auto life = lives_.find(id);
    if (life == lives_.end() || life->second.unloaded != Instant::max()) return;
    life->second.unloaded = time;
    dead_.push_back(id);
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
      if (address - at->first >= longest_) break;
      const Range& range = at->second;
      const bool fits = address - at->first < range.function->size && range.life->loaded <= time &&
                        time - kAfterlife <= range.life->unloaded;
      if (fits && (best == nullptr || rank(*range.life, time) < rank(*best->life, time))) {
        best = &range;
      }
    }
    if (best == nullptr) return std::nullopt;
    const std::uint64_t offset =
        raw(best->function->code_offset) + address - best->function->address;
    return ProgramAddress{best->life->program.get(), static_cast<CodeOffset>(offset)};
  }

  /// No address will be resolved at a time before `time` any more.
  void forget_before(Instant time) {
    const std::lock_guard lock{mutex_};
    std::erase_if(dead_, [&](ProgramId id) {
      const Life& life = lives_[id];
      if (life.unloaded + kKept >= time) return false;
      for (const BpfFunction& function : life.program->info.functions) {
        auto range = ranges_.lower_bound(function.address);
        while (range->second.function != &function) ++range;
        ranges_.erase(range);
      }
      weight_ -= life.program->weight();
      lives_.erase(id);
      return true;
    });
  }

 private:
  /// A run that has begun goes on past the unload record. Much later, the memory may belong to
  /// code that announces nothing, such as a seccomp filter.
  static constexpr Nanos kAfterlife = std::chrono::milliseconds{2};
  /// Covers a sample that reaches its ring some time after it was stamped.
  static constexpr Nanos kKept = std::chrono::milliseconds{100};

  struct Life {
    std::shared_ptr<const Program> program;
    Instant loaded;
    Instant unloaded = Instant::max();
  };

  struct Range {
    const Life* life;
    const BpfFunction* function;
  };

  /// The living come first. The kernel's load time precedes verification, so two lives can seem to
  /// overlap; the memory then still belongs to the one that ends first.
  static std::pair<bool, Instant> rank(const Life& life, Instant time) noexcept {
    return {life.unloaded < time, life.unloaded};
  }

  mutable std::mutex mutex_;
  std::unordered_map<ProgramId, Life> lives_;
  std::multimap<std::uint64_t, Range> ranges_;
  std::vector<ProgramId> dead_;
  std::uint32_t longest_ = 0;
  // Around all programs ever seen, so that the kernel's own frames need no lock.
  std::atomic<std::uint64_t> lowest_{UINT64_MAX};
  std::atomic<std::uint64_t> highest_{0};
  std::size_t weight_ = 0;
  std::size_t capacity_;
};

}  // namespace sideband::detail
