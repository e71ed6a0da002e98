#pragma once

#include <chrono>
#include <concepts>
#include <optional>
#include <type_traits>
#include <vector>

#include "sideband/detail/format/model.hpp"

// The protobuf field numbers, for the encoder and the decoder alike. Stored recordings depend on
// them: add new numbers, and never change or reuse one. docs/sideband.proto says the same to other
// tools.

namespace sideband::detail {

/// `T`, const for the encoder and mutable for the decoder.
template <class Given, class T>
concept Is = std::same_as<std::remove_const_t<Given>, T>;

/// Stored as a varint.
template <class T>
concept Scalar = std::integral<T> || std::is_enum_v<T> || std::same_as<T, Nanos>;

void fields(Is<ValueType> auto& message, auto&& field) {
  field(1, message.type);
  field(2, message.unit);
}

void fields(Is<SampleLabel> auto& message, auto&& field) {
  field(1, message.key);
  field(2, message.text);
  field(3, message.number);
  field(4, message.unit);
}

void fields(Is<Sample> auto& message, auto&& field) {
  field(1, message.locations);
  field(2, message.values);
  field(3, message.labels);
}

void fields(Is<Mapping> auto& message, auto&& field) {
  field(1, message.id);
  field(2, message.start);
  field(3, message.limit);
  field(4, message.file_offset);
  field(5, message.file);
  field(6, message.build_id);
  field(7, message.has_functions);
  field(8, message.has_filenames);
  field(9, message.has_line_numbers);
  field(10, message.has_inline_frames);
}

void fields(Is<Line> auto& message, auto&& field) {
  field(1, message.function);
  field(2, message.line);
  field(3, message.column);
}

void fields(Is<Location> auto& message, auto&& field) {
  field(1, message.id);
  field(2, message.mapping);
  field(3, message.address);
  field(4, message.lines);
}

void fields(Is<Function> auto& message, auto&& field) {
  field(1, message.id);
  field(2, message.name);
  field(3, message.system_name);
  field(4, message.file);
  field(5, message.start_line);
}

void fields(Is<Profile> auto& message, auto&& field) {
  field(1, message.sample_types);
  field(2, message.samples);
  field(3, message.mappings);
  field(4, message.locations);
  field(5, message.functions);
  field(6, message.strings);
  field(9, message.time);
  field(10, message.duration);
  field(11, message.period_type);
  field(12, message.period);
  field(13, message.comments);
  field(1000, message.extension);
}

void fields(Is<BatchHead> auto& message, auto&& field) { field(1000, message.extension); }

void fields(Is<Extension> auto& message, auto&& field) {
  field(1, message.version);
  field(2, message.kind);
  field(3, message.boot_id);
  field(4, message.instance);
  field(5, message.sequence);
  field(6, message.health);
  field(7, message.host);
  field(8, message.process);
  field(9, message.times);
  field(10, message.programs);
  field(11, message.mapping_kinds);
  field(12, message.source_texts);
  field(13, message.probes);
  field(14, message.late_names);
  field(15, message.memory);
}

void fields(Is<ProcessMemory> auto& message, auto&& field) {
  field(1, message.pid);
  field(2, message.resident_bytes);
  field(3, message.anonymous_bytes);
}

void fields(Is<LateName> auto& message, auto&& field) {
  field(1, message.pid);
  field(2, message.address);
  field(3, message.name);
  field(4, message.since);
}

void fields(Is<ProbeRecord> auto& message, auto&& field) {
  field(1, message.name);
  field(2, message.definition);
  field(3, message.sites);
  field(4, message.arguments);
  field(5, message.covered);
  field(6, message.paused);
}

void fields(Is<ReasonCount> auto& message, auto&& field) {
  field(1, message.reason);
  field(2, message.count);
}

void fields(Is<UnsampledCpu> auto& message, auto&& field) {
  field(1, message.reason);
  field(2, message.process);
  field(3, message.pid);
  field(4, message.cpu);
}

void fields(Is<UploadHealth> auto& message, auto&& field) {
  field(1, message.delivered);
  field(2, message.failed_tries);
  field(3, message.dropped);
}

void fields(Is<Health> auto& message, auto&& field) {
  field(1, message.sampler);
  field(2, message.event);
  field(3, message.io);
  field(4, message.bpf);
  field(5, message.kernel_sampled);
  field(6, message.rate_asked);
  field(7, message.rate_achieved);
  field(8, message.samples);
  field(9, message.host_samples);
  field(10, message.samples_lost);
  field(11, message.stacks_cut);
  field(12, message.gaps);
  field(13, message.sampled_cpu);
  field(14, message.process_user_cpu);
  field(15, message.process_system_cpu);
  field(16, message.agent_cpu);
  field(17, message.notes);
  field(18, message.host_sampler);
  field(19, message.bpf_counters);
  field(20, message.uploads);
  field(21, message.arrangement);
  field(22, message.unsampled);
}

void fields(Is<HostInfo> auto& message, auto&& field) {
  field(1, message.hostname);
  field(2, message.kernel);
  field(3, message.machine);
  field(4, message.cpu_model);
  field(5, message.cpus);
  field(6, message.boot_time);
}

void fields(Is<ServiceLabel> auto& message, auto&& field) {
  field(1, message.key);
  field(2, message.value);
}

void fields(Is<ProcessInfo> auto& message, auto&& field) {
  field(1, message.service);
  field(2, message.pid);
  field(3, message.executable);
  field(4, message.agent_version);
  field(5, message.labels);
}

void fields(Is<SampleTimes> auto& message, auto&& field) {
  field(1, message.samples);
  field(2, message.gaps_micros);
  field(3, message.waits_micros);
}

void fields(Is<SourceText> auto& message, auto&& field) {
  field(1, message.location);
  field(2, message.text);
}

void fields(Is<ProgramRecord> auto& message, auto&& field) {
  field(1, message.info);
  field(2, message.mapping);
  field(3, message.parts);
  field(4, message.unload_time);
  field(5, message.loader);
  field(6, message.holders);
  field(7, message.counters);
}

void fields(Is<ProgramInfo> auto& message, auto&& field) {
  field(1, message.id);
  field(2, message.load_time);
  field(3, message.info_read);
  field(4, message.name);
  field(5, message.kernel_name);
  field(6, message.tag);
  field(7, message.type);
  field(8, message.type_name);
  field(9, message.gpl_compatible);
  field(10, message.uid);
  field(11, message.bytes_xlated);
  field(12, message.bytes_jited);
  field(13, message.map_ids);
  field(14, message.btf_id);
  field(15, message.functions);
  field(16, message.bytes_memlock);
}

void fields(Is<BpfFunction> auto& message, auto&& field) {
  field(1, message.name);
  field(2, message.symbol);
  field(3, message.address);
  field(4, message.size);
  field(5, message.code_offset);
  field(6, message.first_instruction);
}

void fields(Is<PartKeys> auto& message, auto&& field) {
  field(1, message.machine_code);
  field(2, message.instructions);
  field(3, message.lines);
  field(4, message.btf);
  field(5, message.call_targets);
}

void fields(Is<BpfLine> auto& message, auto&& field) {
  field(1, message.code_offset);
  field(2, message.instruction);
  field(3, message.file);
  field(4, message.text);
  field(5, message.line);
  field(6, message.column);
}

void fields(Is<LineTable> auto& message, auto&& field) { field(1, message.lines); }

void fields(Is<Part> auto& message, auto&& field) {
  field(1, message.kind);
  field(2, message.key);
  field(3, message.content);
}

void fields(Is<SideRecord> auto& message, auto&& field) { field(1, message.part); }

void fields(Is<ProcessRef> auto& message, auto&& field) {
  field(1, message.pid);
  field(2, message.comm);
  field(3, message.exe);
}

void fields(Is<RunCounters> auto& message, auto&& field) {
  field(1, message.count);
  field(2, message.time);
}

void fields(Is<CallTarget> auto& message, auto&& field) {
  field(1, message.address);
  field(2, message.name);
}

void fields(Is<CallTargetTable> auto& message, auto&& field) { field(1, message.targets); }

void fields(Is<CacheEntry> auto& message, auto&& field) {
  field(1, message.boot_id);
  field(2, message.info);
  field(3, message.lines);
  field(4, message.btf);
  field(5, message.machine_code);
  field(6, message.instructions);
  field(7, message.loader);
}

}  // namespace sideband::detail
