// Two socket filters for the demo. Both accept every packet of the shop's protocol.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define UDP_HEADER 8
#define DENY_RULES 1500
#define AUDITED_BYTES 64

static __attribute__((noinline)) __u64 fingerprint(struct __sk_buff* packet) {
  __u64 hash = 0;
  for (__u32 offset = 0; offset < AUDITED_BYTES; ++offset) {
    __u8 byte = 0;
    if (bpf_skb_load_bytes(packet, UDP_HEADER + offset, &byte, 1) != 0) break;
    hash = hash * 31 + byte;
  }
  return hash;
}

// A linear scan, where a map would do: the kind of thing that a profile finds.
static __attribute__((noinline)) int is_denied(__u64 hash) {
  __u64 rule = hash | 1;
  for (int index = 0; index < DENY_RULES; ++index) {
    rule = ((rule * rule ^ hash) * rule ^ hash) * rule + index;
  }
  return rule == hash;
}

SEC("socket")
int request_firewall(struct __sk_buff* packet) {
  return is_denied(fingerprint(packet) | 1ULL << 63) ? 0 : (int)packet->len;
}

SEC("socket")
int reply_audit(struct __sk_buff* packet) {
  return fingerprint(packet) == 1 ? 0 : (int)packet->len;
}

char licence_text[] SEC("license") = "Dual MIT/GPL";
