#include "views/report/calls.hpp"

#include <algorithm>
#include <map>

#include "filter/patterns.hpp"
#include "model/samples.hpp"

namespace sideband::tool {
namespace {

struct CallTotals {
  using Edges = std::map<std::uint32_t, OncePerSample>;

  Amount self;
  OncePerSample total;
  Edges callers;
  Edges callees;

  /// The function is at `depth` of the stack of sample number `index`, whose own time is that of
  /// the frame at `own_depth`.
  void add(const std::vector<std::uint32_t>& stack, std::size_t depth, std::size_t own_depth,
           std::size_t index, const Amount& amount) {
    total.add(index, amount);
    if (depth + 1 < stack.size()) callers[stack[depth + 1]].add(index, amount);
    if (depth == own_depth) {
      self += amount;
    } else if (depth > 0) {
      callees[stack[depth - 1]].add(index, amount);
    }
  }
};

std::vector<CallRow> call_rows(const CallTotals::Edges& edges, const FrameTable& frames) {
  std::vector<CallRow> rows;
  for (const auto& [frame, totals] : edges) rows.push_back({frames.all()[frame], totals.sum});
  sort_rows(rows, [](const CallRow& row) { return row.total.weight; });
  return rows;
}

}  // namespace

std::vector<Calls> find_calls(const MergedProfile& merged, const std::vector<std::string>& patterns,
                              Scope scope) {
  if (patterns.empty()) return {};
  FrameTable frames{FrameTable::Match::same_module};
  FrameStacks stacks = frames.add(merged);
  std::vector<bool> matching;
  for (const NamedFrame& frame : frames.all()) {
    matching.push_back(std::any_of(patterns.begin(), patterns.end(), [&](const std::string& at) {
      return matches_function(at, frame.name);
    }));
  }
  std::map<std::uint32_t, CallTotals> by_frame;
  for (std::size_t index = 0; index < merged.profile.samples.size(); ++index) {
    const Sample& sample = merged.profile.samples[index];
    if (scope_of(merged.profile, sample) != scope) continue;
    const std::vector<std::uint32_t>& stack = stacks.of(sample);
    const std::size_t own_depth = frames.depth_of_self(stack, merged.kind);
    for (std::size_t depth = 0; depth < stack.size(); ++depth) {
      if (matching[stack[depth]])
        by_frame[stack[depth]].add(stack, depth, own_depth, index, amount_of(sample));
    }
  }
  std::vector<Calls> found;
  found.reserve(by_frame.size());
  for (const auto& [frame, totals] : by_frame) {
    found.push_back({frames.all()[frame], totals.self, totals.total.sum,
                     call_rows(totals.callers, frames), call_rows(totals.callees, frames)});
  }
  sort_rows(found, [](const Calls& calls) { return calls.total.weight; });
  return found;
}

}  // namespace sideband::tool
