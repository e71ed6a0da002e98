#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sideband/detail/config/values.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/labels/label_reader.hpp"

namespace sideband::detail {

/// An index into a `LabelTable`; 0 is no labels.
enum class LabelSetId : std::uint32_t {};

using LabelView = std::pair<std::string_view, std::string_view>;

/// The distinct sets of labels in one batch, within its caps on keys and values.
class LabelTable {
 public:
  using Set = std::vector<std::pair<std::string, std::string>>;

  /// The source's labels, `own`, come before the thread's. If a label is unknown or past a cap,
  /// that is counted in `gaps`.
  LabelSetId intern(std::span<const LabelView> own, const ThreadLabels& thread,
                    std::vector<ReasonCount>& gaps) {
    if (own.empty() && thread.entries.empty() && thread.state == ThreadLabels::State::known)
      return {};
    wanted_.clear();
    bool too_many = thread.state == ThreadLabels::State::overflow;
    for (const auto& [name, value] : own) too_many = !add(std::string{name}, value) || too_many;
    thread.for_each([&](std::string_view name, std::string_view value) {
      too_many = !add(unreserved_label_key(name), value) || too_many;
    });
    std::erase_if(wanted_, [](const auto& label) { return label.second.empty(); });
    if (too_many) wanted_.emplace_back(key::kAllLabels, kOverflowValue);
    if (thread.state == ThreadLabels::State::unknown) {
      if (!too_many) wanted_.emplace_back(key::kAllLabels, kUnknownValue);
      add_count(gaps, "labels_unknown", 1);
    }

    std::uint64_t hash = 0;
    bool capped = false;
    for (const auto& [name, value] : wanted_) {
      hash = mix(hash, std::hash<std::string>{}(value));
      capped = capped || value == kOverflowValue;
    }
    add_count(gaps, "labels_capped", capped ? 1 : 0);
    const auto found =
        index_.intern(hash, [&](std::uint32_t at) { return sets_[at + 1] == wanted_; });
    if (found.is_new) {
      sets_.push_back(wanted_);
      for (const auto& label : wanted_)
        bytes_ += sizeof label + label.first.size() + label.second.size();
    }
    return static_cast<LabelSetId>(found.index + 1);
  }

  [[nodiscard]] const Set& operator[](LabelSetId id) const noexcept { return sets_[raw(id)]; }

  /// The value for a service's label that the set `id` lacks. That is `usual`, unless threads also
  /// use the key and the set may have lost it: then it is `[unknown]` or `[overflow]`.
  [[nodiscard]] std::string_view value_or(LabelSetId id, const std::string& name,
                                          std::string_view usual) const {
    const Set& set = (*this)[id];
    return !set.empty() && set.back().first == key::kAllLabels && values_.contains(name)
               ? set.back().second
               : usual;
  }

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

 private:
  static constexpr std::size_t kMaxKeys = 64;
  static constexpr std::size_t kMaxValues = 1000;

  /// Does nothing if an inner label has the key already. False if the key is past the cap.
  bool add(std::string name, std::string_view value) {
    if (std::any_of(wanted_.begin(), wanted_.end(),
                    [&](const auto& at) { return at.first == name; }))
      return true;
    if (values_.size() >= kMaxKeys && !values_.contains(name)) return false;
    auto& known = values_[name];
    // These differ for each request, and the batch's own caps bound them.
    if (!is_id_key(name)) {
      const std::size_t hash = std::hash<std::string_view>{}(value);
      if (known.size() < kMaxValues) known.insert(hash);
      if (!value.empty() && !known.contains(hash)) value = kOverflowValue;
    }
    wanted_.emplace_back(std::move(name), value);
    return true;
  }

  std::vector<Set> sets_ = std::vector<Set>(1);
  IndexTable index_;
  std::map<std::string, std::unordered_set<std::size_t>> values_;  ///< Their hashes, by key.
  std::size_t bytes_ = 0;
  Set wanted_;
};

}  // namespace sideband::detail
