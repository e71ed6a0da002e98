#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "sideband/detail/capture/label_table.hpp"
#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/symbols/frame.hpp"

namespace sideband::detail {

enum class Scope : std::uint8_t { self, host };

/// Whose sample it is.
class SampleOwner {
 public:
  /// A host sample has its process's name, and no thread. `child` is the thread's process, unless
  /// that is the batch's own.
  SampleOwner(Scope scope, TaskId thread, std::string_view name, TaskId child = {}) noexcept
      : scope_{scope}, thread_{thread}, child_{child} {
    name.copy(name_.data(), name_.size());
  }

  [[nodiscard]] Scope scope() const noexcept { return scope_; }
  [[nodiscard]] TaskId thread() const noexcept { return thread_; }
  [[nodiscard]] TaskId child() const noexcept { return child_; }
  [[nodiscard]] std::string_view name() const noexcept { return until_nul(bytes_of(name_)); }

  [[nodiscard]] std::uint64_t hash() const noexcept {
    return mix(raw(thread_), load<std::uint64_t>(bytes_of(name_)));
  }

  bool operator==(const SampleOwner&) const = default;

 private:
  Scope scope_;
  TaskId thread_;
  TaskId child_;
  std::array<char, 24> name_{};
};

/// The samples of one batch before they have names. Each distinct frame and stack is stored once,
/// so symbolization runs once for each address. The log keeps its frames' owners alive.
class SampleLog {
 public:
  struct Stack {
    SampleOwner owner;
    LabelSetId labels{};
    std::uint32_t first = 0;  ///< In `frame_indexes_`.
    std::uint32_t depth = 0;
    std::int64_t count = 0;
    std::int64_t value = 0;  ///< In the unit that the table of kinds gives.
  };

  struct Hit {
    Instant time;
    std::uint32_t stack;
    std::int64_t value;
  };

  /// `frames` has the leaf first.
  [[gnu::flatten]] void add(std::span<const Frame> frames, const SampleOwner& owner, Instant time,
                            std::int64_t value, LabelSetId labels = {}, std::int64_t count = 1) {
    std::uint64_t hash = mix(owner.hash(), raw(labels));
    for (const Frame& frame : frames) hash = mix(hash, frame.hash());
    const auto found = stack_index_.intern(hash, [&](std::uint32_t at) {
      const std::span<const std::uint32_t> known = frames_of(stacks_[at]);
      return stacks_[at].owner == owner && stacks_[at].labels == labels &&
             std::equal(
                 frames.begin(), frames.end(), known.begin(), known.end(),
                 [&](const Frame& frame, std::uint32_t index) { return frame == frames_[index]; });
    });
    if (found.is_new) {
      stacks_.push_back({owner, labels, static_cast<std::uint32_t>(frame_indexes_.size()),
                         static_cast<std::uint32_t>(frames.size())});
      for (const Frame& frame : frames) frame_indexes_.push_back(intern(frame));
    }
    stacks_[found.index].count += count;
    stacks_[found.index].value += value;
    hits_.push_back({time, found.index, value});
  }

  /// `better(program)` returns a more complete copy with the same layout, or null. Nothing may be
  /// added afterwards.
  template <class Better>
  void replace_programs(Better better) {
    std::map<const Program*, std::shared_ptr<const Program>> replacements;
    for (Frame& frame : frames_) {
      if (frame.program() == nullptr) continue;
      const auto [entry, is_new] = replacements.try_emplace(frame.program());
      if (is_new) owners_.push_back(entry->second = better(*frame.program()));
      if (entry->second)
        frame = Frame::bpf(*entry->second, static_cast<CodeOffset>(frame.address()));
    }
  }

  /// The batch should end now, whatever its interval.
  [[nodiscard]] bool should_flush() const noexcept { return exceeds(1); }

  /// Nothing more may be added.
  [[nodiscard]] bool full() const noexcept { return exceeds(2); }

  [[nodiscard]] LabelTable& labels() noexcept { return labels_; }
  [[nodiscard]] const LabelTable& labels() const noexcept { return labels_; }
  [[nodiscard]] const std::vector<Frame>& frames() const noexcept { return frames_; }
  [[nodiscard]] const std::vector<Stack>& stacks() const noexcept { return stacks_; }
  [[nodiscard]] const std::vector<Hit>& hits() const noexcept { return hits_; }

  /// Indexes into `frames()`.
  [[nodiscard]] std::span<const std::uint32_t> frames_of(const Stack& stack) const noexcept {
    return std::span{frame_indexes_}.subspan(stack.first, stack.depth);
  }

 private:
  [[nodiscard]] bool exceeds(std::size_t factor) const noexcept {
    return hits_.size() >= factor * 100'000 || stacks_.size() >= factor * 12'000 ||
           frames_.size() >= factor * 30'000 || frame_indexes_.size() >= factor * 400'000 ||
           labels_.bytes() >= factor * 4'000'000;
  }

  [[gnu::noinline]] std::uint32_t intern(const Frame& frame) {
    const auto found = frame_index_.intern(mix(0, frame.hash()),
                                           [&](std::uint32_t at) { return frames_[at] == frame; });
    if (found.is_new) {
      frames_.push_back(frame);
      auto owner = frame.retain_owner();
      if (owner && (owners_.empty() || owners_.back() != owner))
        owners_.push_back(std::move(owner));
    }
    return found.index;
  }

  std::vector<Frame> frames_;
  IndexTable frame_index_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::vector<Stack> stacks_;
  IndexTable stack_index_;
  std::vector<std::uint32_t> frame_indexes_;
  std::vector<Hit> hits_;
  LabelTable labels_;
};

}  // namespace sideband::detail
