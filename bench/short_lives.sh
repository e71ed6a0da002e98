#!/usr/bin/env bash
# Loads 500 short-lived BPF programs at a time, and counts those whose info Sideband and
# `perf record -a`, running side by side, each read before they were gone. Needs root, Debian's
# linux-perf, and a build with the tests.
#
#   bench/short_lives.sh [BUILD_DIR]
set -euo pipefail
build=$(cd "${1:-$(dirname "$0")/../build}" && pwd)
workloads=$build/tests/workloads
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

printf '%-8s %10s %9s %6s\n' CPUs 'life, ms' sideband perf
for cpus in idle busy; do
  if [ "$cpus" = busy ]; then
    for _ in $(seq "$(nproc)"); do timeout 120 sh -c 'while :; do :; done' & done
  fi
  for millis in 0.1 1 10; do
    "$build/bin/sideband" host -o "$scratch/out" --cache-dir "$scratch/cache" 2>/dev/null &
    agent=$!
    sleep 0.5
    perf record -q -a -F 99 -o "$scratch/perf.data" -- "$workloads/bpf_runner" "$workloads"/{left,right}.bpf.o \
      <<<"pause 1 alternate 250 ${millis}e-3" >/dev/null
    kill "$agent"
    wait "$agent"
    ours=$("$build/bin/sideband" progs "$scratch/out" | grep -cE '^[0-9]+: (left|right)  xdp' || true)
    # perf lists each program whose info it saved, with a line for each function.
    theirs=$(perf report -i "$scratch/perf.data" --header-only -I 2>/dev/null | grep -cE 'bpf_prog_[0-9a-f]+_(left|right) ' || true)
    printf '%-8s %10s %9d %6d\n' "$cpus" "$millis" "$ours" "$theirs"
    rm -r "$scratch/out" "$scratch/perf.data"
  done
done
