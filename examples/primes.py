"""Calls the C API from another language. The profile shows the interpreter's native frames.

    SIDEBAND_DIR=profiles python3 primes.py && sideband report --by range profiles
"""

import contextlib
import ctypes
import math
import sys
from collections.abc import Iterator

sideband = ctypes.CDLL("libsideband.so")
sideband.sideband_start.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t]
sideband.sideband_label_push.restype = ctypes.c_uint64
sideband.sideband_label_pop.argtypes = [ctypes.c_uint64]


@contextlib.contextmanager
def label(key: str, value: str) -> Iterator[None]:
    pushed = sideband.sideband_label_push(key.encode(), value.encode())
    try:
        yield
    finally:
        sideband.sideband_label_pop(pushed)


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def main() -> None:
    error = ctypes.create_string_buffer(256)
    if sideband.sideband_start(b"SIDEBAND_SERVICE=primes", error, len(error)) != 0:
        print("no profiling:", error.value.decode(), file=sys.stderr)
    for name, numbers in ("low", range(2, 200_000)), ("high", range(200_000, 500_000)):
        with label("range", name):
            print(f"{name}: {sum(map(is_prime, numbers))} primes")


if __name__ == "__main__":
    main()
