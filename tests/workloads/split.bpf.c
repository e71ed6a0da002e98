// A program whose time splits 50 / 25 / 25 over three source lines in two subprograms.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "spin.h"

#ifndef PROGRAM
#define PROGRAM known_split_of_three_lines
#define QUARTER 1000
#endif

static __attribute__((noinline)) __u64 first_part(__u64 value) {
  SPIN(value, 2 * QUARTER);  // half
  return value;
}

static __attribute__((noinline)) __u64 second_part(__u64 value) {
  SPIN(value, QUARTER);  // one quarter
  SPIN(value, QUARTER);  // another quarter
  return value;
}

SEC("xdp")
int PROGRAM(struct xdp_md* context) {
  return second_part(first_part(context->ingress_ifindex)) == 2 ? XDP_DROP : XDP_PASS;
}

char licence_text[] SEC("license") = "Dual MIT/GPL";
