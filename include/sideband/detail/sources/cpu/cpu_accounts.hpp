#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/capture_context.hpp"

namespace sideband::detail {

/// Adds what the kernel has charged to the target's processes to the batch's health, and finds the
/// processes whose samples fall short of that. It also notices when they end. For the capture
/// thread.
///
/// A child's last figure comes from its parent's `wait`, but only if the child has noted its exit.
/// Otherwise it may have executed a program, whose time is not ours. What cannot be measured is
/// taken to be what was sampled.
class CpuAccounts {
 public:
  struct Gap {
    TaskId process;  ///< 0 for processes that have ended.
    std::string name;
    Nanos cpu;
    std::uint32_t flags;
  };

  /// CPU time between a child's last note and its end.
  struct ExitTime {
    TaskId process;
    Nanos cpu;
  };

  struct Findings {
    std::vector<Gap> gaps;
    std::vector<ExitTime> exits;
  };

  /// The count begins now.
  explicit CpuAccounts(CaptureContext& context) : context_{&context} {
    for (auto& [id, process] : target().processes.all()) {
      std::vector<ExitTime> earlier;
      process.cpu.before_start = kLongestLife;  // That lifts the bound on what it has noted.
      process.cpu.counted = measure(process, earlier).value_or(ProcessCpu{});
      process.cpu.before_start = process.cpu.counted.total();
    }
  }

  [[nodiscard]] bool is_due(Instant time) const noexcept {
    constexpr std::uint64_t kManyProcesses = 512;
    return time >= updated_at_ + std::chrono::seconds{1} ||
           target().processes.added() >= added_ + kManyProcesses;
  }

  /// The samples up to `until` have been booked. With `adds_exits`, the caller turns the times of
  /// exits into samples.
  Findings update(Instant until, bool adds_exits) {
    ProcessTable& processes = target().processes;
    updated_at_ = until;
    added_ = processes.added();
    processes.remove_ended(until);
    Findings findings;
    for (auto& [id, process] : processes.all()) {
      const std::size_t exits = findings.exits.size();
      const std::optional<ProcessCpu> measured = measure(process, findings.exits);
      if (!adds_exits) findings.exits.clear();
      if (findings.exits.size() > exits) process.cpu.sampled += findings.exits.back().cpu;
      count(process, measured.value_or(at_least_sampled(process.cpu)));
      compare(process, findings.gaps);
    }
    for (auto& [name, ended] : ended_) {
      if (const auto gap = take_gap(ended)) findings.gaps.push_back({{}, name, *gap, ended.flags});
    }
    target().labels.end_chunks_of_dead_processes([&](TaskId id) {
      const Process* const process = processes.find(id);
      return process != nullptr ? !process->has_ended() : ProcessView{id}.cpu_time().has_value();
    });
    return findings;
  }

 private:
  static constexpr Nanos kLongestLife = Nanos::max() / 8;

  [[nodiscard]] Target& target() const noexcept { return context_->target; }

  static ProcessCpu at_least_sampled(const CpuAccount& account) noexcept {
    const Nanos more = account.before_start + account.sampled - account.counted.total();
    return {account.counted.user + std::max(more, Nanos{}), account.counted.system};
  }

  std::optional<ProcessCpu> measure(Process& process, std::vector<ExitTime>& exits) {
    if (process.id == own_process()) return ProcessCpu::read();
    const ProcessView view{process.id};
    const std::optional<Nanos> clock = process.has_ended() ? std::nullopt : view.cpu_time();
    if (!clock) process.ended_at = std::min(process.ended_at, now());
    if (auto noted = process.member != nullptr ? noted_cpu(process, exits) : std::nullopt)
      return noted;
    if (!clock || !process.is_profiled_at(now())) return std::nullopt;

    CpuAccount& account = process.cpu;
    if (*clock <= account.counted.total()) return account.counted;
    const bool falls_short = *clock - account.counted.total() >
                             account.sampled -
                                 std::exchange(account.sampled_at_reading, account.sampled) +
                                 2 * resolution();
    if (!std::exchange(account.checked_program, true) || falls_short)
      target().processes.check_program(process);
    return process.is_profiled_at(now()) ? std::optional{view.split(*clock)} : std::nullopt;
  }

  /// What a member and its parent have noted of its end.
  std::optional<ProcessCpu> noted_cpu(Process& process, std::vector<ExitTime>& exits) const {
    const Member& member = *process.member;
    const Nanos most =
        process.cpu.before_start +
        (now() - std::max(process.started, started_) + std::chrono::seconds{1}) * cpus_;
    const auto reaped = member.cpu_when_reaped.get(kLongestLife);
    if (reaped) process.ended_at = std::min(process.ended_at, now());
    const auto at_exit = member.cpu_at_exit.get(most);
    const auto children = member.children_cpu_at_exit.get(kLongestLife);
    if (!at_exit || !reaped || !children) return at_exit;
    const ProcessCpu whole{std::clamp(reaped->user - children->user, Nanos{}, most),
                           std::clamp(reaped->system - children->system, Nanos{}, most)};
    if (!std::exchange(process.cpu.has_exit_time, true) && whole.total() > at_exit->total())
      exits.push_back({process.id, whole.total() - at_exit->total()});
    return whole;
  }

  void count(Process& process, const ProcessCpu& cpu) {
    CpuAccount& account = process.cpu;
    const Nanos more = std::max(cpu.total() - account.counted.total(), Nanos{});
    const Nanos user = std::clamp(cpu.user - account.counted.user, Nanos{}, more);
    account.counted = {account.counted.user + user, account.counted.system + more - user};
    Health& health = context_->main_batch().health();
    add_time(health.process_user_cpu, user);
    add_time(health.process_system_cpu, more - user);
    const Health& description = context_->description;
    account.recent_cpu +=
        description.kernel_sampled || description.sampler == "timer" ? more : user;
  }

  /// One short life says nothing, so those of one name are compared together.
  void compare(Process& process, std::vector<Gap>& gaps) {
    CpuAccount& account = process.cpu;
    if (process.member != nullptr)
      account.flags |= process.member->flags.load() & (Member::kHasNoPool | Member::kLacksTimer);
    if (const auto gap = take_gap(account)) {
      gaps.push_back({process.id, name_of(process), *gap, account.flags});
    } else if (process.has_ended()) {
      const std::string& name = name_of(process);
      CpuAccount& sum =
          ended_[ended_.size() < kMaxHealthEntries || ended_.contains(name) ? name : "[other]"];
      sum.recent_cpu += std::exchange(account.recent_cpu, {});
      sum.sampled +=
          account.sampled - std::exchange(account.sampled_at_comparison, account.sampled);
      sum.flags |= account.flags;
    }
  }

  const std::string& name_of(Process& process) const {
    if (process.name.empty())
      process.name = target().names.name(process.has_ended() ? target().options.root : process.id);
    return process.name;
  }

  /// A gap counts from a tenth of the time, and five standard errors.
  [[nodiscard]] std::optional<Nanos> take_gap(CpuAccount& account) const {
    const Nanos gap = account.recent_cpu - (account.sampled - account.sampled_at_comparison);
    const double error = std::sqrt(static_cast<double>(resolution().count()) *
                                   static_cast<double>(account.recent_cpu.count()));
    const bool counts =
        gap > account.recent_cpu / 10 && static_cast<double>(gap.count()) > 5 * error;
    if (!counts && account.recent_cpu < 2500 * resolution()) return std::nullopt;
    account.recent_cpu = {};
    account.sampled_at_comparison = account.sampled;
    return counts ? std::optional{gap} : std::nullopt;
  }

  /// Timers are no finer than the kernel's tick.
  [[nodiscard]] Nanos resolution() const noexcept {
    return std::max<Nanos>(context_->clock.period, std::chrono::milliseconds{4});
  }

  CaptureContext* context_;
  std::int64_t cpus_ = static_cast<std::int64_t>(online_cpus().size());
  Instant started_ = now();
  Instant updated_at_ = started_;
  std::uint64_t added_ = 0;
  std::map<std::string, CpuAccount> ended_;
};

}  // namespace sideband::detail
