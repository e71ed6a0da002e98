#pragma once

#include <string>
#include <vector>

#include "views/summary.hpp"

namespace sideband::tool {

/// A caller or callee, and the samples that have that call.
struct CallRow {
  NamedFrame function;
  Amount total;
};

/// A function with its callers and callees, each largest first.
struct Calls {
  NamedFrame function;
  Amount self;
  Amount total;
  std::vector<CallRow> callers;
  std::vector<CallRow> callees;
};

/// Of the functions that match any of `patterns`, by total.
std::vector<Calls> find_calls(const MergedProfile& merged, const std::vector<std::string>& patterns,
                              Scope scope);

}  // namespace sideband::tool
