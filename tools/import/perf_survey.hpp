#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/perf_file.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::tool {

/// What one pass over a perf.data file tells of all of it.
struct PerfSurvey {
  HostInfo host;  ///< Its boot time is when perf's clock was at 0.
  bool is_from_here = false;
  bool is_from_this_boot = false;  ///< As far as times can tell.

  std::uint64_t samples = 0;
  std::uint64_t first_time = 0;  ///< Of the samples, on perf's clock.
  std::uint64_t last_time = 0;

  bool is_system_wide = false;
  TaskId process{};  ///< The one that perf started or attached to.
  std::string name;

  std::map<std::string, std::string> build_ids;  ///< By path.
  MemoryArea kernel;

  /// For each event, the nanoseconds of CPU time that one count stands for; 0 if it is something
  /// else than the first measure of time.
  std::vector<double> nanos_per_count;
  std::vector<std::string> notes;
  std::string damage;
};

/// `written` is when the file was, since 1970.
PerfSurvey survey_perf_file(PerfFile& file, Nanos written);

/// An executable area of `MMAP` or `MMAP2`.
struct PerfMapping {
  TaskId process{};
  MemoryArea area;
  std::uint64_t generation = 0;
  std::string build_id;
  bool is_kernel = false;
};

std::optional<PerfMapping> parse_perf_mapping(const perf_event_header& header, Bytes body);

/// As `perf report` shows it, or else by its numbers.
std::string event_name(const PerfEvent& event);

}  // namespace sideband::tool
