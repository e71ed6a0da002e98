#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/processes.hpp"
#include "sideband/detail/bpf/program_cache.hpp"
#include "sideband/detail/bpf/program_reader.hpp"
#include "sideband/detail/bpf/stubs.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/perf/records.hpp"
#include "sideband/detail/perf/ring_set.hpp"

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
  /// Returns the loaded programs as another agent has read them, for when we lack the privilege.
  using SharedCacheLookup = std::function<std::map<ProgramId, std::shared_ptr<Program>>()>;

  /// Needs CAP_PERFMON, because only CPU-wide events report other processes' programs.
  static Result<std::unique_ptr<SideBand>> open(SharedCacheLookup shared_cache) {
    constexpr std::size_t kKiB = 1024;
    perf_event_attr attr = dummy_event();
    attr.ksymbol = 1;
    attr.bpf_event = 1;
    RingSize size = RingSize::small(128 * kKiB);
    size.wake_at_once = true;
    auto rings = RingSet::open(attr, std::nullopt, size);
    if (!rings) return rings.error();
    rings->close_events();
    return std::make_unique<SideBand>(std::move(*rings), std::move(shared_cache));
  }

  SideBand(RingSet rings, SharedCacheLookup shared_cache)
      : rings_{std::move(rings)}, shared_cache_{std::move(shared_cache)} {}

  [[nodiscard]] const RingSet& rings() const noexcept { return rings_; }
  [[nodiscard]] ProgramCache& cache() noexcept { return cache_; }
  [[nodiscard]] StubMap& stubs() noexcept { return stubs_; }

  /// Whether the programs that were loaded at the start are in the cache.
  [[nodiscard]] bool has_listed() const noexcept { return watermark_.load() != Instant{}; }

  /// The time up to which the cache is complete; at most `now`. Any thread may ask, and asking does
  /// not wake the updating thread.
  [[nodiscard]] Instant watermark(Instant now) const noexcept {
    const std::lock_guard lock{rings_mutex_};
    // Check the rings first: `complete_` is cleared before an overflowed ring is emptied.
    if (rings_.empty() && complete_.load()) return now;
    return std::min(now, watermark_.load());
  }

  /// Moves what went wrong since the last call into `health`. Any thread may call it.
  void report(Health& health) {
    add_count(health.gaps, "programs_unread", unread_.exchange(0));
    add_count(health.gaps, "programs_unplaced", unplaced_.exchange(0));
    add_count(health.gaps, "program_records_lost", overflows_.exchange(0));
  }

  /// Whether the programs from before our start must come from the shared cache, and it may not
  /// have them all yet.
  [[nodiscard]] bool awaits_shared_cache() const noexcept { return shared_cache_reads_left_ > 0; }

  void reread_shared_cache() { rescan(/*records_lost=*/false); }

  struct Activity {
    std::optional<Cpu> last_load;  ///< Where it happened.
    bool missed = false;           ///< A program was gone before it could be read.
  };

  /// What happened since the last call. For the updating thread.
  Activity take_activity() noexcept { return std::exchange(activity_, {}); }

  /// Tells of a CPU that has come online. Any thread may call it, and then wakes the updating one.
  void add_cpu(Cpu cpu) {
    const std::lock_guard lock{rings_mutex_};
    new_cpus_.push_back(cpu);
  }

  /// Opens rings on the CPUs from `add_cpu`, and rescans for the loads that were missed there.
  /// Returns whether the rings have changed. For the updating thread.
  bool adopt_cpus() {
    std::unique_lock lock{rings_mutex_};
    if (new_cpus_.empty()) return false;
    complete_.store(false);
    for (const Cpu cpu : std::exchange(new_cpus_, {})) {
      if (!rings_.renew(cpu)) ++overflows_;
    }
    rings_.close_events();
    lock.unlock();
    rescan(/*records_lost=*/true);
    return true;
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
      drain(until);
    } while (rings_.overflowed());
    if (records_lost) ++overflows_;
    if (!complete_.load()) rescan(records_lost);
    watermark_.store(until);
    complete_.store(!rings_.overflowed());
  }

 private:
  static constexpr std::size_t kMaxLoaders = 1024;
  static constexpr std::string_view kProgramPrefix = "bpf_prog_";

  void apply(const Record& record, std::size_t ring) {
    // Tasks outside our pid namespace all have number 0, so only their CPU tells them apart.
    const bool numbered = record.origin.thread != TaskId{};
    const std::uint64_t loader = numbered ? raw(record.origin.thread) : ~std::uint64_t{ring};
    if (record.type == PERF_RECORD_KSYMBOL) {
      if (auto symbol = parse_ksymbol(record.body))
        apply_ksymbol(loader, std::move(*symbol), record.origin.time());
    } else if (record.type == PERF_RECORD_LOST) {
      pending_symbols_.clear();
    } else if (const auto event = parse_fixed<BpfEventRecord>(record.body);
               event && record.type == PERF_RECORD_BPF_EVENT) {
      const std::vector<KsymbolRecord> symbols = std::move(pending_symbols_[loader]);
      pending_symbols_.erase(loader);
      if (event->kind == PERF_BPF_EVENT_PROG_LOAD) {
        activity_.last_load = rings_.members()[ring].cpu;
        load(*event, symbols, record.origin);
      }
      if (event->kind == PERF_BPF_EVENT_PROG_UNLOAD) unload(*event, symbols, record.origin.time());
    }
  }

  void apply_ksymbol(std::uint64_t loader, KsymbolRecord symbol, Instant time) {
    // An interpreted program has no size. One from an unprivileged loader has no name.
    if (symbol.size == 0) return;
    if (!symbol.name.empty() && !symbol.name.starts_with(kProgramPrefix)) {
      if (symbol.removed) return stubs_.remove(symbol.address, time);
      return stubs_.add(symbol.address, std::move(symbol.name), time);
    }
    if (pending_symbols_.size() >= kMaxLoaders) pending_symbols_.clear();
    std::vector<KsymbolRecord>& symbols = pending_symbols_[loader];
    if (!symbols.empty() && symbols.back().removed != symbol.removed) symbols.clear();
    symbols.push_back(std::move(symbol));
  }

  /// Some kernels from 5.15 to 6.1 give id 0 here, but the symbols still tell which program it is.
  void unload(const BpfEventRecord& event, const std::vector<KsymbolRecord>& symbols,
              Instant time) {
    if (event.program != 0) return cache_.unload(static_cast<ProgramId>(event.program), time);
    if (!symbols.empty()) cache_.unload_at(symbols.front().address, time);
  }

  /// Reads the program before its loader. Either may be about to vanish, and the program matters
  /// more.
  void load(const BpfEventRecord& event, const std::vector<KsymbolRecord>& symbols,
            const RecordOrigin& origin) {
    const auto id = static_cast<ProgramId>(event.program);
    if (cache_.knows(id)) return cache_.set_loader(id, describe(origin.process));
    const auto read = reader_.read(id);
    const auto program = read ? *read : std::make_shared<Program>();
    if (!read) {
      ++unread_;
      activity_.missed = activity_.missed || read.error().code == ENOENT;
      program->info.id = id;
      program->info.tag = hex_bytes(bytes_of(event.tag));
    }
    if (program->info.functions.empty()) adopt_symbols(program->info, symbols);
    publish(program, origin.time(), describe(origin.process));
  }

  [[nodiscard]] ProcessRef describe(TaskId process) const {
    if (process == TaskId{}) return {0, "[outside]", {}};
    return procfs_is_ours_ ? describe_process(process) : ProcessRef{raw(process), {}, {}};
  }

  void publish(const std::shared_ptr<Program>& program, Instant time,
               std::optional<ProcessRef> loader) {
    const bool placed = !program->info.functions.empty();
    if (!cache_.load(program, time, std::move(loader)) || !placed) ++unplaced_;
  }

  /// Gets the list of loaded programs from the kernel, or else from the shared cache. A program
  /// whose unload record was lost may have gone at any time since the last watermark, so it counts
  /// as unloaded from then on.
  void rescan(bool records_lost) {
    const auto listed = ProgramReader::list();
    std::optional<std::map<ProgramId, std::shared_ptr<Program>>> shared;
    std::vector<ProgramId> ids = listed ? *listed : std::vector<ProgramId>{};
    if (!listed) {
      for (const auto& [id, program] : shared.emplace(shared_cache_())) ids.push_back(id);
    }
    // A publisher that has just started may not have published everything the first time.
    if (listed) shared_cache_reads_left_ = 0;
    if (!ids.empty() && awaits_shared_cache()) --shared_cache_reads_left_;
    if (records_lost) unload_all_except(ids);
    for (const ProgramId id : ids) {
      if (!cache_.knows(id)) add_listed(id, shared);
    }
    if (listed) scan_stubs(records_lost ? now() : Instant{});
  }

  void add_listed(ProgramId id,
                  std::optional<std::map<ProgramId, std::shared_ptr<Program>>>& shared) {
    const auto read = reader_.read(id);
    auto program = read ? *read : nullptr;
    if (!program && read.error().code == ENOENT) return;
    if (!program || program->info.functions.empty()) {
      if (!shared) shared = shared_cache_();
      if (shared->contains(id)) program = shared->at(id);
    }
    if (program) {
      publish(program, from_boot_time(program->info.load_time), std::nullopt);
    } else {
      ++unplaced_;
    }
  }

  void unload_all_except(const std::vector<ProgramId>& loaded) {
    const Instant last_certain = watermark_.load();
    pending_symbols_.clear();
    stubs_.remove_all(last_certain);
    for (const ProgramId id : cache_.loaded()) {
      if (!std::binary_search(loaded.begin(), loaded.end(), id)) cache_.unload(id, last_certain);
    }
  }

  /// Only kallsyms lists the stubs that exist already. Reading it takes tens of milliseconds, so it
  /// is read only if a program is loaded that can have one, and loads are served meanwhile.
  void scan_stubs(Instant since) {
    const std::vector<ProgramLife> lives = cache_.lives();
    const bool possible = std::any_of(lives.begin(), lives.end(), [](const ProgramLife& life) {
      return is_one_of(life.program->info.type_name, "xdp tracing lsm ext struct_ops");
    });
    const auto kallsyms = possible ? open_for_reading("/proc/kallsyms") : Error{};
    if (!kallsyms) return;
    std::size_t lines = 0;
    for_each_line(*kallsyms, [&](std::string_view line) {
      if (++lines % 128 == 0 && !rings_.empty()) drain(now());
      if (!line.ends_with("\t[bpf]")) return;
      const std::uint64_t address = parse_unsigned(take_until(line, ' '), 16).value_or(0);
      take_until(line, ' ');
      if (address == 0 || line.starts_with(kProgramPrefix)) return;
      if (stubs_.resolve(address, now()) ==
          stubs_.resolve(address - 1, now())) {  // No known stub starts here.
        stubs_.add(address, std::string{take_until(line, '\t')}, since);
      }
    });
  }

  void drain(Instant until) {
    rings_.drain(until, [&](const Record& record, std::size_t ring) {
      apply(record, ring);
      if (rings_.overflowed()) complete_.store(false);
    });
  }

  RingSet rings_;
  mutable std::mutex
      rings_mutex_;  ///< Held to change the set of rings, and by other threads to look at them.
  std::vector<Cpu> new_cpus_;
  SharedCacheLookup shared_cache_;
  ProgramCache cache_;
  StubMap stubs_;
  bool procfs_is_ours_ = procfs_is_ours();
  ProgramReader reader_;
  Activity activity_;
  int shared_cache_reads_left_ = 2;
  /// KSYMBOL records carry no program id. They wait here, by task, for the event that does.
  std::unordered_map<std::uint64_t, std::vector<KsymbolRecord>> pending_symbols_;

  std::atomic<Instant> watermark_{Instant{}};
  std::atomic<bool> complete_{false};  ///< False while a rescan is needed.
  std::atomic<std::uint64_t> unread_{0};
  std::atomic<std::uint64_t> unplaced_{0};
  std::atomic<std::uint64_t> overflows_{0};
};

}  // namespace sideband::detail
