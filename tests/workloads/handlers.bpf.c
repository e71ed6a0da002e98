// Users' handlers for probes on the program in probed.cpp.

#include <linux/bpf.h>
// This needs the types above.
#include <bpf/bpf_helpers.h>

#include "spin.h"

long seen = 0;

static __attribute__((noinline)) int is_odd(long number) { return (int)(number & 1); }

SEC("sideband/odd=store::weigh count total")
int keep_odd(__attribute__((unused)) void* context, int failed, long count, long total) {
  __sync_fetch_and_add(&seen, 1);
  return !failed && total == -7 && is_odd(count);
}

SEC("sideband/orphans=store::bill order->account->balance")
int keep_failed(__attribute__((unused)) void* context, int failed, long balance) {
  return failed && balance == 0;
}

SEC("sideband")
int keep_ada(__attribute__((unused)) void* context, int failed, const char* name) {
  return !failed && name[0] == 'a' && name[3] == 0;
}

SEC("sideband")
int think(__attribute__((unused)) void* context, __attribute__((unused)) int failed, long value) {
  SPIN(value, 3000);  // slow line
  return 0;
}

SEC("sideband")
int unsafe(__attribute__((unused)) void* context, __attribute__((unused)) int failed,
           const int* number) {
  return *number;
}

#ifndef UNLICENSED
char licence_text[] SEC("license") = "Dual MIT/GPL";
#endif
