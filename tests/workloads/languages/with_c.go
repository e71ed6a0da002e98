package main

/*
__attribute__((noinline)) void spin_in_c(void) {
  for (volatile int round = 0; round < 200000; ++round) {
  }
}
*/
import "C"

//go:noinline
func callC() { C.spin_in_c() }

func init() { foreign = callC }
