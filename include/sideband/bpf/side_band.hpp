#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/base/health.hpp"
#include "sideband/bpf/program_cache.hpp"
#include "sideband/bpf/program_reader.hpp"
#include "sideband/perf/records.hpp"
#include "sideband/perf/ring_set.hpp"

namespace sideband::detail {

/// Takes a program's functions from the KSYMBOL records that preceded its load event. They have
/// real addresses even where the program's info is withheld, or the program is gone.
inline void adopt_symbols(ProgramInfo& info, const std::vector<KsymbolRecord>& symbols) {
  constexpr std::size_t kPrefix = std::string_view{"bpf_prog_0123456789abcdef_"}.size();
  std::uint32_t offset = 0;
  for (const KsymbolRecord& symbol : symbols) {
    std::string name = symbol.name.substr(std::min(kPrefix, symbol.name.size()));
    if (name == "F" && offset != 0) name.clear();  // The kernel's word for "no name".
    info.functions.push_back(
        {name, symbol.name, symbol.address, symbol.size, static_cast<CodeOffset>(offset)});
    offset += symbol.size;
  }
  choose_name(info);
}

/// Keeps a `ProgramCache` in step with the kernel. One thread calls `update` as soon as a ring is
/// readable and does nothing else, so that it reaches a program before it is unloaded.
class SideBand {
 public:
  /// Needs CAP_PERFMON: only CPU-wide events hear of other processes' programs.
  static Result<std::unique_ptr<SideBand>> open() {
    constexpr std::size_t kKiB = 1024;
    perf_event_attr attr = dummy_event();
    attr.ksymbol = 1;
    attr.bpf_event = 1;
    auto rings = RingSet::open(attr, std::nullopt,
                               {.wanted = 128 * kKiB, .least = 16 * kKiB, .wake_at_once = true});
    if (!rings) return rings.error();
    return std::make_unique<SideBand>(std::move(*rings));
  }

  explicit SideBand(RingSet rings) : rings_{std::move(rings)} {}

  [[nodiscard]] const RingSet& rings() const noexcept { return rings_; }
  [[nodiscard]] ProgramCache& cache() noexcept { return cache_; }

  /// The cache knows all that happened up to the result, which is at most `now`. Any thread may
  /// ask, and an idle side band is not woken for it.
  [[nodiscard]] Instant watermark(Instant now) const noexcept {
    // In this order: `complete_` is cleared before an overflowed ring is emptied.
    if (rings_.empty() && complete_.load()) return now;
    return std::min(now, watermark_.load());
  }

  /// Moves what went wrong since the last call into `health`. Any thread may call it.
  void report(Health& health) {
    add_count(health.gaps, "programs_unread", unread_.exchange(0));
    add_count(health.gaps, "programs_unplaced", unplaced_.exchange(0));
    add_count(health.gaps, "program_records_lost", overflows_.exchange(0));
  }

  /// Reads the waiting records. The first call also lists the programs that are already loaded.
  void update() {
    Instant until;
    bool records_lost = false;
    do {
      until = now();
      if (rings_.overflowed()) {
        complete_.store(false);
        records_lost = true;
      }
      rings_.forget_overflow();
      rings_.drain(until, [&](const Record& record, std::size_t ring) {
        apply(record, ring);
        if (rings_.overflowed()) complete_.store(false);
      });
    } while (rings_.overflowed());
    if (records_lost) ++overflows_;
    if (!complete_.load()) rescan(records_lost);
    watermark_.store(until);
    complete_.store(true);
  }

 private:
  static constexpr std::size_t kMostLoaders = 1024;

  void apply(const Record& record, std::size_t ring) {
    // Tasks outside our pid namespace all have number 0, so only their CPU tells them apart.
    const bool numbered = record.origin.thread != TaskId{};
    const std::uint64_t loader = numbered ? raw(record.origin.thread) : ~std::uint64_t{ring};
    if (record.type == PERF_RECORD_KSYMBOL) {
      if (auto symbol = parse_ksymbol(record.body)) announce(loader, std::move(*symbol));
    } else if (record.type == PERF_RECORD_LOST) {
      announced_.clear();
    } else if (const auto event = parse_fixed<BpfEventRecord>(record.body);
               event && record.type == PERF_RECORD_BPF_EVENT) {
      const std::vector<KsymbolRecord> symbols = std::move(announced_[loader]);
      announced_.erase(loader);
      if (event->kind == PERF_BPF_EVENT_PROG_LOAD) load(*event, symbols, record.origin.time());
      if (event->kind == PERF_BPF_EVENT_PROG_UNLOAD) unload(*event, symbols, record.origin.time());
    }
  }

  void announce(std::uint64_t loader, KsymbolRecord symbol) {
    // An interpreted program has no size. One from an unprivileged loader has no name.
    if (symbol.size == 0 || (!symbol.name.empty() && !symbol.name.starts_with("bpf_prog_"))) return;
    if (announced_.size() >= kMostLoaders) announced_.clear();
    std::vector<KsymbolRecord>& symbols = announced_[loader];
    if (!symbols.empty() && symbols.back().removed != symbol.removed) symbols.clear();
    symbols.push_back(std::move(symbol));
  }

  /// Some kernels from 5.15 to 6.1 give id 0 here, but the symbols still tell which program it is.
  void unload(const BpfEventRecord& event, const std::vector<KsymbolRecord>& symbols,
              Instant time) {
    if (event.program != 0) return cache_.unload(static_cast<ProgramId>(event.program), time);
    if (!symbols.empty()) cache_.unload_at(symbols.front().address, time);
  }

  void load(const BpfEventRecord& event, const std::vector<KsymbolRecord>& symbols, Instant time) {
    const auto id = static_cast<ProgramId>(event.program);
    if (cache_.knows(id)) return;
    const auto read = reader_.read(id);
    const auto program = read ? *read : std::make_shared<Program>();
    if (!read) {
      ++unread_;
      program->info.id = id;
      program->info.tag = hex_bytes(bytes_of(event.tag));
    }
    if (program->info.functions.empty()) adopt_symbols(program->info, symbols);
    publish(program, time);
  }

  void publish(const std::shared_ptr<Program>& program, Instant time) {
    const bool placed = !program->info.functions.empty();
    if (!cache_.load(program, time) || !placed) ++unplaced_;
  }

  /// Takes the kernel's word for what is loaded. A program that vanished unheard may have gone at
  /// any time since the last watermark, so from there on its addresses have no name.
  void rescan(bool records_lost) {
    const auto listed = ProgramReader::list();
    const std::vector<ProgramId> ids = listed ? *listed : std::vector<ProgramId>{};
    if (records_lost) {
      announced_.clear();
      for (const ProgramId id : cache_.loaded()) {
        if (!std::binary_search(ids.begin(), ids.end(), id)) cache_.unload(id, watermark_.load());
      }
    }
    for (const ProgramId id : ids) {
      if (cache_.knows(id)) continue;
      const auto program = reader_.read(id);
      if (!program) {
        if (program.error().code != ENOENT) ++unplaced_;
      } else if ((*program)->info.functions.empty()) {
        ++unplaced_;  // Its load event, if that is still to come, will bring the addresses.
      } else {
        publish(*program, from_boot_time((*program)->info.load_time));
      }
    }
  }

  RingSet rings_;
  ProgramCache cache_;
  ProgramReader reader_;
  /// KSYMBOL records carry no program id. They wait here, by task, for the event that does.
  std::unordered_map<std::uint64_t, std::vector<KsymbolRecord>> announced_;

  std::atomic<Instant> watermark_{Instant{}};
  std::atomic<bool> complete_{false};  ///< No scan is owed.
  std::atomic<std::uint64_t> unread_{0};
  std::atomic<std::uint64_t> unplaced_{0};
  std::atomic<std::uint64_t> overflows_{0};
};

}  // namespace sideband::detail
