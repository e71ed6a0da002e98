// Programs that are awkward to profile. The build picks one with -DCASE_...

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "spin.h"

#if defined(CASE_TAIL_CALL)

int tail_target(struct xdp_md* context);

struct {
  __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
  __uint(max_entries, 1);
  __uint(key_size, 4);
  __array(values, int(struct xdp_md*));
} targets SEC(".maps") = {.values = {[0] = &tail_target}};

SEC("xdp")
int tail_entry(struct xdp_md* context) {
  __u64 value = context->ingress_ifindex;
  SPIN(value, 1000);
  bpf_tail_call(context, &targets, 0);
  return XDP_ABORTED;
}

SEC("xdp")
int tail_target(struct xdp_md* context) {
  __u64 value = context->ingress_ifindex;
  SPIN(value, 3000);
  return XDP_PASS;
}

#elif defined(CASE_HOT_LAST)

static __attribute__((noinline)) __u64 ask_time(__u64 value) {
  _Pragma("nounroll") for (int i = 0; i < 100; ++i) value += bpf_ktime_get_ns();  // helper line
  return value;
}

static __attribute__((noinline)) __u64 last_part(__u64 value) {
  SPIN(value, 100);
  SPIN(value, 2000);  // hot line
  return value;
}

SEC("xdp")
int hot_last(struct xdp_md* context) {
  return last_part(ask_time(context->ingress_ifindex)) == 2 ? XDP_DROP : XDP_PASS;
}

#elif defined(CASE_FENTRY)

SEC("fentry/__x64_sys_getpgid")
int on_getpgid(__attribute__((unused)) void* context) {
  __u64 value = bpf_get_current_pid_tgid();
  SPIN(value, 1000);
  return 0;
}

#else

// The loader sets the first, and reads the second.
__u64 own_process = 0;
__u64 nanos_spent = 0;

SEC("raw_tp/sched_switch")
int on_switch(__attribute__((unused)) void* context) {
  __u64 value = bpf_get_current_pid_tgid() >> 32;
  if (value != own_process) return 0;
  const __u64 start = bpf_ktime_get_ns();
  SPIN(value, 4000);
  nanos_spent += bpf_ktime_get_ns() - start;
  return 0;
}

#endif

char licence_text[] SEC("license") = "Dual MIT/GPL";
