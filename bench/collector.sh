#!/usr/bin/env bash
# What `sideband collect` takes from 200 simulated agents on the same machine: first at 1,000 batches
# a second, then as fast as it can, beside the rate at which the disk syncs one file.
#
#   bench/collector.sh [BUILD_DIR [RECORDING]]     TMPDIR chooses the disk
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=${1:-$root/build}
recording=${2:-$root/tests/data/format-1.sband}
work=$(mktemp -d)
collector=
trap '[ -z "$collector" ] || kill "$collector"; rm -rf "$work"' EXIT

for rate in 1000 0; do
  rm -rf "$work/out"
  : >"$work/log"
  "$build/bin/sideband" collect --listen 127.0.0.1:0 -o "$work/out" 2>"$work/log" &
  collector=$!
  until url=$(grep -o 'http://[0-9.:]*' "$work/log"); do kill -0 "$collector" && sleep 0.1; done
  "$build/bench/collector_load" "$url" "$recording" 200 "$rate" 20000
  awk '/VmHWM/ { printf "  collector: %.0f MiB at its peak", $2 / 1024 }' "/proc/$collector/status"
  awk -v tick="$(getconf CLK_TCK)" '{ printf ", %.1f s of CPU\n", ($14 + $15) / tick }' "/proc/$collector/stat"
  kill "$collector"
  wait "$collector"
  collector=
  tail -n 1 "$work/log" | sed 's/^sideband:/ /'
done

LC_ALL=C dd if=/dev/zero of="$work/sync" bs=8k count=2000 oflag=dsync 2>&1 |
  awk '/copied/ { printf "one writer of 8 KiB blocks: %.0f syncs a second\n", 2000 / $(NF - 3) }'
