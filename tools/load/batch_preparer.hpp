#pragma once

#include <vector>

#include "filter/batch_filter.hpp"
#include "symbols/batch_symbolizer.hpp"

namespace sideband::tool {

/// Makes a stored batch into what a command should see. It adds symbols first, so that filters can
/// match the new names.
class BatchPreparer {
 public:
  BatchPreparer(const std::vector<RecordingPath>& files, const Selection& selection)
      : symbolizer_{selection.symbols, files},
        filter_{files, selection},
        wants_symbols_{!selection.symbols.empty()},
        wants_filtering_{!selection.empty()} {}

  FilterResult prepare(Profile& batch, Aggregation aggregation) {
    const bool renamed = symbolizer_.complete(batch) && wants_symbols_;
    const FilterResult result =
        wants_filtering_ ? filter_.select(batch, aggregation) : FilterResult::unchanged;
    return renamed && result == FilterResult::unchanged ? FilterResult::changed : result;
  }

  /// Whether the user gave any filter or symbol option. Without one, `prepare` only names the
  /// frames that have no name.
  [[nodiscard]] bool has_options() const noexcept { return wants_symbols_ || wants_filtering_; }

  /// Warns of options that had no effect, and fails if the selection matched nothing.
  Result<void> check() const {
    symbolizer_.warn_of_unused();
    return filter_.check();
  }

  [[nodiscard]] const BatchFilter& filter() const noexcept { return filter_; }

 private:
  BatchSymbolizer symbolizer_;
  BatchFilter filter_;
  bool wants_symbols_;
  bool wants_filtering_;
};

}  // namespace sideband::tool
