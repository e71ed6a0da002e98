#pragma once

#include <linux/perf_event.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/result.hpp"
#include "util/console.hpp"

namespace sideband::tool {

struct PerfEvent {
  perf_event_attr attr{};
  std::string name;  ///< Empty if the file does not say.
};

/// The container of a perf.data file: its events, its features and its records. The bytes outlive
/// it.
class PerfFile {
 public:
  enum class Feature : std::uint8_t {
    build_ids = 2,
    hostname = 3,
    kernel = 4,
    machine = 6,
    cpus = 7,
    cpu_model = 8,
    command = 11,
    event_names = 12,
    bpf_programs = 25,
    bpf_types = 26,
    clock = 29,
  };

  // The types of perf's own records.
  static constexpr std::uint32_t kFirstOwnType = 64;
  static constexpr std::uint32_t kBuildId = 67;
  static constexpr std::uint32_t kFinishedRound = 68;

  /// A record without its header. Unless it `lasts`, it is valid only during the call.
  using Visit = std::function<void(const perf_event_header& header, Bytes body, bool lasts)>;

  static Result<PerfFile> open(Bytes bytes);

  /// In the file's order, and expanded. The first pass over a piped file finds its events and
  /// features. An error means that the rest of the file is torn or damaged.
  Result<void> read_records(const Visit& visit);

  [[nodiscard]] const std::vector<PerfEvent>& events() const noexcept { return events_; }

  /// The event that a record of the kernel's belongs to; null if it is unknown.
  [[nodiscard]] const PerfEvent* event_of(std::uint32_t type, Bytes body) const;

  /// Empty if the file lacks it.
  [[nodiscard]] Bytes feature(Feature which) const;
  [[nodiscard]] std::string text(Feature which) const;

  /// Whether perf did not get to finish the file, which then has no features.
  [[nodiscard]] bool is_unfinished() const noexcept { return is_unfinished_; }

 private:
  class Expander;

  Result<void> read_header(Bytes bytes);
  void add_event(Bytes attr, Bytes ids);
  void read_description(std::uint32_t type, Bytes body);
  void name_events();

  Bytes data_;
  bool is_piped_ = false;
  bool is_unfinished_ = false;
  bool is_described_ = false;
  std::vector<PerfEvent> events_;
  std::unordered_map<std::uint64_t, std::size_t> event_of_id_;
  std::map<std::uint64_t, std::string> features_;
};

/// Takes a string as perf's features have them.
inline std::string_view take_perf_string(ByteReader& reader) noexcept {
  return until_nul(reader.take(reader.read<std::uint32_t>()));
}

}  // namespace sideband::tool
