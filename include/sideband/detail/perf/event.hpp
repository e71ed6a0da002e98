#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/cpus.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/fatal_calls.hpp"

namespace sideband::detail {

/// Identifies an event, together with the copies that new threads inherit from it.
enum class EventId : std::uint64_t {};

/// In every record of every event, so that one parser serves them all.
inline constexpr std::uint64_t kCommonFields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID;

/// An event that counts nothing, and only carries a ring or side-band records.
inline perf_event_attr dummy_event() noexcept {
  perf_event_attr attr{};
  attr.size = sizeof attr;
  attr.type = PERF_TYPE_SOFTWARE;
  attr.config = PERF_COUNT_SW_DUMMY;
  attr.sample_type = kCommonFields;
  attr.sample_id_all = 1;
  attr.use_clockid = 1;
  attr.clockid = CLOCK_MONOTONIC;
  return attr;
}

/// What triggers samples.
struct SampleClock {
  Nanos period{};            ///< The CPU time that a sample stands for.
  std::uint64_t cycles = 0;  ///< How many make a period; 0 for the kernel's timer.
};

/// Takes the kernel's call chain once in each period of CPU time, and reports task names.
inline perf_event_attr clock_event(const SampleClock& clock) noexcept {
  perf_event_attr attr = dummy_event();
  attr.config = PERF_COUNT_SW_CPU_CLOCK;
  attr.sample_period = static_cast<std::uint64_t>(clock.period.count());
  if (clock.cycles != 0) {
    attr.type = PERF_TYPE_HARDWARE;
    attr.config = PERF_COUNT_HW_CPU_CYCLES;
    attr.sample_period = clock.cycles;
  }
  attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  attr.exclude_callchain_user = 1;
  attr.comm = 1;
  attr.task = 1;
  return attr;
}

/// Adds the user registers and a copy of the user stack to an event's samples.
inline void ask_for_user_stack(perf_event_attr& attr, std::uint64_t register_mask,
                               std::uint64_t stack_bytes) noexcept {
  attr.sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  attr.exclude_callchain_user = 1;
  attr.sample_regs_user = register_mask;
  attr.sample_stack_user =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(stack_bytes, 65528) / 8 * 8);
}

/// Without a thread, the event covers all tasks on the CPU.
inline Result<Descriptor> open_event(const perf_event_attr& attr, std::optional<TaskId> thread,
                                     Cpu cpu) {
  const int pid = thread ? static_cast<int>(*thread) : -1;
  return Descriptor::adopt(
      try_call(SYS_perf_event_open, &attr, pid, raw(cpu), -1, PERF_FLAG_FD_CLOEXEC),
      "perf_event_open");
}

/// Opens an event on the calling thread and closes it again, to learn whether that is allowed.
inline Result<void> try_event(bool with_kernel) {
  perf_event_attr attr = dummy_event();
  attr.exclude_kernel = with_kernel ? 0 : 1;
  attr.disabled = 1;
  const auto event = Descriptor::adopt(
      try_call(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC), "perf_event_open");
  return event ? Result<void>{} : event.error();
}

inline bool is_denial(const Error& error) noexcept {
  return error.code == EACCES || error.code == EPERM;
}

inline std::string paranoid_level() {
  const std::string level = read_line("/proc/sys/kernel/perf_event_paranoid");
  return level.empty() ? "unknown" : level;
}

/// Adds the likely cause and remedy to an error from opening an event for the process's own user
/// code.
inline Error explain_open_failure(Error error, std::string_view paranoid) {
  if (error.code == EACCES && parse_unsigned(paranoid).value_or(0) > 2) {
    error.message += concat("; kernel.perf_event_paranoid is ", paranoid,
                            ": lower it to 2, or grant CAP_SYS_ADMIN");
  } else if (is_denial(error) || error.code == ENOSYS) {
    error.message +=
        "; a seccomp filter or security module probably forbids the call: allow it (in Docker, "
        "with --cap-add PERFMON)";
  } else if (error.code == EMFILE) {
    error.message += "; raise RLIMIT_NOFILE";
  }
  return error;
}

}  // namespace sideband::detail
