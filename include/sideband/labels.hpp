/// Labels a thread's samples with what it is working on.
///
///     sideband::Label route{"route", "/checkout"};
///
/// This header is light, links no library, and needs neither exceptions nor RTTI. It works with
/// `auto.hpp`, `agent.hpp` and the preload library, and does nothing until an agent has started.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/labels/label_slot.hpp"

namespace sideband::inline v0_3_0 {

/// Labels the thread's samples for as long as this object lives. It overrides an outer label with
/// the same key, and an empty value hides that label. The key and the value are copied. It never
/// waits for the agent, but must not be used in a signal handler. Destroy it on the thread that has
/// its labels.
class [[nodiscard]] Label {
 public:
  Label(std::string_view key, std::string_view value) noexcept : calls_{detail::label_calls()} {
    if (calls_ != nullptr) [[unlikely]]
      pushed_ = calls_->push(key.data(), key.size(), value.data(), value.size());
  }
  Label(const Label&) = delete;
  Label& operator=(const Label&) = delete;
  ~Label() {
    if (calls_ != nullptr) [[unlikely]]
      calls_->pop(pushed_);
  }

 private:
  const SidebandLabelCalls* calls_;
  mutable std::uint64_t pushed_ = 0;  // Without `mutable`, GCC keeps a const Label in memory.
};

/// A copy of a thread's labels, which may outlive them. A default-constructed set is empty.
class LabelSet {
 public:
  [[nodiscard]] static LabelSet current() {
    LabelSet set;
    if (const SidebandLabelCalls* const calls = detail::label_calls()) {
      set.bytes_.resize(calls->read(nullptr, 0));
      calls->read(set.bytes_.data(), set.bytes_.size());
    }
    return set;
  }

 private:
  friend class LabelScope;

  void apply() const noexcept {
    if (const SidebandLabelCalls* const calls = detail::label_calls())
      calls->write(bytes_.data(), bytes_.size());
  }

  std::string bytes_;
};

/// Replaces the thread's labels while this object lives, and then restores them. So a `Label` that
/// the thread had before must not be destroyed inside the scope.
///
/// In a coroutine, declare it before any `Label`, and call `suspend` before each suspension and
/// `resume` after it, on whichever thread that is.
class [[nodiscard]] LabelScope {
 public:
  /// Starts with the thread's present labels.
  LabelScope() : set_aside_{LabelSet::current()} {}
  explicit LabelScope(const LabelSet& labels) : LabelScope{} { labels.apply(); }
  LabelScope(const LabelScope&) = delete;
  LabelScope& operator=(const LabelScope&) = delete;
  ~LabelScope() {
    if (!suspended_) set_aside_.apply();
  }

  /// Gives the thread its own labels back, and keeps the scope's.
  void suspend() {
    if (!suspended_) exchange();
  }

  /// Gives the calling thread the scope's labels again.
  void resume() {
    if (suspended_) exchange();
  }

 private:
  void exchange() {
    std::exchange(set_aside_, LabelSet::current()).apply();
    suspended_ = !suspended_;
  }

  LabelSet set_aside_;
  bool suspended_ = false;
};

namespace detail {
[[gnu::visibility("hidden")]] inline const bool kLabelCallsAdopted = adopt_label_calls();
}  // namespace detail

}  // namespace sideband::inline v0_3_0
