#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/run_counters.hpp"
#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/bpf/host_role.hpp"
#include "sideband/detail/sources/bpf/host_sampler.hpp"
#include "sideband/detail/sources/bpf/program_output_task.hpp"
#include "sideband/detail/sources/bpf/program_tracker.hpp"
#include "sideband/detail/sources/bpf/side_band_thread.hpp"

namespace sideband::detail {

/// Follows the host's BPF programs, so that every source's stacks can name them. If this agent is
/// elected to, it also samples their CPU time in other processes. Both go into the main batch.
class BpfSource final : public Source {
 public:
  static Result<std::unique_ptr<Source>> open(CaptureContext& context) {
    if (!context.may_sample_kernel) return std::unique_ptr<Source>{};
    if (const std::size_t cpus = online_cpus().size();
        RingSize::for_bpf_programs(cpus) == 0 && context.config.bpf == BpfMode::automatic) {
      context.note(concat("BPF programs are not profiled: ", why_rings_do_not_fit(cpus)));
      return std::unique_ptr<Source>{};
    }
    const auto cache = open_shared_cache(context);
    auto side_band = SideBand::open([cache] { return published_programs(cache); });
    if (!side_band) {
      context.note(
          concat("BPF programs are not profiled: ", why_no_host_events(side_band.error())));
      return std::unique_ptr<Source>{};
    }
    std::unique_ptr<BpfSource> source{new BpfSource{context, cache, std::move(*side_band)}};
    source->check_program_access();
    source->enable_counters();
    source->stand_for_election();
    if (auto started = source->thread_.start(source->publishes()); !started) return started.error();
    context.has_cpu_rings = true;
    context.target.stacks.use_side_band(*source->side_band_);
    return std::unique_ptr<Source>{std::move(source)};
  }

  void start() override {
    tracker_.emplace(side_band_->cache(), static_cast<bool>(run_counters_));
    tracker_->set_host_role(host_.has_value());
  }

  Result<std::unique_ptr<OutputTask>> make_output_task() override {
    return ProgramOutputTask::create(context_->control, context_->table, cache_,
                                     publishes() ? &thread_ : nullptr);
  }

  void add_wakeup_fds(std::vector<int>& fds) override {
    if (host_) host_->rings().add_fds(fds);
  }

  [[nodiscard]] Instant settled_until(Instant until) const override {
    return side_band_->watermark(until);
  }

  /// The host's samples need no address space, so they can wait in their rings until they settle.
  void after_records(Instant /*until*/) override {
    const Instant settled = context_->target.settled;
    if (host_) host_->drain(settled, [&](const Record& record) { on_host_record(record); });
    side_band_->stubs().forget_before(settled);
    tracker_->advance(settled);
  }

  [[nodiscard]] bool should_flush() const override { return tracker_->should_flush(); }

  void end_batch(Instant /*end*/) override {
    describe_role();
    CapturedBatch& batch = context_->main_batch().batch();
    side_band_->report(batch.health);
    batch.programs = tracker_->end_batch(batch.health);
  }

  Result<void> add_cpu(Cpu cpu) override {
    thread_.add_cpu(cpu);
    return host_ ? host_->add_cpu(cpu) : Result<void>{};
  }

  /// A batch must sample the host for all of its time or for none of it.
  Change prepare_change() override {
    if (auto next =
            host_ && context_->next_clock ? HostSampler::open(*context_->next_clock) : Error{}) {
      next_host_ = std::move(*next);
      return Change::between_batches;
    }
    if (!role_ || now() < next_election_) return Change::none;
    next_election_ =
        now() + std::min<Nanos>(context_->config.interval / 2, (host_ ? 4 : 1) * kElectionInterval);
    return role_->wanted() != host_.has_value() ? Change::between_batches : Change::none;
  }

  void apply_change(Instant time) override {
    if (next_host_) {
      host_ = std::exchange(next_host_, std::nullopt);
      host_since_ = time;
      return;
    }
    sample_host(!host_);
    tracker_->set_host_role(host_.has_value());
  }

 private:
  /// The holder looks less often, since reports count an overlap once.
  static constexpr Nanos kElectionInterval = std::chrono::milliseconds{250};

  BpfSource(CaptureContext& context, std::optional<SharedCache> cache,
            std::unique_ptr<SideBand> side_band)
      : context_{&context},
        cache_{std::move(cache)},
        side_band_{std::move(side_band)},
        thread_{context.control, context.table, *side_band_} {}

  /// A folder that is missing or closed to us may still become usable, and is kept.
  static std::optional<SharedCache> open_shared_cache(CaptureContext& context) {
    if (context.config.cache_dir.empty()) return std::nullopt;
    SharedCache cache{context.config.cache_dir};
    cache.folder().create();
    const auto folder = cache.folder().open();
    if (folder || folder.error().code != CacheFolder::kUntrusted) return cache;
    context.note(concat("the shared cache is ignored: ", folder.error().message));
    return std::nullopt;
  }

  static std::map<ProgramId, std::shared_ptr<Program>> published_programs(
      const std::optional<SharedCache>& cache) {
    std::map<ProgramId, std::shared_ptr<Program>> programs;
    if (!cache || !cache->has_publisher()) return programs;
    for (const ProgramId id : cache->loaded()) {
      const auto shared = cache->read(id);
      if (!shared && shared.error().code == ENOENT) continue;
      // A damaged entry becomes an empty program, so that it is still counted and warned of.
      programs[id] = shared ? shared->program : std::make_shared<Program>();
      programs[id]->info.id = id;
    }
    return programs;
  }

  [[nodiscard]] bool publishes() const noexcept { return reads_programs_ && cache_; }

  /// Adds a note if programs can be neither read from the kernel nor found in the shared cache.
  void check_program_access() {
    const auto listed = ProgramReader::list();
    reads_programs_ = listed && context_->kernel_addresses_visible;
    if (reads_programs_ || (cache_ && cache_->has_publisher())) return;
    context_->note(
        concat("BPF programs have no source lines, and those loaded before the agent are not "
               "recognized: ",
               listed ? why_no_kernel_addresses() : why_no_bpf_call(listed.error()),
               listed ? "" : ", or run `sideband host`"));
  }

  void enable_counters() {
    if (!context_->config.bpf_stats) return;
    auto counters = enable_run_counters();
    if (!counters) {
      return context_->note(
          concat("BPF programs' runs are not counted: ", why_no_bpf_call(counters.error())));
    }
    run_counters_ = std::move(*counters);
  }

  /// The side band's events cover whole CPUs, so this agent has the privilege to sample them too.
  void stand_for_election() {
    if (context_->config.bpf != BpfMode::self) {
      role_.emplace(context_->config, cache_, context_->table, reads_programs_);
    }
    sample_host(role_ && role_->wanted());
    if (const std::string cause = role_ ? role_->why_no_election() : ""; !cause.empty()) {
      context_->note(concat("sampling the host without an election (", cause,
                            "), so other agents may do it too: see SIDEBAND_CACHE_DIR"));
    }
  }

  /// Starts or stops sampling the host. An agent that turns out unable to leaves the election.
  void sample_host(bool wanted) {
    host_.reset();
    if (auto opened = wanted ? HostSampler::open(context_->clock) : Error{}) {
      host_ = std::move(*opened);
    } else if (wanted) {
      role_.reset();
      context_->note(concat("BPF programs are profiled only under this process's threads (",
                            opened.error().message, ")"));
    }
    if (host_ && !isolated_cpus().empty())
      context_->note("other processes' BPF programs are not sampled on isolated CPUs");
    describe_role();
  }

  void describe_role() {
    context_->description.bpf = host_ ? "host" : "self";
    context_->description.host_sampler = role_ ? role_->holder(host_.has_value()) : "";
  }

  /// Keeps the samples that have a BPF frame.
  void on_host_record(const Record& record) {
    BatchBuilder& batch = context_->main_batch();
    if (record.type != PERF_RECORD_SAMPLE) return batch.count_kernel_loss(record, "host_ring_full");
    Target& target = context_->target;
    const Instant time = record.origin.time();
    if (time <= host_since_) return;
    // The target's own samples have its kernel frames already.
    if (const Process* const own = target.processes.find(record.origin.process);
        own != nullptr && own->confirmed && own->is_profiled_at(time) &&
        context_->description.kernel_sampled)
      return;
    const auto sample = parse_sample(record.body, 0);
    if (!sample) return batch.count_lost("malformed", 1);
    const auto frames =
        target.stacks.frames(target.stacks.read_kernel_side(*sample, time), target.settled);
    const auto in_program = [](const Frame& frame) { return frame.program() != nullptr; };
    if (std::none_of(frames.begin(), frames.end(), in_program)) return;
    const SampleOwner owner{Scope::host, {}, host_->process_name(record.origin.process)};
    batch.add({frames, std::nullopt, owner, {}, time, host_->period().count()});
  }

  CaptureContext* context_;
  std::optional<SharedCache> cache_;
  std::unique_ptr<SideBand> side_band_;
  bool reads_programs_ = false;   ///< In full, and so may publish them.
  Descriptor run_counters_;       ///< Held while we have them switched on.
  std::optional<HostRole> role_;  ///< Empty if this agent will never sample the host.
  std::optional<HostSampler> host_;
  std::optional<HostSampler> next_host_;  ///< During a change of the rate.
  Instant host_since_;                    ///< The one before it has given the samples up to then.
  std::optional<ProgramTracker> tracker_;
  Instant next_election_;
  SideBandThread thread_;
};

inline SourceFactory bpf_source(const Config& config) {
  return config.bpf != BpfMode::off ? SourceFactory{0, &BpfSource::open} : SourceFactory{};
}

}  // namespace sideband::detail
