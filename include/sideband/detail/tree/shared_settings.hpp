#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sideband/detail/config/live_settings.hpp"
#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail {

/// The settings that someone has asked the tree's agent for, and those that it has applied. They
/// outlast that agent. Any process may write anything here, so readers keep values within limits.
class SharedSettings {
 public:
  void start_with(const LiveSettings& settings) noexcept {
    const Values values = values_of(settings);
    for (std::size_t index = 0; index < values.size(); ++index) {
      all_[index].lasting.store(values[index]);
      all_[index].applied.store(values[index]);
    }
  }

  void ask(const SettingsChange& change) noexcept {
    const std::array<std::optional<std::uint64_t>, 4> values{change.hz, change.off_cpu, change.heap,
                                                             change.locks};
    const bool lasts = change.duration.count() == 0;
    for (std::size_t index = 0; index < values.size(); ++index) {
      const std::optional<std::uint64_t> value = values[index];
      if (!value) continue;
      (lasts ? all_[index].lasting : all_[index].temporary).store(*value);
      all_[index].until.store(lasts ? Instant{} : now() + change.duration);
    }
  }

  [[nodiscard]] LiveSettings wanted() const noexcept {
    return collect([time = now()](const Setting& one) { return one.wanted_at(time).load(); });
  }

  /// When the first temporary value ends.
  [[nodiscard]] std::optional<Instant> next_end() const noexcept {
    std::optional<Instant> first;
    for (const Setting& one : all_) {
      if (const Instant end = one.until.load(); end > now())
        first = std::min(first.value_or(end), end);
    }
    return first;
  }

  [[nodiscard]] LiveSettings applied() const noexcept {
    return collect([](const Setting& one) { return one.applied.load(std::memory_order_relaxed); });
  }

  /// What was `tried` but could not be applied is no longer wanted.
  void set_applied(const LiveSettings& settings, const LiveSettings& tried) noexcept {
    const Values values = values_of(settings);
    for (std::size_t index = 0; index < values.size(); ++index) {
      Setting& one = all_[index];
      one.applied.store(values[index]);
      if (values[index] == values_of(tried)[index]) continue;
      (one.until.load() > now() ? one.temporary : one.lasting).store(values[index]);
    }
  }

  /// Why the last change that failed did.
  void set_failure(std::string_view text) noexcept {
    failure_ = {};
    text.copy(failure_.data(), failure_.size());
  }

  /// For when the agent has served the request.
  [[nodiscard]] Result<void> outcome_of(const SettingsChange& change) const {
    if (applied().follows(change)) return {};
    const std::array text = failure_;
    return Error{text.front() != '\0' ? printable(until_nul(bytes_of(text)))
                                      : "another change has replaced this one",
                 ENOTSUP};
  }

 private:
  using Values = std::array<std::uint64_t, 4>;

  struct Setting {
    std::atomic<std::uint64_t> lasting;
    std::atomic<std::uint64_t> temporary;
    std::atomic<Instant> until;
    std::atomic<std::uint64_t> applied;

    [[nodiscard]] const std::atomic<std::uint64_t>& wanted_at(Instant time) const noexcept {
      return until.load() > time ? temporary : lasting;
    }
  };

  static Values values_of(const LiveSettings& settings) noexcept {
    return {settings.hz, settings.off_cpu ? 1U : 0U, settings.heap, settings.locks ? 1U : 0U};
  }

  template <class Read>
  [[nodiscard]] LiveSettings collect(Read read) const noexcept {
    const std::uint64_t heap = read(all_[2]);
    return {static_cast<std::uint32_t>(std::clamp<std::uint64_t>(read(all_[0]), 1, kMaxHz)),
            read(all_[1]) != 0, heap == 0 ? 0 : std::clamp(heap, kLeastHeapMean, kMaxHeapMean),
            read(all_[3]) != 0};
  }

  std::array<Setting, 4> all_;
  std::array<char, 512> failure_;
};

}  // namespace sideband::detail
