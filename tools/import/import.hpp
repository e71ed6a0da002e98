#pragma once

#include <functional>
#include <string>

#include "model/symbol_options.hpp"
#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/output/batch_assembler.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// A file of another profiler.
struct ForeignFile {
  Bytes bytes;
  std::string name;
  Nanos written{};  ///< Since 1970.
};

/// Where the batches that are made of it go. They lack an instance and sequence numbers.
struct ImportSink {
  /// The symbolizer names what the batch's BPF programs call.
  std::function<void(AssembledBatch, Symbolizer&)> add;
  std::function<void(const std::string&)> warn;
};

/// Each takes the files of one kind. Batches may have been added before a failure.
Result<void> import_perf(const ForeignFile& file, const SymbolOptions& symbols,
                         const ImportSink& sink);
Result<void> import_pprof(const ForeignFile& file, const SymbolOptions& symbols,
                          const ImportSink& sink);

}  // namespace sideband::tool
