#pragma once

#include <linux/perf_event.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "sideband/detail/perf/records.hpp"
#include "util/console.hpp"

// The kernel's records, as any event may lay them out.

namespace sideband::tool {

struct PerfSample {
  std::uint64_t address = 0;
  TaskId process{};
  TaskId thread{};
  std::uint64_t period = 0;
  Bytes chain;      ///< Addresses, leaf first, among context markers.
  Bytes registers;  ///< Those of the event's mask. Empty unless it was in a 64-bit program.
  Bytes stack;
  bool stack_filled_copy = false;
};

/// When a record of the kernel's was written, on perf's clock; 0 if it does not say.
inline std::uint64_t time_of_record(const perf_event_attr& attr, std::uint32_t type,
                                    Bytes body) noexcept {
  const auto bytes_of_fields = [&](std::uint64_t mask) {
    return 8 * static_cast<std::size_t>(std::popcount(attr.sample_type & mask));
  };
  if ((attr.sample_type & PERF_SAMPLE_TIME) == 0) return 0;
  if (type == PERF_RECORD_SAMPLE) {
    ByteReader reader{body};
    reader.take(bytes_of_fields(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID));
    return reader.read<std::uint64_t>();
  }
  const std::size_t from_end =
      bytes_of_fields(PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
                      PERF_SAMPLE_IDENTIFIER);
  return attr.sample_id_all != 0 && body.size() >= from_end
             ? load<std::uint64_t>(body, body.size() - from_end)
             : 0;
}

inline void skip_counter_values(ByteReader& reader, std::uint64_t format) noexcept {
  constexpr std::uint64_t kLost = 1U << 4U;
  const auto count = [&](std::uint64_t mask) {
    return static_cast<std::size_t>(std::popcount(format & mask));
  };
  const std::uint64_t counters =
      (format & PERF_FORMAT_GROUP) != 0 ? reader.read<std::uint64_t>() : 1;
  reader.take(count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING), 8);
  reader.take(counters, 8 * (1 + count(PERF_FORMAT_ID | kLost)));
}

inline void skip_branches(ByteReader& reader, std::uint64_t options) noexcept {
  constexpr std::uint64_t kHardwareIndex = 1U << 17U;
  constexpr std::uint64_t kCounters = 1U << 19U;
  const auto branches = reader.read<std::uint64_t>();
  if ((options & kHardwareIndex) != 0) reader.take(8);
  reader.take(branches, (options & kCounters) != 0 ? 32 : 24);
}

/// For an event with any fields. Empty if the record is too short.
inline std::optional<PerfSample> parse_perf_sample(const perf_event_attr& attr,
                                                   Bytes body) noexcept {
  const auto has = [&](std::uint64_t field) { return (attr.sample_type & field) != 0; };
  ByteReader reader{body};
  const auto skip = [&](std::uint64_t fields) {
    reader.take(static_cast<std::uint64_t>(std::popcount(attr.sample_type & fields)), 8);
  };
  PerfSample sample;
  skip(PERF_SAMPLE_IDENTIFIER);
  if (has(PERF_SAMPLE_IP)) sample.address = reader.read<std::uint64_t>();
  if (has(PERF_SAMPLE_TID)) {
    sample.process = reader.read<TaskId>();
    sample.thread = reader.read<TaskId>();
  }
  skip(PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
       PERF_SAMPLE_CPU);
  sample.period = has(PERF_SAMPLE_PERIOD) ? reader.read<std::uint64_t>() : attr.sample_period;
  if (has(PERF_SAMPLE_READ)) skip_counter_values(reader, attr.read_format);
  if (has(PERF_SAMPLE_CALLCHAIN)) sample.chain = reader.take(reader.read<std::uint64_t>(), 8);
  if (has(PERF_SAMPLE_RAW)) reader.take(reader.read<std::uint32_t>());
  if (has(PERF_SAMPLE_BRANCH_STACK)) skip_branches(reader, attr.branch_sample_type);
  if (const auto abi = has(PERF_SAMPLE_REGS_USER) ? reader.read<std::uint64_t>() : 0; abi != 0) {
    const Bytes registers =
        reader.take(static_cast<std::uint64_t>(std::popcount(attr.sample_regs_user)), 8);
    if (abi == PERF_SAMPLE_REGS_ABI_64) sample.registers = registers;
  }
  if (const Bytes copy =
          has(PERF_SAMPLE_STACK_USER) ? reader.take(reader.read<std::uint64_t>()) : Bytes{};
      !copy.empty()) {
    sample.stack = copy.substr(0, reader.read<std::uint64_t>());
    sample.stack_filled_copy = sample.stack.size() == copy.size();
  }
  return reader.ok() ? std::optional{sample} : std::nullopt;
}

}  // namespace sideband::tool
