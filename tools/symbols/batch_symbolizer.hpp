#pragma once

#include <memory>
#include <vector>

#include "model/symbol_options.hpp"
#include "sideband/detail/format/model.hpp"
#include "symbols/late_names.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Gives stored batches the names, lines and inlined frames that their agent did not have.
///
/// A frame without a name gets all that can be found. One with a name gets lines only if the user
/// asked for them, or named a folder or file that has them.
class BatchSymbolizer {
 public:
  BatchSymbolizer(SymbolOptions options, const std::vector<RecordingPath>& files);
  BatchSymbolizer(const BatchSymbolizer&) = delete;
  BatchSymbolizer& operator=(const BatchSymbolizer&) = delete;
  ~BatchSymbolizer();

  /// Returns whether the batch has changed.
  bool complete(Profile& batch);

  /// Warns of folders and files that were named and had nothing for the batches so far.
  void warn_of_unused() const;

 private:
  class Builds;

  bool name_generated_code(Profile& batch);

  SymbolOptions options_;
  LateNames late_names_;
  std::unique_ptr<Builds> builds_;
};

}  // namespace sideband::tool
