#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <bpf/libbpf.h>
#include "sideband/detail/bpf/output_rings.hpp"
#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/bpf/registers.hpp"
#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/perf/ring_set.hpp"

namespace sideband::detail {

/// Copies the stacks that are too deep for a perf sample. The events' BPF filter writes their pages
/// to rings of their own, just before the kernel writes the sample. For the capture thread.
///
/// The filter is told where each thread's stack ended in its last whole sample, and copies nothing
/// while the sample itself reaches that far.
class StackPages {
 public:
  /// `sample_bytes` is how much a sample copies.
  static Result<StackPages> open(std::size_t sample_bytes, const std::vector<Cpu>& cpus) {
    auto outputs =
        create_map(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "sideband_pages", 4,
                   static_cast<std::uint32_t>(std::max(::libbpf_num_possible_cpus(), 1)));
    auto buffer = outputs ? create_map(BPF_MAP_TYPE_PERCPU_ARRAY, "sideband_page", sizeof(Page), 1)
                          : outputs.error();
    auto ends =
        buffer ? create_map(BPF_MAP_TYPE_HASH, "sideband_ends", 8, kMaxThreads) : buffer.error();
    if (!ends) return ends.error();
    perf_event_attr attr = dummy_event();
    attr.config = PERF_COUNT_SW_BPF_OUTPUT;
    attr.sample_period = 1;
    attr.sample_type |= PERF_SAMPLE_RAW;
    auto rings = RingSet::open(
        attr, std::nullopt,
        {.wanted = 2048 * RingSize::kKiB, .least = 512 * RingSize::kKiB, .limit_divisor = 8}, cpus);
    if (!rings) return rings.error();
    StackPages pages{std::move(*outputs), std::move(*buffer), std::move(*ends), std::move(*rings),
                     sample_bytes};
    if (const auto added = add_to_bpf_map(pages.rings_, pages.outputs_); !added)
      return added.error();
    return pages;
  }

  [[nodiscard]] const RingSet& rings() const noexcept { return rings_; }

  Result<void> add_cpu(Cpu cpu) {
    const Result<void> renewed = rings_.renew(cpu);
    return renewed ? add_to_bpf_map(rings_, outputs_, cpu) : renewed;
  }

  /// For `ProcessFilter::load_for_events`. The kernel accepts it from Linux 5.15.
  void add_copying(Assembler& code, const ProcessFilter& processes) const {
    using enum Assembler::Register;
    const auto done = code.new_mark();
    const auto copy = code.new_mark();
    const auto next_page = code.new_mark();
    const auto skip_page = code.new_mark();
    constexpr int kEnd = -16;
    // r7 is the stack pointer, and then the page.
    code.call(BPF_FUNC_get_current_task_btf);
    code.move(r1, r0);
    code.call(BPF_FUNC_task_pt_regs);
    code.load(r7, r0, saved(kStackRegister).offset);
    code.store(frame, kEnd, -1);
    processes.store_ids(code);
    code.move_map(r1, ends_);
    code.move_stack_address(r2, -8);
    code.call(BPF_FUNC_map_lookup_elem);
    code.jump_if(BPF_JEQ, r0, 0, copy);
    code.load(r1, r0, 0);
    code.jump_if(BPF_JEQ, r1, kShallow, done);
    code.move(r2, r1);
    code.apply(BPF_SUB, r2, r7);
    code.jump_if(BPF_JLE, r2, static_cast<std::int32_t>(sample_bytes_), done);
    code.jump_if(BPF_JGT, r2, static_cast<std::int32_t>(kMaxStackBytes), copy);
    code.store(frame, kEnd, r1);

    code.place(copy);
    code.store(frame, -8, 0);
    code.move_map(r1, buffer_);
    code.move_stack_address(r2, -8);
    code.call(BPF_FUNC_map_lookup_elem);
    code.jump_if(BPF_JEQ, r0, 0, done);
    code.move(r8, r0);
    code.store(r8, offsetof(Page, sp), r7);
    code.apply(BPF_AND, r7, -static_cast<std::int32_t>(kPageBytes));
    code.move(r9, 0);

    // A page that was never touched cannot be read, and the stack may go on above it.
    code.place(next_page);
    code.load(r1, frame, kEnd);
    code.jump_if(BPF_JGE, r7, r1, done);
    code.store(r8, offsetof(Page, address), r7);
    code.move(r1, r8);
    code.apply(BPF_ADD, r1, offsetof(Page, bytes));
    code.move(r2, kPageBytes);
    code.move(r3, r7);
    code.call(BPF_FUNC_probe_read_user);
    code.jump_if(BPF_JNE, r0, 0, skip_page);
    code.move(r1, r6);
    code.move_map(r2, outputs_);
    code.move_wide(r3, BPF_F_CURRENT_CPU);
    code.move(r4, r8);
    code.move(r5, sizeof(Page));
    code.call(BPF_FUNC_perf_event_output);
    code.jump_if(BPF_JNE, r0, 0, done);
    code.place(skip_page);
    code.apply(BPF_ADD, r7, kPageBytes);
    code.apply(BPF_ADD, r9, 1);
    code.jump_if(BPF_JLE, r9, kMaxStackBytes / kPageBytes, next_page);
    code.place(done);
  }

  /// The stack of a sample from the ring of `cpu`, with `kHole` for pages that were not read. It is
  /// empty if no pages were written, and valid until the next call. Call it for the samples in
  /// order. `margin` is less than the time between two of them.
  Bytes take(Cpu cpu, const RecordOrigin& sample, std::uint64_t sp, Nanos margin) {
    stack_.clear();
    rings_.drain_one(cpu, sample.time() + margin, [&](const Record& record) {
      ByteReader reader{record.body};
      reader.take(4);
      const auto page_sp = reader.read<std::uint64_t>();
      const auto address = reader.read<std::uint64_t>();
      Bytes bytes = reader.take(kPageBytes);
      if (record.type != PERF_RECORD_SAMPLE || !reader.ok() ||
          record.origin.thread != sample.thread || page_sp != sp ||
          record.origin.time() < sample.time() - margin ||
          address + kPageBytes - sp > kMaxStackBytes + 2 * kPageBytes)
        return;
      if (address < sp) bytes.remove_prefix(sp - address);
      while (stack_.size() < std::max(address, sp) - sp)
        stack_ += bytes_of(kHole)[(sp + stack_.size()) % 8];
      stack_.resize(std::max(address, sp) - sp);
      stack_ += bytes;
    });
    return stack_;
  }

  /// Drops the pages whose samples were lost.
  void drop_before(Instant time) {
    rings_.drain(time, [](const Record& /*record*/, std::size_t /*ring*/) {});
  }

  /// `root_sp` is 0 if the stack was cut. A thread with several stacks has no one end, so it is
  /// copied always if it has ever been deep, and otherwise never.
  void learn(TaskId thread, std::uint64_t root_sp, bool is_deep) {
    constexpr std::uint64_t kRootFrame = 256;
    if (told_.size() >= kMaxThreads && !told_.contains(thread)) return;
    Told& told = told_[thread];
    told.was_deep |= is_deep;
    std::uint64_t end = root_sp != 0 ? root_sp + kRootFrame : 0;
    if (!told.was_deep && (end == 0 || (told.end != 0 && told.end != end))) end = kShallow;
    if (end == 0 && !is_deep && told.end != kShallow) return;
    if (std::exchange(told.end, end) != end)
      ::bpf_map_update_elem(ends_.get(), &thread, &end, BPF_ANY);
  }

  void forget(TaskId thread) {
    if (told_.erase(thread) != 0) ::bpf_map_delete_elem(ends_.get(), &thread);
  }

 private:
  static constexpr std::int32_t kShallow = 1;     ///< In place of an end.
  static constexpr std::uint64_t kHole = 0x2000;  ///< Neither code, nor the mark of a fiber's end.
  static constexpr std::uint32_t kPageBytes = 4096;
  static constexpr std::uint32_t kMaxThreads = 16384;

  struct Told {
    std::uint64_t end = 0;
    bool was_deep = false;
  };

  struct Page {
    std::uint64_t sp;
    std::uint64_t address;
    std::array<char, kPageBytes> bytes;
  };

  StackPages(Descriptor outputs, Descriptor buffer, Descriptor ends, RingSet rings,
             std::size_t sample_bytes)
      : outputs_{std::move(outputs)},
        buffer_{std::move(buffer)},
        ends_{std::move(ends)},
        rings_{std::move(rings)},
        sample_bytes_{sample_bytes} {}

  Descriptor outputs_;
  Descriptor buffer_;
  Descriptor ends_;
  RingSet rings_;
  std::size_t sample_bytes_;
  std::unordered_map<TaskId, Told> told_;
  std::string stack_;
};

}  // namespace sideband::detail
