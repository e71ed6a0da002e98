#pragma once

// A BPF loop on one source line. Each multiplication waits for the one before, so time follows
// their number whatever the layout.
#define SQUARE "%0 *= %0; %0 *= %0; %0 *= %0; %0 *= %0;"
#define SPIN(value, rounds) \
  _Pragma("nounroll") for (int i = 0; i < (rounds); ++i) asm volatile(SQUARE SQUARE : "+r"(value))
