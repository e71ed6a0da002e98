#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "load/merged_profile.hpp"
#include "views/annotation/listing.hpp"

namespace sideband::tool {

/// The samples at one place of the code.
struct Cost {
  Amount self;
  Amount helpers;  ///< In the functions and helpers that were called from there.

  Cost& operator+=(const Cost& other) noexcept {
    self += other.self;
    helpers += other.helpers;
    return *this;
  }

  [[nodiscard]] Nanos cpu() const noexcept {
    return Nanos{saturating_sum(self.weight, helpers.weight)};
  }
};

struct AnnotatedInstruction {
  ListedInstruction listed;
  Cost cost;  ///< Empty for BPF instructions: samples are only known by line there.
};

/// A run of code from one source line.
struct AnnotatedLine {
  std::string file;  ///< Empty without line info.
  std::uint32_t line = 0;
  std::string text;
  Cost cost;
  std::vector<AnnotatedInstruction> instructions;
};

struct AnnotatedFunction {
  std::string name;
  Cost cost;
  std::vector<AnnotatedLine> runs;   ///< In the order of the code. A line may have several.
  std::vector<AnnotatedLine> lines;  ///< Each line once, in source order.
  MappingId mapping{};               ///< Of native code.
};

enum class CodeListing : std::uint8_t { machine, xlated, none };

struct Annotation {
  std::string name;
  std::string module;                      ///< Of a native function.
  const MergedProgram* program = nullptr;  ///< Null for a native function.
  ProfileKind kind = kCpuKind;
  Amount total;
  CodeListing code = CodeListing::none;
  std::vector<AnnotatedFunction> functions;  ///< Hottest first.
  std::vector<std::string> warnings;
};

/// Reads the program's parts from `files`. Lines that have no text in BTF are looked for under
/// `source_dirs`.
Annotation annotate(const MergedProfile& merged, const MergedProgram& program,
                    const std::vector<RecordingPath>& files, CodeListing code,
                    const std::vector<std::string>& source_dirs);

std::string annotation_text(const Annotation& annotation);
std::string annotation_json(const Annotation& annotation);

}  // namespace sideband::tool
