#include "load/merger.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <tuple>
#include <utility>

#include "load/host_coverage.hpp"
#include "model/kinds.hpp"
#include "model/samples.hpp"
#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::tool {
namespace {

bool samples_host(const Profile& batch) { return batch.extension->health.bpf == "host"; }

/// `value` times `part` over `whole`, exact where all samples have one weight.
std::int64_t portion(std::int64_t value, std::int64_t part, std::int64_t whole) {
  if (part >= whole) return value;
  return value / whole * part;
}

/// The variance of each sample's weight. A timed entry stands for all waits since the previous one,
/// so the variance is 0 if every wait has an entry of its own.
std::vector<double> wait_variances(const Profile& batch) {
  std::vector<double> variances(batch.samples.size());
  std::vector<double> entries(batch.samples.size());
  for_each_entry(batch, [&](const TimedEntry& entry) {
    const auto weight = static_cast<double>(entry.wait.count());
    variances[entry.sample] += weight * weight;
    ++entries[entry.sample];
  });
  for (std::size_t index = 0; index < variances.size(); ++index) {
    const auto waits = static_cast<double>(batch.samples[index].values.front());
    variances[index] *= entries[index] < waits ? 1 - entries[index] / waits : 0;
  }
  return variances;
}

}  // namespace

class Merger::Tables {
 public:
  explicit Tables(MergeOptions options) : options_{std::move(options)} {
    merged_.kind = options_.kind;
    builder_.set_kind(options_.kind);
  }

  void add(const Profile& batch) {
    string_ids_.assign(batch.strings.size(), StringId{});
    kept_keys_.assign(batch.strings.size(), std::nullopt);
    if (merged_.batches++ == 0) copy_period(batch);
    if (std::int64_t& shortest = builder_.profile().period; batch.period > 0)
      shortest = std::min(shortest, batch.period);
    add_metadata(batch);
    const std::vector<MappingId> mappings = add_mappings(batch, add_programs(batch));
    const std::vector<LocationId> locations = add_locations(batch, mappings);
    add_samples(batch, locations, count_covered_by_other_agents(batch));
  }

  MergedProfile finish() && {
    merged_.profile = std::move(builder_.profile());
    merged_.profile.time = Nanos{merged_.time.start()};
    merged_.profile.duration = Nanos{merged_.time.size()};
    merged_.health.rate_achieved = rate_over(merged_.health.samples, merged_.visible_cpu);
    charge_programs();
    return std::move(merged_);
  }

 private:
  StringId copy(const Profile& batch, StringId id) {
    StringId& known = string_ids_[raw(id)];
    if (known == StringId{} && id != StringId{}) known = builder_.string(batch.at(id));
    return known;
  }

  void copy_period(const Profile& batch) {
    Profile& profile = builder_.profile();

    profile.period_type = {copy(batch, batch.period_type.type),
                           copy(batch, batch.period_type.unit)};
    profile.period = batch.period;
  }

  void add_probe(const ProbeRecord& probe) {
    ProbeRecord& sum = merged_.probes[probe.name];
    sum.name = probe.name;
    sum.definition = probe.definition;
    sum.sites = probe.sites;
    add_time(sum.covered, probe.covered);
    add_time(sum.paused, probe.paused);
    for (const std::string& name : probe.arguments) {
      if (std::find(sum.arguments.begin(), sum.arguments.end(), name) == sum.arguments.end())
        sum.arguments.push_back(name);
    }
  }

  /// The batch's own process counts unless only its children have samples.
  void add_processes(const Profile& batch) {
    std::set<std::uint32_t> children;
    for (const Sample& sample : batch.samples) children.insert(child_of(batch, sample));
    if (children.empty()) children.insert(0);
    for (const std::uint32_t child : children) {
      if (merged_.processes.size() >= kMaxListedProcesses) return;
      ProcessName name = ProcessName::of(batch);
      if (child != 0) name.pid = child;
      merged_.processes.insert(std::move(name));
    }
  }

  void add_metadata(const Profile& batch) {
    const Extension& extension = *batch.extension;
    add_processes(batch);
    merged_.executables.insert(extension.process.executable);
    merged_.time.add(static_cast<std::uint64_t>(batch.time.count()),
                     static_cast<std::uint64_t>((batch.time + batch.duration).count()));
    merged_.ended = std::max(merged_.ended, end_of(batch));
    merged_.first_ended = std::min(merged_.first_ended, end_of(batch));
    merged_.rates_asked.insert(extension.health.rate_asked);
    for (const ProbeRecord& probe : extension.probes) add_probe(probe);
    for (const ProcessMemory& process : extension.memory) {
      merged_.memory.resident_bytes += process.resident_bytes;
      merged_.memory.anonymous_bytes += process.anonymous_bytes;
    }
    const std::string sampler = merged_.health.host_sampler;
    accumulate(merged_.health, extension.health);
    if (merged_.health.host_sampler.empty()) merged_.health.host_sampler = sampler;
    add_time(merged_.visible_cpu, visible_cpu(extension.health));
    merged_.all_kernel_sampled = merged_.all_kernel_sampled && extension.health.kernel_sampled;
    merged_.any_host_sampled = merged_.any_host_sampled || samples_host(batch);
    merged_.any_imported = merged_.any_imported || extension.boot_id == extension.instance;
  }

  /// Returns the index of each sampled program, by its mapping in the batch.
  std::map<MappingId, std::size_t> add_programs(const Profile& batch) {
    const Extension& extension = *batch.extension;
    // Several agents may have read the same counters.
    const double fresh = extension.health.bpf_counters
                             ? counter_coverage_[extension.boot_id].claim(
                                   batch.time, batch.time + batch.duration, extension.instance)
                             : 0;
    std::map<MappingId, std::size_t> sampled;
    for (const ProgramRecord& record : extension.programs) {
      const bool notable =
          record.mapping != MappingId{} || record.counters ||
          (may_run_with_interrupts_off(record.info) && record.unload_time == Nanos{}) ||
          merged_.programs.contains(extension.boot_id, record.info);
      if (!notable && options_.listing != ProgramListing::all_programs) continue;
      const std::size_t index = merged_.programs.add(extension, record);
      if (record.mapping != MappingId{}) sampled[record.mapping] = index;
      if (!record.counters) continue;
      auto& counters = merged_.programs[index].counters;
      const auto part = [&](auto amount) {
        return fresh >= 1 ? amount
                          : static_cast<decltype(amount)>(fresh * static_cast<double>(amount));
      };
      (counters ? *counters : counters.emplace()) +=
          {part(record.counters->count), Nanos{part(record.counters->time.count())}};
    }
    return sampled;
  }

  /// The result is indexed by the batch's ids, as is that of `add_locations`.
  std::vector<MappingId> add_mappings(const Profile& batch,
                                      const std::map<MappingId, std::size_t>& programs) {
    std::vector<MappingId> ids{MappingId{}};
    for (Mapping mapping : batch.mappings) {
      const auto program = programs.find(mapping.id);
      const CodeKind kind = batch.extension->mapping_kinds[raw(mapping.id) - 1];
      mapping.file = copy(batch, mapping.file);
      mapping.build_id = copy(batch, mapping.build_id);
      ids.push_back(
          builder_.mapping(mapping, kind, program == programs.end() ? 0 : program->second + 1));
      if (program != programs.end()) merged_.program_of_mapping[ids.back()] = program->second;
    }
    return ids;
  }

  void charge_programs() {
    const Profile& profile = merged_.profile;
    for (std::size_t index = 0; index < profile.samples.size(); ++index) {
      const Sample& sample = profile.samples[index];
      const BpfFrame frame = innermost_bpf_frame(merged_, sample);
      if (frame.program == nullptr) continue;
      MergedProgram& program =
          merged_.programs[merged_.program_of_mapping[profile.at(frame.location).mapping]];
      program.total += merged_.for_programs[index];
      if (!is_of_host(profile, sample)) program.in_service += amount_of(sample);
    }
  }

  std::vector<LocationId> add_locations(const Profile& batch,
                                        const std::vector<MappingId>& mappings) {
    std::vector<FunctionId> functions{FunctionId{}};
    for (const Function& function : batch.functions) {
      functions.push_back(builder_.function({{},
                                             copy(batch, function.name),
                                             copy(batch, function.system_name),
                                             copy(batch, function.file),
                                             function.start_line}));
    }
    std::vector<StringId> texts(batch.locations.size() + 1);
    for (const SourceText& source : batch.extension->source_texts) {
      texts[raw(source.location)] = source.text;
    }
    std::vector<LocationId> ids{LocationId{}};
    std::vector<Line> lines;
    for (const Location& location : batch.locations) {
      lines = location.lines;
      for (Line& line : lines) line.function = functions[raw(line.function)];
      ids.push_back(builder_.location(mappings[raw(location.mapping)], location.address, lines,
                                      batch.at(texts[raw(location.id)])));
    }
    return ids;
  }

  /// For each sample, how much of its count falls in times for which another agent's samples of the
  /// host are used.
  std::vector<std::int64_t> count_covered_by_other_agents(const Profile& batch) {
    const Extension& extension = *batch.extension;
    std::vector<std::int64_t> covered(batch.samples.size());
    if (!is_cpu(extension.kind)) return covered;
    HostCoverage& coverage = coverage_[extension.boot_id];
    if (samples_host(batch)) {
      coverage.claim(batch.time, batch.time + batch.duration, extension.instance);
    }
    if (extension.programs.empty()) return covered;

    for_each_entry(batch, [&](const TimedEntry& entry) {
      if (coverage.belongs_to_another(entry.time, extension.instance)) ++covered[entry.sample];
    });
    return covered;
  }

  /// Whether labels with this key are kept.
  bool keeps_label(const std::string& name) {
    constexpr std::size_t kMaxKeys = 256;
    if (!is_built_in_label(name) && merged_.label_keys.size() < kMaxKeys)
      merged_.label_keys.insert(name);
    if (name == key::kPid) return false;  // `process_labels` adds it.
    const bool unbounded = name == key::kThreadId || is_id_key(name);
    return !unbounded || options_.extra_labels.contains(name);
  }

  std::vector<SampleLabel> process_labels(const ProcessInfo& process, std::uint32_t child = 0) {
    std::vector<SampleLabel> labels;
    const auto add = [&](std::string_view name, const std::string& value) {
      if (options_.extra_labels.contains(name) &&
          (!options_.keeps_value || options_.keeps_value(name, value)))
        labels.push_back({builder_.string(name), builder_.string(value)});
    };
    add(kServiceLabel, process.service);
    if (child != 0 || process.pid != 0)
      add(kPidLabel, std::to_string(child != 0 ? child : process.pid));
    return labels;
  }

  void copy_kept_labels(const Profile& batch, const Sample& sample,
                        std::vector<SampleLabel>& into) {
    for (const SampleLabel& label : sample.labels) {
      std::optional<bool>& keep = kept_keys_[raw(label.key)];
      if (!keep) keep = keeps_label(batch.at(label.key));
      if (!*keep) continue;
      if (const std::string& name = batch.at(label.key);
          options_.keeps_value && options_.extra_labels.contains(name) &&
          !options_.keeps_value(name, label_text(batch, label)))
        continue;
      into.push_back(
          {copy(batch, label.key), copy(batch, label.text), label.number, copy(batch, label.unit)});
    }
  }

  void add_samples(const Profile& batch, const std::vector<LocationId>& locations,
                   const std::vector<std::int64_t>& covered) {
    std::vector<LocationId> stack;
    std::vector<SampleLabel> labels;
    const std::vector<SampleLabel> shared = process_labels(batch.extension->process);
    const bool has_pids = options_.extra_labels.contains(kPidLabel);
    std::vector<Timeline::Target> targets(batch.samples.size());
    const std::vector<double> variances =
        merged_.kind.stores_durations ? wait_variances(batch) : std::vector<double>{};
    for (std::size_t index = 0; index < batch.samples.size(); ++index) {
      const Sample& sample = batch.samples[index];
      const std::int64_t count = sample.values.front();
      const std::int64_t kept = std::max<std::int64_t>(count - covered[index], 0);
      // The service's own samples stay whole: they are its CPU time.
      const bool host = is_of_host(batch, sample);
      if (host && kept == 0) continue;

      stack.clear();
      for (const LocationId id : sample.locations) stack.push_back(locations[raw(id)]);
      const std::uint32_t child = has_pids ? child_of(batch, sample) : 0;
      labels = child == 0 ? shared : process_labels(batch.extension->process, child);
      copy_kept_labels(batch, sample, labels);
      if (has_only_estimates(batch) && options_.extra_labels.contains(key::kSpanId) &&
          !options_.keeps_value)
        labels.push_back({builder_.string(key::kEstimated), builder_.string("yes")});
      const std::int64_t scale = stands_for(batch, sample);
      const std::uint32_t target = builder_.sample(stack, labels);
      std::vector<std::int64_t>& values = builder_.profile().samples[target].values;
      for (std::size_t type = 0; type < std::min(values.size(), sample.values.size()); ++type) {
        const std::int64_t value = std::min(sample.values[type], INT64_MAX / scale) * scale;
        values[type] = saturating_sum(values[type], host ? portion(value, kept, count) : value);
      }
      merged_.for_programs.resize(builder_.profile().samples.size());
      const std::int64_t kept_weight = portion(sample.values.back(), kept, count);
      merged_.for_programs[target] += {kept, kept_weight};
      if (!variances.empty()) {
        merged_.variances.resize(merged_.for_programs.size());
        merged_.variances[target] += variances[index];
      }
      targets[index] = {target, host ? kept_weight : sample.values.back()};
    }
    if (options_.timeline) merged_.timeline.add(batch, targets);
  }

  ProfileBuilder builder_;
  /// These two are indexed by the current batch's string ids, and filled when first needed.
  std::vector<StringId> string_ids_;
  std::vector<std::optional<bool>> kept_keys_;
  MergedProfile merged_;
  MergeOptions options_;
  std::map<std::string, HostCoverage> counter_coverage_;
  std::map<std::string, HostCoverage> coverage_;  ///< By boot id.
};

Merger::Merger(MergeOptions options) : tables_{std::make_unique<Tables>(std::move(options))} {}
Merger::~Merger() = default;

bool Merger::must_be_added_last(const Profile& batch) {
  const std::vector<ProgramRecord>& programs = batch.extension->programs;
  return !samples_host(batch) &&
         std::any_of(programs.begin(), programs.end(),
                     [](const ProgramRecord& at) { return at.mapping != MappingId{}; });
}

void Merger::add(const Profile& batch) { tables_->add(batch); }

MergedProfile Merger::finish() && { return std::move(*tables_).finish(); }

}  // namespace sideband::tool
