#!/usr/bin/env python3
"""Builds a C program in several ways, and prints the CPU time of each over that of plain -O2.

    bench/pgo.py BUILD_DIR 'SOURCES AND FLAGS' ARGUMENT...

The program runs with the arguments, both to be profiled and to be timed. A run should take a tenth
of a second.
"""

import os
import shlex
import subprocess
import sys
import tempfile

sys.path.append(f"{os.path.dirname(os.path.abspath(__file__))}/compare")
from running import timed  # noqa: E402
from turns import interleave, ratios  # noqa: E402

TURNS = 121
DEBUG = "-g -fdebug-info-for-profiling -Wl,--build-id"


def build_all(tool: str, sources: str, arguments: str, folder: str) -> None:
    clang = f"clang -O2 -w {sources}"
    record = f"{tool} record --no-bpf --hz 4999 -o"
    subprocess.check_call(f"""set -e; F={folder}
        {clang} {DEBUG} -Wl,--emit-relocs -o $F/plain
        {clang} -fprofile-generate=$F/raw -o $F/counting
        $F/counting {arguments}
        llvm-profdata merge -o $F/counts $F/raw
        {clang} -fprofile-use=$F/counts -o $F/instrumented
        for turn in $(seq 20); do {record} $F/out -- $F/plain {arguments}; done
        {tool} export -f llvm-sample --binary $F/plain -o $F/samples $F/out
        {clang} {DEBUG} -fprofile-sample-use=$F/samples -o $F/sampled
        {tool} export -f bolt --binary $F/plain -o $F/fdata $F/out
        llvm-bolt-16 $F/plain -o $F/bolt -data $F/fdata -reorder-blocks=ext-tsp \
          -reorder-functions=hfsort -split-functions
        cp $F/plain $F/control""", shell=True, stdout=subprocess.DEVNULL)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    _, build, sources, *arguments = sys.argv
    names = ["plain", "control", "sampled", "bolt", "instrumented"]
    with tempfile.TemporaryDirectory() as folder:
        build_all(f"{build}/bin/sideband", sources, shlex.join(arguments), folder)
        times = interleave(names, TURNS, lambda name: timed([f"{folder}/{name}", *arguments])[0])
    for name, ratio in zip(names[1:], ratios(times)):
        print(f"{name}: {ratio}")


main()
