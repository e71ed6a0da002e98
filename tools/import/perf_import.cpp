#include <cmath>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "import/import.hpp"
#include "import/perf_kernel.hpp"
#include "import/perf_programs.hpp"
#include "import/perf_tasks.hpp"
#include "import/record_sorter.hpp"
#include "model/kinds.hpp"

namespace sideband::tool {

namespace {

/// Turns the sorted records of a perf.data file into batches.
class PerfImport {
 public:
  PerfImport(const PerfFile& file, const PerfSurvey& survey, const SymbolOptions& symbols,
             const ImportSink& sink)
      : file_{file},
        survey_{survey},
        sink_{sink},
        modules_{symbols},
        tasks_{survey, modules_},
        programs_{file},
        kernel_{survey.kernel, kernel_id(survey), survey.is_from_this_boot},
        symbolizer_{kernel_.symbols(), {}},
        call_names_{kernel_.unmoved_symbols(), {}},
        warned_of_kernel_{kernel_.has_names() || !symbols.vmlinux.empty()},
        start_{survey.first_time} {}

  void add(const perf_event_header& header, Bytes body, std::uint64_t time) {
    time = std::clamp(time, start_, survey_.last_time);
    const Nanos wall = survey_.host.boot_time + Nanos{time};
    switch (header.type) {
      case PERF_RECORD_SAMPLE: return add_sample(header, body, time);
      case PERF_RECORD_MMAP:
      case PERF_RECORD_MMAP2:
        if (const auto mapping = parse_perf_mapping(header, body))
          return mapping->is_kernel ? kernel_.add_module(mapping->area)
                                    : tasks_.map(*mapping, wall);
        return;
      case PERF_RECORD_COMM:
        if (const auto comm = parse_comm(body))
          tasks_.rename(*comm, (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0);
        return;
      case PERF_RECORD_FORK:
        if (const auto task = parse_fixed<TaskRecord>(body))
          tasks_.fork(*task, (header.misc & PERF_RECORD_MISC_FORK_EXEC) == 0, wall);
        return;
      case PERF_RECORD_KSYMBOL:
      case PERF_RECORD_BPF_EVENT: return programs_.apply(header.type, body);
      case PERF_RECORD_LOST:
        return add_count(cpu_.health.samples_lost, "lost_by_perf",
                         parse_fixed<LostRecord>(body).value_or(LostRecord{}).count);
      default: return;
    }
  }

  void finish() { end_batches(survey_.last_time + 1); }

 private:
  static constexpr std::uint64_t kBatchNanos = 10'000'000'000;
  static constexpr double kMaxWeight = 1e12;

  static std::string kernel_id(const PerfSurvey& survey) {
    const auto found = survey.build_ids.find("[kernel.kallsyms]");
    return found != survey.build_ids.end() ? found->second : "";
  }

  void add_sample(const perf_event_header& header, Bytes body, std::uint64_t time) {
    const PerfEvent* const event = file_.event_of(header.type, body);
    const auto sample = event != nullptr ? parse_perf_sample(event->attr, body) : std::nullopt;
    if (!sample) return add_count(cpu_.health.samples_lost, "malformed", 1);
    if (time - start_ >= kBatchNanos || cpu_.samples.should_flush() || hits_.samples.should_flush())
      end_batches(time);

    const double nanos_per_count =
        survey_.nanos_per_count[static_cast<std::size_t>(event - file_.events().data())];
    CapturedBatch& batch = nanos_per_count > 0 ? cpu_ : hits_;
    if (const std::string_view cut = read_stack(header, event->attr, *sample); !cut.empty()) {
      frames_.push_back(Frame::truncated());
      add_count(batch.health.stacks_cut, cut, 1);
    }
    const SampleOwner owner{detail::Scope::self, sample->thread, tasks_.name_of(*sample),
                            sample->process == survey_.process ? TaskId{} : sample->process};
    const std::int64_t weight = std::llround(
        std::min(static_cast<double>(sample->period) * (nanos_per_count > 0 ? nanos_per_count : 1),
                 kMaxWeight));
    ++batch.health.samples;
    batch.health.kernel_sampled = event->attr.exclude_kernel == 0;
    if (nanos_per_count > 0) {
      batch.samples.add(frames_, owner, Instant{Nanos{time}}, weight);
      batch.health.sampled_cpu += Nanos{weight};
      if (batch.health.event.empty()) batch.health.event = event_name(*event);
      if (sample->thread == TaskId{})
        add_note(batch.health, "idle CPUs are included, as the thread swapper");
      return;
    }
    const std::string& name = *probes_.insert(event_name(*event)).first;
    const LabelSetId labels = batch.samples.labels().intern(
        std::array{LabelView{key::kProbe, name}}, {}, batch.health.gaps);
    batch.samples.add(frames_, owner, Instant{Nanos{time}}, 0, labels, weight);
  }

  /// Fills `frames_`. Returns why the stack was cut, or nothing.
  std::string_view read_stack(const perf_event_header& header, const perf_event_attr& attr,
                              const PerfSample& sample) {
    frames_.clear();
    user_chain_.clear();
    const auto add_kernel = [&](std::uint64_t address) {
      const std::optional<Frame> generated = programs_.find(address, !frames_.empty());
      frames_.push_back(generated ? *generated : kernel_.frame(address));
    };
    std::uint64_t context = 0;
    for (ByteReader chain{sample.chain}; !chain.rest().empty();) {
      const auto address = chain.read<std::uint64_t>();
      if (address >= PERF_CONTEXT_MAX) {
        context = address;
      } else if (context == PERF_CONTEXT_KERNEL) {
        add_kernel(address);
      } else if (context == PERF_CONTEXT_USER) {
        user_chain_.push_back(arch::plain_return_address(address));
      }
    }
    if (frames_.empty() && user_chain_.empty()) {
      if ((header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL) {
        add_kernel(sample.address);
      } else {
        user_chain_.push_back(sample.address);
      }
    }
    return tasks_.read_stack(attr, sample, user_chain_, frames_);
  }

  void end_batches(std::uint64_t end) {
    const Nanos length{std::min(end - start_, kBatchNanos)};
    for (const std::string& name : probes_)
      hits_.probes.push_back({name, concat("perf -e ", name), 1, {}, length});
    if (Health& health = cpu_.health; health.samples != 0) {
      cpu_.period = std::max<std::int64_t>(
          health.sampled_cpu.count() / static_cast<std::int64_t>(health.samples), 1);
      health.rate_asked =
          static_cast<std::uint32_t>(std::lround(rate_over(health.samples, health.sampled_cpu)));
      for (const std::string& note : survey_.notes) add_note(health, note);
    } else {
      hits_.health.samples_lost = health.samples_lost;
    }
    for (CapturedBatch* const batch : {&cpu_, &hits_}) {
      if (batch->health.samples != 0) write(*batch, length);
      *batch = {batch->kind};
    }
    start_ = end;
  }

  void look_at_frames(CapturedBatch& batch) {
    for (const Frame& frame : batch.samples.frames()) {
      const Module* const module = frame.module();
      modules_.warn_if_missing(module, sink_);
      if (frame.kind() == Frame::Kind::kernel && !std::exchange(warned_of_kernel_, true))
        sink_.warn(
            "the kernel's code has no names: import as root on the machine that recorded it, or "
            "pass that kernel's image with --vmlinux, or unpack "
            "the output of perf archive in ~/.debug");
      if (module == nullptr || !module->is_generated()) continue;
      if (std::string name = tasks_.generated_name(module->process, frame.address()); !name.empty())
        batch.late_names.push_back({raw(module->process), frame.address(), std::move(name)});
    }
  }

  void write(CapturedBatch& batch, Nanos length) {
    look_at_frames(batch);
    const Instant start{Nanos{start_}};
    AssembledBatch assembled =
        BatchAssembler::assemble(batch, {start, start + length}, {}, symbolizer_);
    if (is_cpu(batch.kind->id) && !std::exchange(has_listed_programs_, true))
      assembled.add_programs(programs_.records());
    assembled.profile.time = survey_.host.boot_time + Nanos{start_};
    Extension& extension = *assembled.profile.extension;
    extension.late_names.clear();
    extension.health = std::move(batch.health);
    extension.health.sampler = "perf";
    extension.health.bpf = "self";
    extension.probes = std::move(batch.probes);
    extension.host = survey_.host;
    extension.process = {survey_.name, raw(survey_.process), tasks_.executable(), {}, {}};
    sink_.add(std::move(assembled), call_names_);
  }

  const PerfFile& file_;
  const PerfSurvey& survey_;
  const ImportSink& sink_;
  RecordedModules modules_;
  PerfTasks tasks_;
  PerfPrograms programs_;
  PerfKernel kernel_;
  Symbolizer symbolizer_;
  Symbolizer call_names_;
  bool warned_of_kernel_;
  bool has_listed_programs_ = false;

  std::uint64_t start_;  ///< Of the batches, on perf's clock.
  CapturedBatch cpu_{&kCpuKind};
  CapturedBatch hits_{&kProbeKind};  ///< Of the events that are not CPU time.
  std::set<std::string> probes_;
  std::vector<Frame> frames_;
  std::vector<std::uint64_t> user_chain_;
};

}  // namespace

Result<void> import_perf(const ForeignFile& file, const SymbolOptions& symbols,
                         const ImportSink& sink) {
  auto perf = PerfFile::open(file.bytes);
  if (!perf) return perf.error();
  const PerfSurvey survey = survey_perf_file(*perf, file.written);
  if (survey.samples == 0)
    return Error{concat("it has no samples", survey.damage.empty() ? "" : ": ", survey.damage)};
  if (perf->is_unfinished())
    sink.warn("perf did not finish it, so its last samples and its build ids are missing");
  else if (!survey.damage.empty())
    sink.warn(survey.damage);

  PerfImport batches{*perf, survey, symbols, sink};
  RecordSorter sorter{[&](const perf_event_header& header, Bytes body, std::uint64_t time) {
    batches.add(header, body, time);
  }};
  static_cast<void>(
      perf->read_records([&](const perf_event_header& header, Bytes body, bool lasts) {
        if (header.type == PerfFile::kFinishedRound) sorter.end_round();
        if (header.type >= PerfFile::kFirstOwnType) return;
        const PerfEvent* const event = perf->event_of(header.type, body);
        sorter.add(header, body, lasts,
                   event != nullptr ? time_of_record(event->attr, header.type, body) : 0);
      }));
  sorter.finish();
  batches.finish();
  return {};
}

}  // namespace sideband::tool
