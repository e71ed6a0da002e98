#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// The label keys and values that have a meaning to Sideband.
namespace key {
inline constexpr std::string_view kScope = "scope";
inline constexpr std::string_view kSelf = "self";
inline constexpr std::string_view kHost = "host";
inline constexpr std::string_view kThreadName = "thread_name";
inline constexpr std::string_view kThreadId = "thread_id";
/// A number, on the samples of other processes than the batch's own.
inline constexpr std::string_view kPid = "[pid]";
inline constexpr std::string_view kWait = "wait";
inline constexpr std::string_view kProbe = "probe";
inline constexpr std::string_view kInlinedSite = "inlined_site";
/// Says that a sample lacks labels whose own keys are not known.
inline constexpr std::string_view kAllLabels = "labels";
/// On a sample that stands for other waits too.
inline constexpr std::string_view kEstimated = "estimated";
/// On a measured wait that has the stack of another at the same place.
inline constexpr std::string_view kBorrowedStack = "borrowed_stack";
inline constexpr std::string_view kLock = "lock";
/// A wait for a lock has the labels of the thread that caused it, with this before their keys.
inline constexpr std::string_view kHolderPrefix = "holder_";
/// On a request that was kept for this many, since there were too many to keep each.
inline constexpr std::string_view kStandsFor = "stands_for";
// The application sets these two.
inline constexpr std::string_view kSpanId = "span_id";
inline constexpr std::string_view kTraceId = "trace_id";
}  // namespace key

inline bool is_trace_key(std::string_view name) noexcept {
  return name == key::kSpanId || name == key::kTraceId;
}

/// Whether a label differs for each request.
inline bool is_id_key(std::string_view name) noexcept {
  return is_trace_key(
      name.substr(name.starts_with(key::kHolderPrefix) ? key::kHolderPrefix.size() : 0));
}

/// A key that the agent sets itself.
struct ReservedKey {
  std::string_view name;
  bool on_every_sample = false;  ///< `SIDEBAND_LABELS` refuses these.
};

inline constexpr std::array<ReservedKey, 8> kReservedKeys{{{key::kScope, true},
                                                           {key::kThreadName, true},
                                                           {key::kThreadId, true},
                                                           {key::kPid},
                                                           {key::kWait},
                                                           {key::kProbe},
                                                           {key::kInlinedSite},
                                                           {key::kAllLabels}}};

/// Null if the key is free.
inline const ReservedKey* find_reserved_key(std::string_view name) noexcept {
  for (const ReservedKey& reserved : kReservedKeys) {
    if (reserved.name == name) return &reserved;
  }
  return nullptr;
}

/// The key under which a user's label is stored: a reserved or empty one gets `label_` before it.
inline std::string unreserved_label_key(std::string_view name) {
  return concat(name.empty() || find_reserved_key(name) != nullptr ? "label_" : "", name);
}

}  // namespace sideband::detail
