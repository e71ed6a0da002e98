#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "sideband/detail/agent/capture_loop.hpp"
#include "sideband/detail/agent/child_requests.hpp"
#include "sideband/detail/agent/plan.hpp"
#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/os/tsc_clock.hpp"
#include "sideband/detail/output/output_loop.hpp"
#include "sideband/detail/tree/seat.hpp"

namespace sideband::detail {

/// The life of the capture thread. It takes a descriptor table of its own, opens the sources,
/// starts the output thread, and runs the capture loop. After a drop of privileges it closes all of
/// that and begins again.
class Pipeline {
 public:
  static Result<void> run(Control& control, const Plan& plan, const TargetOptions& target) {
    // ThreadSanitizer knows descriptors by number, and would take ours for the application's.
    const DescriptorTable table =
        under_thread_sanitizer() ? DescriptorTable::shared_with_application : isolate_descriptors();
    MallocArenas::trim_own(std::size_t{2} << 20U);
    unshare_filesystem_context();
    Lasting lasting{plan, CpuMeter{control}, {target.root}};
    if (target.tree != nullptr) lasting.seat.emplace(target.tree->header().seat).take();
    for (const SeccompState seccomp;;) {
      auto wakeup = Wakeup::create();
      if (!wakeup) return wakeup.error();
      auto outcome =
          Pipeline{control, plan, table, target, lasting, std::move(*wakeup)}.open_and_capture();
      if (!outcome || !control.resume()) return outcome;
      if (!seccomp.is_unchanged())
        return Error{
            "the service has dropped its privileges, and its new seccomp filter may forbid "
            "opening events again; see SIDEBAND_KEEP_EVENTS",
            EPERM};
    }
  }

  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Tells the other threads to finish. The members' destructors then join them.
  ~Pipeline() {
    // A child can take over while the last batch is being written.
    if (!context_.control.restarts()) lasting_->seat.reset();
    context_.control.wind_down();
    queue_.close();
    context_.control.wake_output();
  }

 private:
  static constexpr Nanos kReadyTimeout = std::chrono::seconds{5};
  /// On a busy machine, reading symbols for the first time can take longer than exit may wait. A
  /// last batch with some frames unnamed is better than none.
  static constexpr Nanos kNamingTimeoutAtStop = std::chrono::milliseconds{450};

  /// What outlasts a restart. The new user may be unable to open the same files.
  struct Lasting {
    Lasting(const Plan& plan, CpuMeter own_meter, BatchSeries first)
        : meter{own_meter}, series{std::move(first)} {
      for (const SinkFactory& make_sink : plan.sinks) sinks.push_back(make_sink());
    }
    Lasting(const Lasting&) = delete;
    Lasting& operator=(const Lasting&) = delete;
    ~Lasting() {
      seat.reset();
      for (const auto& sink : sinks) sink->close();
    }

    Sinks sinks;
    CpuMeter meter;
    BatchSeries series;
    std::optional<Seat> seat;
    std::shared_ptr<ModuleRegistry> modules;
    std::optional<ProcessCpu> cpu_at_stop;
  };

  Pipeline(Control& control, const Plan& plan, DescriptorTable table, const TargetOptions& target,
           Lasting& lasting, Wakeup wakeup)
      : context_{control, table, target},
        lasting_{&lasting},
        wakeup_{std::move(wakeup)},
        cpus_{target.root},
        sources_{context_, plan} {}

  Result<void> open_and_capture() {
    if (auto opened = open_sources(); !opened) return opened;
    if (lasting_->cpu_at_stop) count_unsampled_since(*lasting_->cpu_at_stop);
    open_kernel_file();
    if (auto started = start_threads(); !started) return started;
    return capture();
  }

  Result<void> open_sources() {
    constexpr std::size_t kOtherFiles = 24;
    const std::size_t cpus = usable_cpus(context_.target.options.root).size();
    const std::size_t reserved = kOtherFiles +
                                 (context_.config.listen.empty() ? 0 : kMaxConnections) +
                                 sources_.descriptors_per_cpu() * cpus;
    context_.descriptors =
        DescriptorBudget{std::max(descriptor_budget(context_.table), reserved) - reserved};
    context_.kernel_addresses_visible = kernel_.visible();
    if (!context_.config.cache_dir.empty() && context_.config.bpf != BpfMode::off)
      kernel_.share_through(CacheFolder{context_.config.cache_dir});
    context_.description.bpf = "off";
    for (const std::string& note : context_.target.options.notes) context_.note(note);
    return sources_.open();
  }

  void count_unsampled_since(const ProcessCpu& before) {
    const ProcessCpu after = ProcessCpu::read();
    Health& health = context_.main_batch().health();
    add_time(health.process_user_cpu, after.user - before.user);
    add_time(health.process_system_cpu, after.system - before.system);
    add_unsampled(health.unsampled, {"restarting", context_.target.names.name(own_process()),
                                     raw(own_process()), after.total() - before.total()});
  }

  void open_kernel_file() {
    if (context_.config.vmlinux.empty() || !context_.description.kernel_sampled) return;
    auto file = KernelFile::open(context_.config.vmlinux);
    Result<void> usable = file ? (*file)->check_build(kernel_build_id()) : file.error();
    if (usable && !context_.kernel_addresses_visible)
      usable = Error{concat("where the kernel lies is unknown: ", why_no_kernel_addresses())};
    if (!usable)
      return context_.note(concat("SIDEBAND_VMLINUX is not used: ", usable.error().message));
    kernel_file_ = std::move(*file);
  }

  Result<void> start_threads() {
    auto thread =
        Thread::start("sideband-out",
                      [this, sources = sources_.lasting()] {
                        run_guarded(context_.control, [&] { return write_batches(sources); });
                      },
                      {.stack_kib = 512, .heap_kib = 2048});
    if (!thread) return thread.error();
    output_thread_ = std::move(*thread);
    const TreeMemory* const tree = context_.target.options.tree;
    return tree != nullptr ? doorbell_.emplace(context_.control, *tree, wakeup_).start()
                           : Result<void>{};
  }

  /// The body of the output thread.
  Result<void> write_batches(const std::vector<Source*>& sources) {
    Control& control = context_.control;
    auto frames = FrameWriter::create();
    if (!frames) return frames.error();
    Symbolizer symbolizer{std::move(kernel_), control.config().debug_dirs, [&control] {
                            const auto deadline = control.stop_deadline(kNamingTimeoutAtStop);
                            return deadline && *deadline < now();
                          }};
    if (control.config().symbols == SymbolMode::lines) symbolizer.add_lines();
    symbolizer.use_kernel_file(std::move(kernel_file_));

    OutputLoop output{control, lasting_->sinks, std::move(symbolizer), std::move(*frames),
                      lasting_->series};
    for (Source* const source : sources) {
      auto task = source->make_output_task();
      if (!task) return task.error();
      if (*task) output.add_task(std::move(*task));
    }
    if (auto opened = output.open_sinks(context_.table, context_.target.options.tree); !opened)
      return opened;
    output.run(queue_, wakeup_);
    return {};
  }

  [[nodiscard]] bool sources_are_ready() const {
    return std::all_of(sources_.all().begin(), sources_.all().end(),
                       [](const auto& source) { return source->is_ready(); });
  }

  Result<void> capture() {
    // Files are opened before the application goes on, which may put them out of reach at once.
    const std::vector<MemoryArea> areas = ProcessView{context_.target.options.root}.areas();
    const Instant areas_read_at = now();
    if (LabelPool* const labels = context_.target.options.labels)
      labels->head().tsc_is_reliable.store(TscClock::tsc_is_reliable());
    if (!lasting_->modules) {
      lasting_->modules = std::make_shared<ModuleRegistry>(
          context_.descriptors.max_modules(), ProcessView{context_.target.options.root},
          context_.config.debug_dirs);
    }
    context_.target.jit.limit_descriptors(context_.descriptors.for_jit_files());
    context_.target.processes.load(areas, areas_read_at, lasting_->modules);
    const bool ready = sources_are_ready();
    if (auto reported = ready ? report_start() : Result<void>{}; !reported) return reported;

    for (const auto& sink : lasting_->sinks)
      context_.takes_checkpoints |= sink->wants_checkpoints();
    for (BatchBuilder& batch : context_.batches()) {
      if (context_.takes_checkpoints) batch.enable_checkpoints();
    }
    for (const auto& source : sources_.all()) source->start();
    RecordDispatcher dispatcher{context_.target, sources_.all()};
    if (!ready) {
      const Instant deadline = now() + kReadyTimeout;
      while (!sources_are_ready() && now() < deadline && !context_.control.requests().stop) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
        dispatcher.read_until(now());
      }
      if (auto reported = report_start(); !reported) return reported;
    }
    if (context_.needs_priority) raise_thread_priority();
    CaptureLoop{context_, sources_,       dispatcher, std::move(cpus_), ProcessWatch{capabilities_},
                queue_,   lasting_->meter}
        .run(wakeup_);
    lasting_->cpu_at_stop = ProcessCpu::read();
    return {};
  }

  /// Logs how the agent samples, and lets the application go on.
  Result<void> report_start() {
    for (const auto& source : sources_.all()) {
      if (auto maintained = source->maintain(); !maintained) return maintained;
    }
    Control& control = context_.control;
    const Health& description = context_.description;
    std::string places;
    for (const auto& sink : lasting_->sinks)
      places += concat(places.empty() ? "" : " and ", sink->place());
    control.log().write(LogLevel::info, concat("profiling ", context_.config.service, " at ",
                                               std::to_string(description.rate_asked), " Hz into ",
                                               places, " (BPF: ", description.bpf, ")"));
    // The first agent has warned of them already.
    const LogLevel level = control.takes_over() ? LogLevel::info : LogLevel::warn;
    for (const std::string& note : description.notes) control.log().write(level, note);
    context_.is_running = true;
    control.add_health(description);
    control.report_start({});
    return {};
  }

  CaptureContext context_;
  Lasting* lasting_;
  Capabilities capabilities_ =
      Capabilities::of().value_or(Capabilities{});  ///< Before any source is opened.
  Wakeup wakeup_;
  CpuWatch cpus_;
  KernelSymbols kernel_;  ///< The output thread takes this and the next.
  std::unique_ptr<KernelFile> kernel_file_;
  SourceSet sources_;
  BatchQueue queue_;
  Thread output_thread_;
  std::optional<DoorbellThread> doorbell_;
};

}  // namespace sideband::detail
