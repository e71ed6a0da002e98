#include "live/machine_checks.hpp"

#include <array>
#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>

#include <sys/uio.h>
#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/bpf/run_counters.hpp"
#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/uring.hpp"
#include "sideband/detail/sinks/upload/destination.hpp"
#include "sideband/detail/sources/bpf/host_sampler.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"
#include "sideband/detail/sources/cpu/sampler_choice.hpp"
#include "sideband/detail/sources/off_cpu/switch_filter.hpp"
#include "sideband/detail/sources/probe/hints.hpp"
#include "sideband/detail/sources/probe/hit_output.hpp"
#include "sideband/detail/symbols/kernel_symbols.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::tool {
namespace {

class MachineChecker {
 public:
  explicit MachineChecker(const Config& config)
      : config_{&config}, clock_{Nanos{std::chrono::seconds{1}} / config.hz} {}

  std::vector<Check> run() && {
    check_settings();
    check_own_sampling();
    check_whole_cpus();
    check_timers();
    const bool addresses = KernelSymbols{}.visible();
    add("kernel_names", "Names of kernel functions", addresses ? "" : why_no_kernel_addresses());
    const auto host = HostSampler::open(clock_);
    add("host_bpf", "The host's BPF programs",
        host ? "" : unless_perf_fails(why_no_host_events(host.error())));
    check_program_info(addresses);
    const auto counters = enable_run_counters();
    add("bpf_stats", "BPF run counters", counters ? "" : why_no_bpf_call(counters.error()));
    check_cache();
    const auto cycles = cycle_clock(clock_.period);
    add("cycles", "SIDEBAND_EVENT=cycles",
        cycles ? ""
               : unless_perf_fails(concat("there is no cycle counter (", cycles.error().message,
                                          "), as in most virtual machines")));
    check_uring();
    check_waits();
    check_hooks();
    check_probes();
    return std::move(checks_);
  }

 private:
  /// The check passes if `problem` is empty.
  void add(const char* name, const char* title, const std::string& problem,
           Check::Outcome otherwise = Check::Outcome::fails) {
    checks_.push_back({name, title, problem.empty() ? Check::Outcome::works : otherwise, problem});
  }

  [[nodiscard]] std::string unless_perf_fails(const std::string& problem) const {
    return perf_works_ ? problem : "it needs perf events";
  }

  [[nodiscard]] std::string folder_problem() const {
    if (config_->dir.empty()) return {};
    std::filesystem::path existing = absolute_path(config_->dir);
    while (::access(existing.c_str(), F_OK) != 0 && errno == ENOENT)
      existing = existing.parent_path();
    const bool writable = ::access((existing / ".").c_str(), W_OK) == 0;
    return writable ? "" : system_error(concat("cannot write to ", config_->dir), errno).message;
  }

  void check_settings() {
    std::string problem = config_->error.empty() ? folder_problem() : config_->error;
    if (problem.empty() && !config_->url.empty())
      problem = check_destination(*config_).error().message;
    const Check::Outcome outcome =
        problem.empty() ? Check::Outcome::limited : Check::Outcome::fails;
    for (const std::string& warning : config_->warnings)
      problem += concat(problem.empty() ? "" : "; ", warning);
    add("settings", "The SIDEBAND_* variables", problem, outcome);
  }

  [[nodiscard]] CpuEventOptions event_options() const {
    return {clock_,
            arch::kPerfRegisterMask,
            config_->stack_size,
            descriptor_budget(DescriptorTable::own),
            sees_kernel_,
            true,
            usable_cpus(own_process())};
  }

  void check_own_sampling() {
    sees_kernel_ = try_event(/*with_kernel=*/true).has_value();
    const CpuEventOptions options = event_options();
    auto own = open_cpu_events(options);
    const Result<void> attached = own ? own->attach({own_process()}) : own.error();
    perf_works_ = attached.has_value();
    add("perf", "Sampling with perf events",
        own ? explain_open_failure(attached.error(), paranoid_level()).message
            : own.error().message);
    std::string small = own && own->rings_shrunk() ? why_rings_shrunk(own->ring_bytes()) : "";
    if (!options.ring_size().fits_limit(options.cpus.size()))
      small = why_rings_do_not_fit(options.cpus.size());
    add("locked_memory", "Rings of full size", unless_perf_fails(small),
        perf_works_ ? Check::Outcome::limited : Check::Outcome::fails);
    add("kernel_time", "Kernel frames",
        unless_perf_fails(sees_kernel_ ? "" : why_no_kernel_time()));
  }

  void check_whole_cpus() {
    const auto processes = perf_works_ ? ProcessFilter::for_tree(own_process()) : Error{};
    auto filter = processes ? processes->load_for_events() : processes.error();
    auto own = filter ? open_cpu_events(event_options()) : filter.error();
    const Result<void> moved = own ? own->move_to_whole_cpus(std::move(*filter)) : own.error();
    add("whole_cpus", "Events on whole CPUs",
        moved ? "" : unless_perf_fails(why_no_whole_cpus(moved.error())));
  }

  static Result<void> await_timer(TreeMemory& tree) {
    const Membership self;
    tree.header().timer_mode.store(TimerMode::all);
    if (auto started = ThreadTimers::start_missing(self); !started) return started;
    const Nanos end = read_clock(CLOCK_THREAD_CPUTIME_ID) + std::chrono::milliseconds{200};
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end) {
      if (TimerHandler::take_sampled()) return {};
    }
    return Error{"no signal arrives; is it blocked?"};
  }

  void check_timers() {
    std::thread{[] {}}.join();  // The choice of the signal depends on it, and an agent has threads.
    ThreadTimers::prepare(clock_.period);
    const auto tree = TreeMemory::create({.hz = 1000, .fork = ForkMode::ignore});
    Result<void> outcome = tree ? Membership::enter(**tree) : tree.error();
    if (outcome) outcome = await_timer(**tree);
    ThreadTimers::stop_all();
    Membership::leave();
    add("timer", "Sampling with timers", outcome.error().message);
  }

  /// Loads a program of two instructions and reads it back. It is not attached to anything.
  static std::string program_problem(bool addresses) {
    if (const auto listed = ProgramReader::list(); !listed) return why_no_bpf_call(listed.error());
    if (!addresses) return why_no_kernel_addresses();
    const std::array<bpf_insn, 2> code{
        {{BPF_ALU64 | BPF_MOV, 0, 0, 0, 0}, {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}}};
    const auto fd =
        Descriptor::adopt(::bpf_prog_load(BPF_PROG_TYPE_SOCKET_FILTER, "sideband_doctor", "MIT",
                                          code.data(), code.size(), nullptr),
                          "BPF_PROG_LOAD");
    const auto program = fd ? read_kernel_program(*fd) : fd.error();
    if (!program) return why_no_bpf_call(program.error());
    if (program->info.jited_prog_len == 0)
      return "programs are interpreted; set net.core.bpf_jit_enable to 1";
    return program->addresses.empty() ? why_no_kernel_addresses() : "";
  }

  void check_program_info(bool addresses) {
    std::string problem = program_problem(addresses);
    const bool shared =
        !config_->cache_dir.empty() && SharedCache{config_->cache_dir}.has_publisher();
    if (!problem.empty())
      problem = shared ? "" : problem + "; or run `sideband host` where that is allowed";
    const std::string hardening = read_line("/proc/sys/net/core/bpf_jit_harden");
    if (!problem.empty() || hardening.empty() || hardening == "0")
      return add("bpf_lines", "BPF source lines", problem);
    add("bpf_lines", "BPF source lines",
        concat("net.core.bpf_jit_harden is ", hardening,
               ", which hides the trampolines that were made before the agent; set it to 0"),
        Check::Outcome::limited);
  }

  void check_cache() {
    std::string problem = "SIDEBAND_CACHE_DIR is off, so each agent samples the host";
    if (const std::string& path = config_->cache_dir; !path.empty()) {
      const auto folder = CacheFolder{path}.open();
      const bool creatable = folder.error().code == ENOENT &&
                             ::access(std::filesystem::path{path}.parent_path().c_str(), W_OK) == 0;
      problem = folder || creatable ? ""
                                    : concat(folder.error().message,
                                             "; run `sideband host`, and join the folder's group");
    }
    add("shared_cache", "One sampler for the host", problem);
  }

  void check_waits() {
    const auto filter = load_switch_filter();
    std::string problem =
        filter ? ""
               : concat("rare waits may have no stack: ", why_no_switch_filter(filter.error()));
    if (!sees_kernel_)
      problem =
          unless_perf_fails(concat("short waits have no stacks, because ", why_no_kernel_time()));
    add("off_cpu", "SIDEBAND_OFF_CPU", problem,
        perf_works_ ? Check::Outcome::limited : Check::Outcome::fails);
  }

  /// They need no privilege, only a way for a thread to copy its own stack.
  void check_hooks() {
    const char byte = 0;
    char copy = 1;
    const iovec to{&copy, 1};
    const iovec from{const_cast<char*>(&byte), 1};
    const bool can_copy =
        try_call(SYS_process_vm_readv, ::getpid(), &to, 1UL, &from, 1UL, 0UL) == 1;
    for (const auto& [name, title] :
         {std::pair{"heap", "SIDEBAND_HEAP"}, {"locks", "SIDEBAND_LOCKS"}})
      add(name, title,
          can_copy ? ""
                   : "a process may not read its own memory, so the stacks of fibers are cut; "
                     "allow process_vm_readv");
  }

  /// It attaches nothing.
  void check_probes() {
    const auto output = HitOutput::open(arch::kPerfRegisterMask, config_->stack_size);
    const auto has_event_source = [](const char* kind) {
      return ::access(concat("/sys/bus/event_source/devices/", kind).c_str(), F_OK) == 0;
    };
    if (!output || !has_event_source("uprobe"))
      return add("probes", "SIDEBAND_PROBES",
                 output ? "this kernel has no uprobe events"
                        : unless_perf_fails(why_no_probes(output.error())));
    add("probes", "SIDEBAND_PROBES",
        has_event_source("kprobe")
            ? ""
            : "this kernel has no kprobe events, so only user code can be probed",
        Check::Outcome::limited);
  }

  void check_uring() {
    const auto uring = Uring::create();
    const std::string disabled = read_line("/proc/sys/kernel/io_uring_disabled");
    const std::string cause = disabled.empty() || disabled == "0"
                                  ? ""
                                  : concat("kernel.io_uring_disabled is ", disabled, "; ");
    add("io_uring", "io_uring",
        uring ? ""
              : concat(uring.error().message, "; ",
                       cause.empty() && is_denial(uring.error()) ? "a seccomp filter forbids it; "
                                                                 : cause,
                       "plain calls do the same"));
  }

  const Config* config_;
  SampleClock clock_;
  bool perf_works_ = false;
  bool sees_kernel_ = false;
  std::vector<Check> checks_;
};

}  // namespace

Result<void> check_destination(const Config& config) {
  const auto destination = Destination::from(config);
  return destination ? Result<void>{} : destination.error();
}

bool prefers_timers(const Config& config) {
  const CpuEventOptions events{.clock = {Nanos{std::chrono::seconds{1}} / config.hz},
                               .stack_bytes = config.stack_size,
                               .cpus = usable_cpus(own_process()),
                               .beside_bpf_rings = config.bpf != BpfMode::off};
  return !why_timers(config, try_event(/*with_kernel=*/true), events).empty();
}

std::vector<Check> check_machine(const Config& config) { return MachineChecker{config}.run(); }

}  // namespace sideband::tool
