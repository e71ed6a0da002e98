#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/format/kinds.hpp"
#include "sideband/detail/os/clock.hpp"

// A batch in memory: pprof's `Profile` with our extension. docs/format.md describes each field.

namespace sideband::detail {

inline constexpr std::uint32_t kFormatVersion = 1;

/// An index into the string table, whose first entry is empty.
enum class StringId : std::uint32_t {};

// These count from 1 in the order of their tables; 0 means none.
enum class MappingId : std::uint32_t {};
enum class LocationId : std::uint32_t {};
enum class FunctionId : std::uint32_t {};

struct ValueType {
  StringId type{};
  StringId unit{};
};

struct SampleLabel {
  StringId key{};
  StringId text{};
  std::int64_t number = 0;
  StringId unit{};

  bool operator==(const SampleLabel&) const = default;
};

struct Sample {
  std::vector<LocationId> locations;  ///< Leaf first.
  std::vector<std::int64_t> values;
  std::vector<SampleLabel> labels;
};

struct Mapping {
  MappingId id{};
  std::uint64_t start = 0;
  std::uint64_t limit = 0;
  std::uint64_t file_offset = 0;
  StringId file{};
  StringId build_id{};
  bool has_functions = false;
  bool has_filenames = false;
  bool has_line_numbers = false;
  bool has_inline_frames = false;
};

struct Line {
  FunctionId function{};
  std::int64_t line = 0;
  std::int64_t column = 0;

  bool operator==(const Line&) const = default;
};

struct Location {
  LocationId id{};
  MappingId mapping{};
  std::uint64_t address = 0;
  std::vector<Line> lines;  ///< The innermost inlined function first; never empty.
};

struct Function {
  FunctionId id{};
  StringId name{};
  StringId system_name{};
  StringId file{};
  std::int64_t start_line = 0;  ///< Where it is declared; 0 if that is unknown.
};

enum class CodeKind : std::uint32_t { user, kernel, bpf };

struct Binary {
  std::string bytes;
};

struct HostInfo {
  std::string hostname;
  std::string kernel;
  std::string machine;
  std::string cpu_model;
  std::uint32_t cpus = 0;
  Nanos boot_time{};  ///< Since 1970.
};

struct ServiceLabel {
  std::string key;
  std::string value;
};

struct ProcessInfo {
  std::string service;
  std::uint32_t pid = 0;
  std::string executable;
  std::string agent_version;
  std::vector<ServiceLabel> labels;
};

/// One entry for each sample taken, in the order of time.
struct SampleTimes {
  std::vector<std::uint32_t> samples;      ///< The index of the `Sample` that counts it.
  std::vector<std::uint64_t> gaps_micros;  ///< Since the previous one, or the batch's start.
  /// Off-CPU only: how much waiting each stands for. It ended at the entry's time.
  std::vector<std::uint64_t> waits_micros;
};

/// The content keys of a program's bulky parts; empty for one that was not available.
struct PartKeys {
  Binary machine_code;
  Binary instructions;
  Binary lines;
  Binary btf;
  Binary call_targets;
};

struct ProgramRecord {
  ProgramInfo info;
  MappingId mapping{};  ///< None if no sample of the batch is in the program.
  PartKeys parts;
  Nanos unload_time{};  ///< Since boot; 0 if this record does not know of one.
  std::optional<ProcessRef> loader = {};
  std::vector<ProcessRef> holders = {};      ///< At the agent's start, where the loader is unknown.
  std::optional<RunCounters> counters = {};  ///< Their increase during the batch.
};

/// A probe's definition, and its coverage during a batch.
struct ProbeRecord {
  std::string name;
  std::string definition;
  std::uint32_t sites = 0;
  std::vector<std::string> arguments;  ///< The keys of their labels.
  Nanos covered{};                     ///< For how long its hits were recorded.
  Nanos paused{};                      ///< For how long it was past its budget.
};

struct SourceText {
  LocationId location{};
  StringId text{};
};

/// A name of generated code that became known only after it had been sampled. It holds for the
/// instance's batches up to the one that has it.
struct LateName {
  std::uint32_t pid = 0;
  std::uint64_t address = 0;
  std::string name;
  Nanos since{};  ///< Since 1970: when the code took the place of other code. 0 if it took none's.
};

/// What the kernel says of a process at a snapshot of its heap.
struct ProcessMemory {
  std::uint32_t pid = 0;
  std::uint64_t resident_bytes = 0;
  std::uint64_t anonymous_bytes = 0;  ///< The part of those that no file backs.
};

struct Extension {
  std::uint32_t version = 0;
  BatchKind kind = BatchKind::cpu;
  std::string boot_id;
  std::string instance;
  std::uint64_t sequence = 0;
  Health health;
  HostInfo host;
  ProcessInfo process;
  SampleTimes times;
  std::vector<ProgramRecord> programs;
  std::vector<CodeKind> mapping_kinds;  ///< One for each mapping.
  std::vector<SourceText> source_texts;
  std::vector<ProbeRecord> probes;
  std::vector<LateName> late_names;
  std::vector<ProcessMemory> memory;
};

struct Profile {
  std::vector<ValueType> sample_types;
  std::vector<Sample> samples;
  std::vector<Mapping> mappings;
  std::vector<Location> locations;
  std::vector<Function> functions;
  std::vector<std::string> strings;
  Nanos time{};  ///< Since 1970.
  Nanos duration{};
  ValueType period_type;
  std::int64_t period = 0;
  std::vector<StringId> comments;
  std::optional<Extension> extension;

  [[nodiscard]] const std::string& at(StringId id) const { return strings[raw(id)]; }
  [[nodiscard]] const Mapping& at(MappingId id) const { return mappings[raw(id) - 1]; }
  [[nodiscard]] const Location& at(LocationId id) const { return locations[raw(id) - 1]; }
  [[nodiscard]] const Function& at(FunctionId id) const { return functions[raw(id) - 1]; }

  /// The name of the innermost function.
  [[nodiscard]] const std::string& name(LocationId id) const {
    return at(at(at(id).lines.front().function).name);
  }

  /// Empty if the sample has no such string label.
  [[nodiscard]] std::string_view label(const Sample& sample, std::string_view key) const {
    for (const SampleLabel& entry : sample.labels) {
      if (at(entry.key) == key) return at(entry.text);
    }
    return {};
  }
};

/// A batch without its samples and tables.
struct BatchHead {
  std::optional<Extension> extension;
};

enum class PartKind : std::uint32_t {
  unknown,
  machine_code,
  instructions,
  lines,
  btf,
  call_targets
};

/// A bulky part of a program, stored once in each file.
struct Part {
  PartKind kind = PartKind::unknown;
  Binary key;
  Binary content;
};

/// The content of a part of kind `lines`.
struct LineTable {
  std::vector<BpfLine> lines;
};

/// The content of a part of kind `call_targets`.
struct CallTargetTable {
  std::vector<CallTarget> targets;
};

/// A file of the shared cache holds one, in a zstd frame.
struct CacheEntry {
  std::string boot_id;
  ProgramInfo info;
  std::vector<BpfLine> lines;
  Binary btf;
  Binary machine_code;
  Binary instructions;
  std::optional<ProcessRef> loader;
};

/// What a skippable frame holds.
struct SideRecord {
  std::optional<Part> part;
};

}  // namespace sideband::detail
