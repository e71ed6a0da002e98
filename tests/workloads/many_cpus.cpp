// For LD_PRELOAD, ahead of the agent: perf events on CPUs that this machine lacks open, and count
// nothing. It aborts if an event would interrupt all tasks on the CPU in QUIET_CPU.

#include <dlfcn.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

// The C library's own is variadic, which makes no difference for these types.
extern "C" long large_system_call(long number, long a, long b, long c, long d, long e,
                                  long f) __asm__("syscall");

extern "C" long large_system_call(long number, long a, long b, long c, long d, long e, long f) {
  static const auto kReal = reinterpret_cast<long (*)(long, ...)>(::dlsym(RTLD_NEXT, "syscall"));
  if (number != SYS_perf_event_open) return kReal(number, a, b, c, d, e, f);
  auto attr = *reinterpret_cast<const perf_event_attr*>(a);  // NOLINT(performance-no-int-to-ptr)
  const char* const quiet = std::getenv("QUIET_CPU");
  if (static_cast<int>(b) == -1 && attr.sample_period != 0 && quiet != nullptr &&
      std::strtol(quiet, nullptr, 10) == static_cast<int>(c))
    std::abort();
  const long event = kReal(number, a, b, c, d, e);
  if (event >= 0 || errno != EINVAL) return event;
  attr.config = PERF_COUNT_SW_DUMMY;
  attr.mmap = attr.mmap2 = attr.comm = attr.task = attr.ksymbol = attr.bpf_event = 0;
  return kReal(number, &attr, b, 0L, d, e);
}
