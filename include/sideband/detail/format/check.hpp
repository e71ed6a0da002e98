#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sideband/detail/format/model.hpp"
#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Checks a decoded batch, so that readers may follow its references and add its numbers unchecked.
class BatchChecker {
 public:
  /// The batch has an extension.
  static Result<void> check(const Profile& batch) {
    BatchChecker checker{batch, batch.samples.size(), batch.locations.size()};
    for (const Location& location : batch.locations) checker.check_next(location);
    for (const Sample& sample : batch.samples) checker.check_next(sample);
    return checker.outcome();
  }

  /// For a batch whose two long tables are passed an entry at a time.
  BatchChecker(const Profile& batch, std::size_t samples, std::size_t locations) noexcept
      : batch_{&batch}, samples_{samples}, locations_{locations} {
    check_tables();
    check_extension(*batch.extension);
  }

  void check_next(const Location& location) noexcept {
    require(raw(location.id) == ++locations_seen_, "id");
    if (location.mapping != MappingId{}) require_entry(location.mapping, batch_->mappings.size());
    require(!location.lines.empty(), "location");
    for (const Line& line : location.lines) require_entry(line.function, batch_->functions.size());
  }

  void check_next(const Sample& sample) noexcept {
    require(sample.values.size() == batch_->sample_types.size(), "number of values");
    for (const std::int64_t value : sample.values) require_amounts({Nanos{value}});
    for (const LocationId id : sample.locations) require_entry(id, locations_);
    for (const SampleLabel& label : sample.labels)
      require_strings({label.key, label.text, label.unit});
  }

  Result<void> outcome() const {
    if (problem_ == nullptr) return {};
    return Error{concat("it has a wrong ", problem_), EBADMSG};
  }

 private:
  /// Three days of 1024 CPUs, and far from overflow.
  static constexpr std::int64_t kMaxValue = std::int64_t{1} << 58U;

  void require(bool holds, const char* what) noexcept {
    if (!holds && problem_ == nullptr) problem_ = what;
  }

  void require_strings(std::initializer_list<StringId> ids) noexcept {
    for (const StringId id : ids) require(raw(id) < batch_->strings.size(), "string index");
  }

  void require_amounts(std::initializer_list<Nanos> amounts) noexcept {
    for (const Nanos amount : amounts) {
      require(amount.count() >= 0 && amount.count() <= kMaxValue, "duration");
    }
  }

  template <class Id>
  void require_entry(Id id, std::size_t table_size) noexcept {
    require(raw(id) >= 1 && raw(id) <= table_size, "reference");
  }

  template <class Entry>
  void require_dense(const std::vector<Entry>& table) noexcept {
    std::uint32_t expected = 0;
    for (const Entry& entry : table) require(raw(entry.id) == ++expected, "id");
  }

  void check_tables() noexcept {
    const Profile& batch = *batch_;
    require(!batch.strings.empty() && batch.strings.front().empty(), "string table");
    require(batch.time.count() >= 0 && batch.time.count() < INT64_MAX - kMaxValue, "time");
    require(batch.extension->host.boot_time.count() < INT64_MAX - kMaxValue, "boot time");
    require_amounts({batch.duration});
    require_dense(batch.mappings);
    require_dense(batch.functions);
    require_strings({batch.period_type.type, batch.period_type.unit});
    for (const ValueType& type : batch.sample_types) require_strings({type.type, type.unit});
    for (const Mapping& mapping : batch.mappings) require_strings({mapping.file, mapping.build_id});
    for (const Function& function : batch.functions) {
      require_strings({function.name, function.system_name, function.file});
    }
    const ProfileKind* const kind = find_kind(batch.extension->kind);
    require(kind != nullptr ? batch.sample_types.size() == kind->value_count()
                            : !batch.sample_types.empty(),
            "list of sample types");
  }

  void check_extension(const Extension& extension) noexcept {
    const Profile& batch = *batch_;
    const Health& health = extension.health;
    require_amounts(
        {health.sampled_cpu, health.process_user_cpu, health.process_system_cpu, health.agent_cpu});
    for (const UnsampledCpu& gap : health.unsampled) require_amounts({gap.cpu});
    require(extension.mapping_kinds.size() == batch.mappings.size(), "list of mapping kinds");
    require(extension.times.samples.size() == extension.times.gaps_micros.size(), "list of times");
    const std::vector<std::uint64_t>& waits = extension.times.waits_micros;
    require(waits.empty() || waits.size() == extension.times.samples.size(), "list of waits");
    for (const std::uint64_t wait : waits) require(wait <= kMaxValue / 1000, "wait");
    for (const std::uint32_t sample : extension.times.samples) {
      require(sample < samples_, "sample index");
    }
    auto micros_left = static_cast<std::uint64_t>(batch.duration.count() / 1000);
    for (const std::uint64_t gap : extension.times.gaps_micros) {
      require(gap <= micros_left, "sample time");
      micros_left -= gap;
    }
    require(extension.sequence < static_cast<std::uint64_t>(kMaxValue), "sequence number");
    for (const ProgramRecord& program : extension.programs) {
      if (program.mapping != MappingId{}) require_entry(program.mapping, batch.mappings.size());
      require_amounts({program.info.load_time, program.unload_time,
                       program.counters.value_or(RunCounters{}).time});
    }
    for (const ProbeRecord& probe : extension.probes)
      require_amounts({probe.covered, probe.paused});
    for (const SourceText& source : extension.source_texts) {
      require_entry(source.location, locations_);
      require_strings({source.text});
    }
  }

  const Profile* batch_;
  std::size_t samples_;
  std::size_t locations_;
  std::size_t locations_seen_ = 0;
  const char* problem_ = nullptr;
};

}  // namespace sideband::detail
