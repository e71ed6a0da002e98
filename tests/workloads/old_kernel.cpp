// For LD_PRELOAD, ahead of the agent: answers its system calls as Linux 5.10 would.

#include <dlfcn.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <cerrno>

#include <array>
#include <span>

namespace {

using Arguments = std::array<long, 6>;

template <class T>
const T& pointed_to(long argument) {
  return *reinterpret_cast<const T*>(argument);  // NOLINT(performance-no-int-to-ptr)
}

int refusal(long number, const Arguments& arguments) {
  constexpr unsigned kFirstNewAttachType = 38;
  if (number == SYS_perf_event_open) {
    const auto& attr = pointed_to<perf_event_attr>(arguments[0]);
    return attr.inherit_thread != 0 || attr.remove_on_exec != 0 ? EINVAL : 0;
  }
  if (number != SYS_bpf) return 0;
  const auto& attr = pointed_to<bpf_attr>(arguments[1]);
  if (arguments[0] == BPF_LINK_CREATE)
    return attr.link_create.attach_type >= kFirstNewAttachType ? EINVAL : 0;
  if (arguments[0] != BPF_PROG_LOAD) return 0;
  for (const bpf_insn& step :
       std::span{&pointed_to<bpf_insn>(static_cast<long>(attr.insns)), attr.insn_cnt}) {
    if (step.code == (BPF_JMP | BPF_CALL) && step.src_reg == 0 &&
        step.imm >= BPF_FUNC_task_storage_get)
      return EINVAL;
  }
  return 0;
}

}  // namespace

// The C library's own is variadic, which makes no difference for these types.
extern "C" long old_system_call(long number, long a, long b, long c, long d, long e,
                                long f) __asm__("syscall");

extern "C" long old_system_call(long number, long a, long b, long c, long d, long e, long f) {
  static const auto kReal = reinterpret_cast<long (*)(long, ...)>(::dlsym(RTLD_NEXT, "syscall"));
  const int code = refusal(number, {a, b, c, d, e, f});
  if (code == 0) return kReal(number, a, b, c, d, e, f);
  errno = code;
  return -1;
}
