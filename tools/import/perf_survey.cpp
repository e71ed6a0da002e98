#include "import/perf_survey.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "import/perf_sample.hpp"
#include "sideband/detail/output/identity.hpp"
#include "util/numbers.hpp"

namespace sideband::tool {

namespace {

using Feature = PerfFile::Feature;

constexpr std::uint64_t kMaxTime = std::uint64_t{1} << 62U;

bool is_clock(const perf_event_attr& attr) noexcept {
  return attr.type == PERF_TYPE_SOFTWARE &&
         (attr.config == PERF_COUNT_SW_CPU_CLOCK || attr.config == PERF_COUNT_SW_TASK_CLOCK);
}

/// The upper half of the number chooses among the kinds of core of a hybrid CPU.
bool is_cycles(const perf_event_attr& attr) noexcept {
  return attr.type == PERF_TYPE_HARDWARE && (attr.config & UINT32_MAX) == PERF_COUNT_HW_CPU_CYCLES;
}

class Surveyor {
 public:
  explicit Surveyor(PerfFile& file) noexcept : file_{&file} {}

  PerfSurvey run(Nanos written) && {
    const auto read = file_->read_records(
        [this](const perf_event_header& header, Bytes body, bool /*lasts*/) { add(header, body); });
    survey_.damage = read.error().message;
    for (ByteReader ids{file_->feature(Feature::build_ids)}; !ids.rest().empty();) {
      const auto header = ids.read<perf_event_header>();
      add_build_id(header, ids.take(header.size - sizeof header));
    }
    describe_host(written);
    choose_name();
    weigh_events();
    return std::move(survey_);
  }

 private:
  static constexpr std::string_view kCommandBeforeExec = "perf-exec";
  static constexpr std::size_t kMaxPeriods = 100'000;

  void add(const perf_event_header& header, Bytes body) {
    if (header.type == PerfFile::kBuildId) add_build_id(header, body);
    if (header.type == PERF_RECORD_SAMPLE) add_sample(body);
    if (const auto comm = header.type == PERF_RECORD_COMM ? parse_comm(body) : std::nullopt) {
      // A command may only say how long perf is to watch other processes.
      const bool is_own_command = survey_.name == kCommandBeforeExec;
      const bool is_watched = survey_.samples == 0 && time_of(header, body) == 0 &&
                              (header.misc & PERF_RECORD_MISC_COMM_EXEC) == 0 &&
                              comm->name != kCommandBeforeExec;
      if (survey_.process == TaskId{} || (is_own_command && is_watched)) {
        survey_.process = comm->process;
        survey_.name.clear();
      }
      if (comm->thread == survey_.process &&
          (survey_.name.empty() || (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0))
        survey_.name = comm->name.substr(0, 16);
      if (is_watched && comm->process != survey_.process) survey_.is_system_wide = true;
    }
    if (header.type != PERF_RECORD_MMAP && header.type != PERF_RECORD_MMAP2) return;
    const auto mapping = parse_perf_mapping(header, body);
    if (!mapping || !mapping->is_kernel || !mapping->area.path.starts_with("[kernel.kallsyms]"))
      return;
    survey_.kernel = mapping->area;
    if (!mapping->build_id.empty()) survey_.build_ids["[kernel.kallsyms]"] = mapping->build_id;
  }

  [[nodiscard]] std::uint64_t time_of(const perf_event_header& header, Bytes body) const {
    const PerfEvent* const event = file_->event_of(header.type, body);
    return event != nullptr ? time_of_record(event->attr, header.type, body) : 0;
  }

  void add_sample(Bytes body) {
    const PerfEvent* const event = file_->event_of(PERF_RECORD_SAMPLE, body);
    const auto sample = event != nullptr ? parse_perf_sample(event->attr, body) : std::nullopt;
    if (!sample) return;
    const std::uint64_t time =
        std::min(time_of_record(event->attr, PERF_RECORD_SAMPLE, body), kMaxTime);
    survey_.first_time = survey_.samples++ == 0 ? time : std::min(survey_.first_time, time);
    survey_.last_time = std::max(survey_.last_time, time);
    std::vector<std::uint64_t>& periods =
        periods_[static_cast<std::size_t>(event - file_->events().data())];
    if (periods.size() < kMaxPeriods) periods.push_back(sample->period);
  }

  /// A path that had two builds during the recording gets none.
  void add_build_id(const perf_event_header& header, Bytes body) {
    constexpr unsigned kHasLength = 1U << 15U;
    constexpr std::size_t kLongest = 20;
    ByteReader reader{body};
    reader.take(4);
    const Bytes id = reader.take(24);
    if (!reader.ok()) return;
    const std::size_t length =
        (header.misc & kHasLength) != 0 ? load<std::uint8_t>(id, kLongest) : kLongest;
    const std::string text = hex_bytes(id.substr(0, std::min(length, kLongest)));
    const auto entry =
        survey_.build_ids.try_emplace(std::string{until_nul(reader.rest())}, text).first;
    if (entry->second != text) entry->second.clear();
  }

  /// Only `perf record -k` stores the time of day. Otherwise the last sample is taken to be as old
  /// as the file.
  void describe_host(Nanos written) {
    const HostInfo here = read_host_info();
    HostInfo& host = survey_.host;
    ByteReader cpus{file_->feature(Feature::cpus)};
    cpus.take(4);
    host = {file_->text(Feature::hostname), file_->text(Feature::kernel),
            file_->text(Feature::machine), file_->text(Feature::cpu_model),
            cpus.read<std::uint32_t>()};
    // An unfinished file does not say where it is from. Inodes and the kernel's address will tell.
    survey_.is_from_here =
        host.hostname.empty() || (host.hostname == here.hostname && host.kernel == here.kernel);
    if (host.machine.empty()) host.machine = here.machine;

    ByteReader clock{file_->feature(Feature::clock)};
    clock.take(8);
    const auto wall = clock.read<std::uint64_t>();
    const auto own = clock.read<std::uint64_t>();
    const bool has_clock = clock.ok() && wall < kMaxTime && own <= wall;
    host.boot_time =
        has_clock ? Nanos{wall - own} : std::max(written - Nanos{survey_.last_time}, Nanos{});
    survey_.is_from_this_boot =
        survey_.is_from_here && host.boot_time + Nanos{survey_.first_time} > here.boot_time;
  }

  void choose_name() {
    if (survey_.is_system_wide) {
      survey_.name = "system";
      survey_.process = {};
    }
    if (survey_.name.empty()) survey_.name = "perf";
  }

  void weigh_events() {
    const std::vector<PerfEvent>& events = file_->events();
    survey_.nanos_per_count.resize(events.size());
    std::set<std::uint64_t> cores;
    for (auto& [index, periods] : periods_) {
      const perf_event_attr& attr = events[index].attr;
      if (is_clock(attr) && cores.empty()) {
        survey_.nanos_per_count[index] = 1;
        return;
      }
      if (!is_cycles(attr) || !cores.insert(attr.config).second) continue;
      // At a fixed rate, the kernel adjusts the period until it lasts the same time.
      const auto middle = periods.begin() + std::ssize(periods) / 2;
      std::nth_element(periods.begin(), middle, periods.end());
      const double hertz =
          attr.freq != 0 ? static_cast<double>(*middle) * static_cast<double>(attr.sample_freq) : 0;
      const bool is_known = hertz > 1e8 && hertz < 1e10;
      survey_.nanos_per_count[index] = 1e9 / (is_known ? hertz : 3e9);
      survey_.notes.push_back(concat(
          "times are converted from ", event_name(events[index]), ", at ",
          is_known ? concat("the measured ", fixed(hertz / 1e9, 2)) : "an assumed 3", " GHz"));
    }
  }

  PerfFile* file_;
  PerfSurvey survey_;
  std::map<std::size_t, std::vector<std::uint64_t>> periods_;  ///< By event.
};

}  // namespace

PerfSurvey survey_perf_file(PerfFile& file, Nanos written) { return Surveyor{file}.run(written); }

std::optional<PerfMapping> parse_perf_mapping(const perf_event_header& header, Bytes body) {
  constexpr unsigned kHasBuildId = 1U << 14U;
  ByteReader reader{body};
  PerfMapping mapping;
  MemoryArea& area = mapping.area;
  mapping.process = reader.read<TaskId>();
  reader.take(4);
  area.start = reader.read<std::uint64_t>();
  area.end = area.start + std::min(reader.read<std::uint64_t>(), ~area.start);
  area.offset = reader.read<std::uint64_t>();
  area.executable = (header.misc & PERF_RECORD_MISC_MMAP_DATA) == 0;
  if (header.type == PERF_RECORD_MMAP2) {
    const Bytes identity = reader.take(24);
    reader.take(8);  // Protection and flags.
    if (!reader.ok()) return std::nullopt;
    if ((header.misc & kHasBuildId) != 0) {
      mapping.build_id = hex_bytes(identity.substr(4, load<std::uint8_t>(identity)));
    } else {
      area.inode = load<std::uint64_t>(identity, 8);
      mapping.generation = load<std::uint64_t>(identity, 16);
    }
  }
  area.path = without_deleted_mark(until_nul(reader.rest()));
  const unsigned mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
  mapping.is_kernel = mode == PERF_RECORD_MISC_KERNEL;
  if (!reader.ok() || !area.executable || area.end == area.start ||
      (!mapping.is_kernel && mode != PERF_RECORD_MISC_USER))
    return std::nullopt;
  return mapping;
}

std::string event_name(const PerfEvent& event) {
  if (!event.name.empty()) return event.name;
  if (is_clock(event.attr)) return "cpu-clock";
  if (is_cycles(event.attr)) return "cycles";
  return concat("event ", std::to_string(event.attr.type), ":", std::to_string(event.attr.config));
}

}  // namespace sideband::tool
