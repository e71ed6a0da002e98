#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "model/amount.hpp"
#include "model/kinds.hpp"

namespace sideband::tool {

/// The phrases that differ between kinds of profile.
struct KindWords {
  std::string functions_title;
  std::string source_lines_title;
  std::string caused;         ///< Completes "Your code, with the ... that it causes".
  std::string no_samples;     ///< The sentence for a service without any.
  std::string how_to_record;  ///< May be empty.
};

/// A kind without phrases of its own gets general ones, made from its title.
KindWords words_for(const ProfileKind& kind);

/// The plural noun in a sample type's name: "objects" for `alloc_objects`.
std::string_view noun_of(const SampleType& type);

/// The title of a column of `format_weight`.
std::string weight_title(const ProfileKind& kind);

/// Such as "1.50 s", "3.0 MiB" or "42". A plain count is shown with `count_decimals`.
std::string format_weight(const ProfileKind& kind, double weight, int count_decimals);
std::string format_weight(const ProfileKind& kind, std::int64_t weight);

/// Such as "CPU time 2.00 s", "Off-CPU time 4.00 s in 3 waits" or "40 probe hits".
std::string format_amount(const ProfileKind& kind, const Amount& amount);

/// The weight over time: "20.0% of a core", "0.40 threads on average" or "3.0 MiB a second".
std::string format_rate(const ProfileKind& kind, const Amount& amount, Nanos duration);

}  // namespace sideband::tool
