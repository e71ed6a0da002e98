#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <numeric>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/batch_timer.hpp"
#include "sideband/detail/format/profile_builder.hpp"
#include "sideband/detail/symbols/symbolizer.hpp"

namespace sideband::detail {

/// A symbolized batch. Its extension still lacks health and identity.
struct AssembledBatch {
  Profile profile;
  /// One for each of the first program records: the sampled ones. They belong to the sample log.
  std::vector<const Program*> programs;

  /// Adds records of programs to those of the sampled ones.
  void add_programs(std::vector<ProgramRecord> listed) {
    std::vector<ProgramRecord>& records = profile.extension->programs;
    for (ProgramRecord& sampled : records) {
      const auto same = std::find_if(listed.begin(), listed.end(), [&](const ProgramRecord& at) {
        return at.info.id == sampled.info.id;
      });
      if (same == listed.end()) continue;
      same->mapping = sampled.mapping;
      same->info = std::move(sampled.info);
      sampled = std::move(*same);
      listed.erase(same);
    }
    std::move(listed.begin(), listed.end(), std::back_inserter(records));
  }
};

/// Turns a sample log into a profile.
class BatchAssembler {
 public:
  static AssembledBatch assemble(const CapturedBatch& batch, const TimeSpan& span,
                                 const std::vector<ServiceLabel>& labels, Symbolizer& symbolizer) {
    const SampleLog& log = batch.samples;
    BatchAssembler assembler;
    assembler.describe(batch, span);
    assembler.add_main_mapping(log);
    std::vector<LocationId> locations(log.frames().size());
    std::vector<bool> calls(locations.size());
    for (const SampleLog::Stack& stack : log.stacks()) {
      for (std::size_t depth = 1; depth < stack.depth; ++depth)
        calls[log.frames_of(stack)[depth]] = true;
    }
    std::map<std::pair<std::uint32_t, std::uint64_t>, std::string_view> late;
    for (const LateName& name : batch.late_names) late[{name.pid, name.address}] = name.name;
    assembler.builder_.extension().late_names = batch.late_names;
    for (const std::uint32_t index : frames_by_address(log)) {
      const Frame& frame = log.frames()[index];
      Symbol symbol = symbolizer.resolve(frame, calls[index]);
      if (frame.module() != nullptr && frame.module()->is_generated() &&
          symbol.system_name.empty()) {
        const auto name = late.find({raw(frame.module()->process), frame.address()});
        if (name != late.end()) symbol.name = symbol.system_name = name->second;
      }
      locations[index] = assembler.add_location(frame, symbol);
    }
    const std::vector<std::uint32_t> order = stacks_from_root(log, locations);
    assembler.add_samples(log, order, locations, labels);
    assembler.add_times(log.hits(), order, span, batch.kind->stores_durations);
    return {std::move(assembler.builder_.profile()), std::move(assembler.programs_)};
  }

 private:
  // Neighbours in these two orders are alike, so the batch compresses a sixth better.

  /// The service's own code comes first, since time may run out at exit.
  static std::vector<std::uint32_t> frames_by_address(const SampleLog& log) {
    std::vector<std::tuple<Frame::Kind, std::uint64_t, std::uint64_t, std::uint32_t>> keys;
    keys.reserve(log.frames().size());
    for (const Frame& frame : log.frames()) {
      const Module* const module = frame.module();
      keys.emplace_back(frame.kind(),
                        module != nullptr && !module->is_main ? raw(module->id) + 1 : 0,
                        frame.address(), static_cast<std::uint32_t>(keys.size()));
    }
    std::sort(keys.begin(), keys.end());
    std::vector<std::uint32_t> order;
    order.reserve(keys.size());
    for (const auto& key : keys) order.push_back(std::get<3>(key));
    return order;
  }

  static std::vector<std::uint32_t> stacks_from_root(const SampleLog& log,
                                                     const std::vector<LocationId>& locations) {
    std::vector<std::uint32_t> order(log.stacks().size());
    std::iota(order.begin(), order.end(), 0U);
    std::sort(order.begin(), order.end(), [&](std::uint32_t left, std::uint32_t right) {
      const auto first = log.frames_of(log.stacks()[left]);
      const auto second = log.frames_of(log.stacks()[right]);
      const auto [one, other] =
          std::mismatch(first.rbegin(), first.rend(), second.rbegin(), second.rend());
      if (one == first.rend() || other == second.rend())
        return std::pair{first.size(), left} < std::pair{second.size(), right};
      return std::pair{locations[*one], *one} < std::pair{locations[*other], *other};
    });
    return order;
  }

  void describe(const CapturedBatch& batch, const TimeSpan& span) {
    builder_.set_kind(*batch.kind);
    Profile& profile = builder_.profile();
    profile.period = batch.period;
    profile.time = to_wall(span.start).time_since_epoch();
    profile.duration = span.end - span.start;
  }

  /// pprof takes the first mapping for the executable.
  void add_main_mapping(const SampleLog& log) {
    for (const Frame& frame : log.frames()) {
      if (frame.module() == nullptr || !frame.module()->is_main) continue;
      add_mapping(frame, module_range(*frame.module(), frame.address()));
      return;
    }
  }

  MappingId add_mapping(const Frame& frame, const CodeRange& range) {
    if (range.file.empty()) return {};
    Mapping mapping{.start = range.start,
                    .limit = range.end,
                    .file_offset = range.file_offset,
                    .file = builder_.string(range.file),
                    .build_id = builder_.string(range.build_id),
                    .has_functions = true};
    const Program* const program = frame.program();
    if (program == nullptr) {
      const bool kernel = frame.kind() != Frame::Kind::native;
      return builder_.mapping(mapping, kernel ? CodeKind::kernel : CodeKind::user);
    }
    mapping.has_filenames = mapping.has_line_numbers = !program->lines.empty();
    const std::size_t known = builder_.profile().mappings.size();
    const MappingId id = builder_.mapping(mapping, CodeKind::bpf);
    if (raw(id) > known) {
      builder_.extension().programs.push_back({program->info, id, {}});
      programs_.push_back(program);
    }
    return id;
  }

  /// Most frames are in the same range as the one before.
  MappingId mapping_of(const Frame& frame, const CodeRange& range) {
    if (frame.kind() != Frame::Kind::native && frame.kind() != Frame::Kind::kernel)
      return add_mapping(frame, range);
    const std::tuple key{frame.kind(), frame.module(), range.start, range.end};
    if (std::exchange(last_range_, key) != key) last_mapping_ = add_mapping(frame, range);
    return last_mapping_;
  }

  LocationId add_location(const Frame& frame, const Symbol& symbol) {
    const MappingId mapping = mapping_of(frame, symbol.range);
    lines_.clear();
    for (const InlinedCall& call : symbol.inlined) {
      lines_.push_back(
          {builder_.function(call.name, call.system_name, call.source.file, call.source.start_line),
           call.source.line, call.source.column});
    }
    lines_.push_back({builder_.function(symbol.name, symbol.system_name, symbol.source.file,
                                        symbol.source.start_line),
                      symbol.source.line, symbol.source.column});
    if (frame.program() == nullptr && !symbol.source.file.empty()) {
      Mapping& known = builder_.profile().mappings[raw(mapping) - 1];
      known.has_inline_frames =
          !symbol.lacks_inlined && (known.has_inline_frames || !known.has_line_numbers);
      known.has_filenames = known.has_line_numbers = true;
    }
    return builder_.location(mapping, frame.address(), lines_, symbol.source.text);
  }

  /// The log's stacks are distinct already, so sample `n` is stack `order[n]`.
  void add_samples(const SampleLog& log, const std::vector<std::uint32_t>& order,
                   const std::vector<LocationId>& locations,
                   const std::vector<ServiceLabel>& service_labels) {
    const SampleLabel self{builder_.string(key::kScope), builder_.string(key::kSelf)};
    const SampleLabel host{self.key, builder_.string(key::kHost)};
    const StringId thread_name = builder_.string(key::kThreadName);
    const StringId thread_id = builder_.string(key::kThreadId);
    const StringId id_unit = builder_.string("id");

    std::vector<Sample>& samples = builder_.profile().samples;
    samples.reserve(log.stacks().size());
    for (const std::uint32_t index : order) {
      const SampleLog::Stack& stack = log.stacks()[index];
      Sample& sample = samples.emplace_back();
      sample.locations.reserve(stack.depth);
      for (const std::uint32_t frame : log.frames_of(stack)) {
        sample.locations.push_back(locations[frame]);
      }
      sample.values = {stack.count, stack.value};
      sample.values.resize(builder_.profile().sample_types.size());
      const bool own = stack.owner.scope() == Scope::self;
      sample.labels.reserve(3 + service_labels.size());
      sample.labels.push_back(own ? self : host);
      sample.labels.push_back({thread_name, builder_.string(stack.owner.name())});
      if (own) sample.labels.push_back({thread_id, {}, raw(stack.owner.thread()), id_unit});
      if (const TaskId child = stack.owner.child(); child != TaskId{})
        sample.labels.push_back({builder_.string(key::kPid), {}, raw(child), id_unit});
      for (const auto& [name, value] : log.labels()[stack.labels]) {
        sample.labels.push_back({builder_.string(name), builder_.string(value)});
      }
      for (const ServiceLabel& label : service_labels) {
        const StringId name = builder_.string(label.key);
        const auto same_key = [&](const SampleLabel& at) { return at.key == name; };
        if (std::none_of(sample.labels.begin(), sample.labels.end(), same_key))
          sample.labels.push_back(
              {name, builder_.string(log.labels().value_or(stack.labels, label.key, label.value))});
      }
    }
  }

  /// A sample that waited for the side band may be older than its batch, and then gets the batch's
  /// start.
  void add_times(std::vector<SampleLog::Hit> hits, const std::vector<std::uint32_t>& order,
                 const TimeSpan& span, bool with_durations) {
    std::vector<std::uint32_t> sample_of(order.size());
    for (std::uint32_t sample = 0; sample < order.size(); ++sample)
      sample_of[order[sample]] = sample;
    std::sort(hits.begin(), hits.end(),
              [](const auto& left, const auto& right) { return left.time < right.time; });
    SampleTimes& times = builder_.extension().times;
    std::int64_t previous = 0;
    for (const SampleLog::Hit& hit : hits) {
      const Nanos since_start = std::clamp(hit.time, span.start, span.end) - span.start;
      const std::int64_t micros =
          std::chrono::floor<std::chrono::microseconds>(since_start).count();
      times.samples.push_back(sample_of[hit.stack]);
      times.gaps_micros.push_back(static_cast<std::uint64_t>(micros - previous));
      previous = micros;
      if (with_durations)
        times.waits_micros.push_back(static_cast<std::uint64_t>((hit.value + 500) / 1000));
    }
  }

  ProfileBuilder builder_;
  std::optional<std::tuple<Frame::Kind, const Module*, std::uint64_t, std::uint64_t>> last_range_;
  MappingId last_mapping_{};
  std::vector<Line> lines_;
  std::vector<const Program*> programs_;
};

}  // namespace sideband::detail
