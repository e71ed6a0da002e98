#pragma once

#include <linux/perf_event.h>
#include <sys/mman.h>

#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/perf/event.hpp"

// Parsers for the records of events that have `kCommonFields`. Empty means truncated.

namespace sideband::detail {

/// Who was running when a record was written, and when.
struct RecordOrigin {
  TaskId process;
  TaskId thread;
  std::int64_t nanos;
  EventId event;

  [[nodiscard]] Instant time() const noexcept { return Instant{Nanos{nanos}}; }
};
static_assert(sizeof(RecordOrigin) == 24, "must match the kernel's layout of kCommonFields");

/// A view into a ring, valid until the record is popped.
struct Record {
  std::uint32_t type = 0;
  RecordOrigin origin{};
  Bytes body;               ///< Without the header and the origin.
  std::uint16_t flags = 0;  ///< The header's `misc`.
};

/// Where the origin is in a record of this type and size: samples start with it, others end in it.
inline std::size_t origin_offset(const perf_event_header& header) noexcept {
  return header.type == PERF_RECORD_SAMPLE ? sizeof header : header.size - sizeof(RecordOrigin);
}

inline constexpr std::size_t kMinRecordSize = sizeof(perf_event_header) + sizeof(RecordOrigin);

inline std::optional<Record> parse_record(Bytes bytes) noexcept {
  if (bytes.size() < kMinRecordSize) return std::nullopt;
  const auto header = load<perf_event_header>(bytes);
  if (header.size != bytes.size()) return std::nullopt;
  const std::size_t body = header.type == PERF_RECORD_SAMPLE ? kMinRecordSize : sizeof header;
  return Record{header.type, load<RecordOrigin>(bytes, origin_offset(header)),
                bytes.substr(body, bytes.size() - kMinRecordSize), header.misc};
}

struct SampleRecord {
  Bytes kernel_chain;  ///< Addresses, leaf first, among context markers.
  /// The return addresses that frame pointers have led to in user code, if the event asks for them.
  Bytes user_chain;
  Bytes registers;  ///< Empty for a thread that has no user side.
  Bytes stack;      ///< From the stack pointer up.
  /// False if the copy ended early, at memory that was not mapped or not present.
  bool stack_filled_copy = false;
  Bytes raw;  ///< What a BPF program wrote, with padding.
};

/// `register_count` is 0 for an event that asks for neither registers nor stack.
[[gnu::flatten]] inline std::optional<SampleRecord> parse_sample(Bytes body,
                                                                 std::size_t register_count,
                                                                 bool has_raw = false) noexcept {
  ByteReader reader{body};
  SampleRecord sample;
  sample.kernel_chain = reader.take(reader.read<std::uint64_t>(), 8);
  for (std::size_t at = 0; at < sample.kernel_chain.size(); at += 8) {
    if (load<std::uint64_t>(sample.kernel_chain, at) != PERF_CONTEXT_USER) continue;
    sample.user_chain = sample.kernel_chain.substr(std::min(at + 16, sample.kernel_chain.size()));
    sample.kernel_chain = sample.kernel_chain.substr(0, at);
  }
  if (has_raw) sample.raw = reader.take(reader.read<std::uint32_t>());
  if (register_count != 0) {
    if (reader.read<std::uint64_t>() != PERF_SAMPLE_REGS_ABI_NONE) {
      sample.registers = reader.take(register_count, 8);
    }
    const Bytes copy = reader.take(reader.read<std::uint64_t>());
    if (!copy.empty()) sample.stack = copy.substr(0, reader.read<std::uint64_t>());
    sample.stack_filled_copy = !copy.empty() && sample.stack.size() == copy.size();
  }
  if (!reader.ok()) return std::nullopt;
  return sample;
}

template <class Visit>
void for_each_kernel_address(Bytes chain, Visit visit) {
  for (std::size_t at = 0; at + 8 <= chain.size(); at += 8) {
    const auto address = load<std::uint64_t>(chain, at);
    if (address < PERF_CONTEXT_MAX) visit(address);
  }
}

/// `PERF_RECORD_MMAP2`. Our events never ask for a build id in place of the inode.
inline std::optional<MemoryArea> parse_mmap(Bytes body) {
  ByteReader reader{body};
  reader.take(8);  // Process and thread.
  MemoryArea area;
  area.start = reader.read<std::uint64_t>();
  area.end = area.start + reader.read<std::uint64_t>();
  area.offset = reader.read<std::uint64_t>();
  reader.take(8);  // The device.
  area.inode = reader.read<std::uint64_t>();
  reader.take(8);  // The inode's generation.
  area.executable = (reader.read<std::uint32_t>() & PROT_EXEC) != 0;
  reader.take(4);  // Flags.
  area.path = without_deleted_mark(until_nul(reader.rest()));
  if (!reader.ok() || area.end <= area.start) return std::nullopt;
  return area;
}

struct CommRecord {
  TaskId process;
  TaskId thread;
  std::string_view name;
};

inline std::optional<CommRecord> parse_comm(Bytes body) noexcept {
  if (body.size() < 8) return std::nullopt;
  return CommRecord{load<TaskId>(body), load<TaskId>(body, 4), until_nul(body.substr(8))};
}

/// `PERF_RECORD_FORK` and `PERF_RECORD_EXIT`.
struct TaskRecord {
  TaskId process;
  TaskId parent_process;
  TaskId thread;
  TaskId parent_thread;
};

struct LostRecord {
  EventId event;
  std::uint64_t count;  ///< Records of any type.
};

struct BpfEventRecord {
  std::uint16_t kind;
  std::uint16_t flags;
  std::uint32_t program;
  std::uint64_t tag;  ///< Eight bytes, in memory order.
};

/// For the records above, whose layout is the kernel's.
template <class Fixed>
std::optional<Fixed> parse_fixed(Bytes body) noexcept {
  if (body.size() < sizeof(Fixed)) return std::nullopt;
  return load<Fixed>(body);
}

struct KsymbolRecord {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  bool removed = false;
  std::string name;
};

inline std::optional<KsymbolRecord> parse_ksymbol(Bytes body) {
  ByteReader reader{body};
  KsymbolRecord symbol;
  symbol.address = reader.read<std::uint64_t>();
  symbol.size = reader.read<std::uint32_t>();
  reader.take(2);  // The kind: the name tells more.
  symbol.removed = (reader.read<std::uint16_t>() & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) != 0;
  symbol.name = until_nul(reader.rest());
  if (!reader.ok()) return std::nullopt;
  return symbol;
}

}  // namespace sideband::detail
