#pragma once

#include <string>
#include <vector>

#include "views/summary.hpp"

// The sentences that reports, comparisons and pages share.

namespace sideband::tool {

/// Whether any probe was paused for exceeding its budget.
bool has_paused(const MergedProfile& merged);

std::string service_names(const MergedProfile& merged);

/// Whose recording it is, and when it was made.
std::string describe_recording(const MergedProfile& merged);

/// "CPU time 2.00 s, 20.0% of a core", or the like for the other kinds.
std::string describe_amount(const MergedProfile& merged, const Amount& amount);

/// The total, and its parts.
std::string describe_total(const MergedProfile& merged, const Summary& summary);

/// What was selected, and how much of the whole that is. `merged` has an excerpt.
std::string describe_selection(const MergedProfile& merged, const Summary& summary);

/// The other kinds of batch, and the labels; empty if there are none.
std::string describe_choices(const MergedProfile& merged);

/// How the samples were taken. The warnings are `health_warnings`.
std::vector<std::string> describe_health(const MergedProfile& merged, const Summary& summary);

/// For a recording without batches of the wanted kind.
Error missing_kind_error(const MergedProfile& merged);

/// The resident size beside the live heap.
std::string describe_memory(const MergedProfile& merged, const Summary& summary);

}  // namespace sideband::tool
