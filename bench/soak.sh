#!/usr/bin/env bash
# Profiles a service whose threads, libraries, stacks, labels and BPF programs never repeat, at 999 Hz
# with lines and off-CPU time, and prints its memory and the agent's descriptors each minute. It fails
# if the last quarter's peak of either is over a twentieth above the second quarter's. It needs root,
# and the tests' workloads.
#
#   bench/soak.sh [MINUTES [BUILD_DIR]]
set -euo pipefail
minutes=${1:-20}
build=$(cd "${2:-$(dirname "$0")/../build}" && pwd)
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

LD_PRELOAD=$build/lib/libsideband-preload.so SIDEBAND_DIR=$scratch/out SIDEBAND_CACHE_DIR=$scratch/cache SIDEBAND_HZ=999 \
  SIDEBAND_MAX_DISK=16M SIDEBAND_SYMBOLS=lines SIDEBAND_OFF_CPU=on "$build/bench/churn" "$build/tests/workloads" &
service=$!

echo 'minute  resident KiB  descriptors  mappings  disk KiB'
for ((minute = 1; minute <= minutes; minute++)); do
  sleep 60
  table=$(dirname "$(grep -ls sideband-cap /proc/$service/task/*/comm)")/fd
  printf '%6d %13d %12d %9d %9d\n' "$minute" "$(awk '/^VmRSS/ { print $2 }' /proc/$service/status)" \
    "$(find "$table" -mindepth 1 | wc -l)" "$(wc -l </proc/$service/maps)" "$(du -sk "$scratch/out" | cut -f1)"
done | tee "$scratch/table"
"$build/bin/sideband" report "$scratch/out" | sed -n '/^Health/,$p'

awk -v all="$minutes" '{ quarter = int(4 * ($1 - 1) / all); for (at = 2; at <= 3; at++) if ($at > peak[quarter, at]) peak[quarter, at] = $at }
  END { exit peak[3, 2] > 1.05 * peak[1, 2] || peak[3, 3] > 1.05 * peak[1, 3] }' "$scratch/table"
