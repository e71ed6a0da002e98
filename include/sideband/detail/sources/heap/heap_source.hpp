#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "sideband/detail/capture/call_reader.hpp"
#include "sideband/detail/capture/kept_stack.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/heap/live_blocks.hpp"

namespace sideband::detail {

/// Records sampled allocations, and at the end of each batch those that are still live.
class HeapSource final : public Source {
 public:
  static Result<std::unique_ptr<Source>> open(CaptureContext& context) {
    if (const std::string cause = CallReader::why_not(context.target); !cause.empty()) {
      context.note(concat("the heap is not recorded: ", cause));
      return std::unique_ptr<Source>{};
    }
    if (!LiveCells::exist()) return std::unique_ptr<Source>{};
    return std::unique_ptr<Source>{new HeapSource{context}};
  }

  [[nodiscard]] Nanos max_sleep() const override { return CallReader::kMaxSleep; }

  void after_records(Instant until) override {
    calls_.drain(until, *allocations_, [&](const Call& call) { add(call); });
  }

  void end_batch(Instant end) override {
    set_period();
    std::erase_if(processes_, [&](TaskId id) { return !add_memory(id); });
    std::erase_if(blocks_, [&](const auto& entry) {
      const Block& block = entry.second;
      if (!processes_.contains(block.process)) LiveCells::shrink(block.key, 0);
      const double left = LiveCells::part_left(entry.first, block.key);
      if (left == 0) return true;
      heap_->add({block.stack->frames,
                  block.stack->cut,
                  block.owner,
                  block.labels,
                  end,
                  static_cast<std::int64_t>(left * static_cast<double>(block.bytes)),
                  {},
                  block.count});
      return false;
    });
    std::erase_if(stacks_, [](const auto& entry) { return entry.second.use_count() == 1; });
    missed_ += total(allocations_->health().samples_lost);
    add_count(heap_->health().gaps, "heap_blocks_missed", std::exchange(missed_, 0));
    for (BatchBuilder* const batch : {allocations_, heap_}) calls_.note_sandboxes(batch->health());
    if (is_late_)
      add_note(heap_->health(),
               "blocks from before the agent began to record the heap are missing");
  }

 private:
  struct Block {
    std::uint64_t key;
    TaskId process;
    std::shared_ptr<const KeptStack> stack;
    SampleOwner owner;
    ThreadLabels labels;
    std::int64_t count;
    std::int64_t bytes;
  };

  explicit HeapSource(CaptureContext& context)
      : settings_{&context.settings},
        target_{&context.target},
        allocations_{&context.add_batch(BatchKind::alloc)},
        heap_{&context.add_batch(BatchKind::heap)},
        calls_{context.target, PoolRecord::Kind::allocation} {
    set_period();
    // An earlier source has taken its blocks' stacks with it.
    static constinit std::atomic<bool> opened{false};
    is_late_ = opened.load() || context.is_running || !target_->options.is_there_from_start;
    if (opened.exchange(true)) LiveCells::clear();
  }

  void set_period() {
    allocations_->batch().period = heap_->batch().period =
        static_cast<std::int64_t>(settings_->heap);
  }

  void add(const Call& call) {
    const CallDetails& details = call.record.call;
    const auto frames = target_->stacks.frames(call.stack, target_->settled);
    ThreadLabels labels = target_->labels.at(call.record.thread, call.stack.time).without_ids();
    allocations_->add({frames,
                       call.stack.cut,
                       call.owner,
                       labels,
                       call.stack.time,
                       details.value,
                       {},
                       details.count});
    processes_.insert(call.process.id);
    if (details.cell == LiveCells::kCount) ++missed_;
    if (LiveCells::part_left(details.cell, details.subject) == 0) return;
    blocks_.insert_or_assign(details.cell,
                             Block{details.subject, call.process.id, intern(frames, call.stack.cut),
                                   call.owner, std::move(labels), details.count, details.value});
  }

  std::shared_ptr<const KeptStack> intern(std::span<const Frame> frames, std::optional<Cut> cut) {
    std::uint64_t hash = 0;
    for (const Frame& frame : frames) hash = mix(hash, frame.hash());
    std::shared_ptr<const KeptStack>& known = stacks_[hash];
    if (!known ||
        !std::equal(frames.begin(), frames.end(), known->frames.begin(), known->frames.end()))
      known = KeptStack::of(frames, cut);
    return known;
  }

  /// False if the process has ended, or runs another program.
  bool add_memory(TaskId id) {
    Process* const process = target_->processes.find(id);
    if (process == nullptr || process->has_ended()) return false;
    target_->processes.check_program(*process);
    const bool is_root = id == target_->options.root;
    if (!is_root && (!process->is_profiled_at(now()) ||
                     (process->member != nullptr && process->member->cpu_at_exit.get({}))))
      return false;
    const std::string status = read_file(ProcessView{id}.thread_path("status"));
    const auto bytes = [&](const char* name) {
      const std::string value = find_field(status, name);
      return parse_unsigned(value.substr(0, value.find(' '))).value_or(0) << 10U;
    };
    heap_->batch().memory.push_back(
        {raw(id), bytes("VmRSS"), bytes("RssAnon") + bytes("RssShmem")});
    return is_root || !find_field(status, "State").starts_with('Z');
  }

  const LiveSettings* settings_;
  Target* target_;
  BatchBuilder* allocations_;
  BatchBuilder* heap_;
  CallReader calls_;
  std::unordered_map<std::uint32_t, Block> blocks_;  ///< By cell.
  std::unordered_map<std::uint64_t, std::shared_ptr<const KeptStack>> stacks_;
  std::set<TaskId> processes_{target_->options.root};  ///< Those that have had a sample.
  std::uint64_t missed_ = 0;
  bool is_late_ = false;
};

inline SourceFactory heap_source(const Config& /*config*/) {
  return {0, &HeapSource::open, [](const LiveSettings& settings) { return settings.heap != 0; }};
}

}  // namespace sideband::detail
