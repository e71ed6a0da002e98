// A program whose time splits 50 / 25 / 25 over three source lines in two subprograms.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#ifndef PROGRAM
#define PROGRAM known_split_of_three_lines
#endif

// Each multiplication waits for the one before, so time follows their number whatever the layout.
#define SQUARE "%0 *= %0; %0 *= %0; %0 *= %0; %0 *= %0;"
#define SPIN(value, rounds) \
  _Pragma("nounroll") for (int i = 0; i < (rounds); ++i) asm volatile(SQUARE SQUARE : "+r"(value))

static __attribute__((noinline)) __u64 first_part(__u64 value) {
  SPIN(value, 2000);  // half
  return value;
}

static __attribute__((noinline)) __u64 second_part(__u64 value) {
  SPIN(value, 1000);  // one quarter
  SPIN(value, 1000);  // another quarter
  return value;
}

SEC("xdp")
int PROGRAM(struct xdp_md* context) {
  return second_part(first_part(context->ingress_ifindex)) == 2 ? XDP_DROP : XDP_PASS;
}

char licence_text[] SEC("license") = "Dual MIT/GPL";
