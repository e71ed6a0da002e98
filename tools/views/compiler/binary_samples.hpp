#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "load/merged_profile.hpp"
#include "symbols/module_code.hpp"

namespace sideband::tool {

/// The CPU samples in one build of a program, for a tool that optimizes it.
struct BinarySamples {
  std::string path;
  ModuleCode* code = nullptr;
  std::map<std::uint64_t, double> counts;  ///< Of the interrupted instructions, in periods.
  /// By the address of a call: the samples under each function of the same binary that it called.
  std::map<std::uint64_t, std::map<std::string, double>> callees;
};

/// Those of `binary`, or if that is empty, of the hottest one that is not the system's.
Result<BinarySamples> find_binary_samples(const MergedProfile& merged, ModuleCodes& codes,
                                          const std::string& binary);

/// The text that `clang -fprofile-sample-use` reads.
Result<std::string> llvm_sample_profile(const BinarySamples& samples);

/// The text that `llvm-bolt -data` reads.
Result<std::string> bolt_profile(const BinarySamples& samples);

}  // namespace sideband::tool
