#!/usr/bin/env bash
# Measures the running agent: the CPU time of all its threads for each sample once it is warm, and
# the memory that it adds. It takes about three minutes.
#
#   bench/overhead.sh [BUILD_DIR]
set -euo pipefail
build=$(cd "${1:-$(dirname "$0")/../build}" && pwd)
scratch=$(mktemp -d)
export SIDEBAND_CACHE_DIR=$scratch/cache
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

# Nanoseconds on a CPU, of the threads of process $1 whose names match $2.
cpu_time() {
  local task sum=0
  for task in /proc/"$1"/task/*; do
    if grep -qE "$2" "$task/comm"; then sum=$((sum + $(cut -d' ' -f1 "$task/schedstat"))); fi
  done
  echo "$sum"
}

peak_kib() { awk '/^VmHWM/ { print $2 }' "/proc/$1/status"; }

# Perf rings are pinned, but the kernel leaves most of their pages out of the resident size.
uncounted_ring_kib() {
  awk '/^[0-9a-f]+-/ { ring = /perf_event/ } ring && /^Size:/ { sum += $2 } ring && /^Rss:/ { sum -= $2 }
       END { print sum + 0 }' "/proc/$1/smaps"
}

# Starts workload $1 with the variables that follow, and sets $service and $load.
start() {
  local name=$1
  shift
  load=
  if [ "$name" = deep_stacks ]; then
    env "$@" "$build/bench/deep_stacks" &
    service=$!
    return
  fi
  env "$@" redis-server --port 0 --unixsocket "$scratch/redis" --save '' >/dev/null &
  service=$!
  sleep 1
  timeout 60 redis-benchmark -s "$scratch/redis" -t set,get,lrange_100 -n 50000 -P 4 -l -q &>/dev/null &
  load=$!
}

stop() {
  kill ${load:+"$load"} "$service"
  wait || true
}

printf '%-12s %5s %14s %15s %13s %13s\n' workload Hz 'us a sample' 'of its CPU' 'added MiB' 'bytes a sample'
for name in deep_stacks redis; do
  start "$name"
  sleep 10
  bare=$(peak_kib "$service")
  stop
  for hz in 999 99; do
    start "$name" LD_PRELOAD="$build/lib/libsideband-preload.so" SIDEBAND_DIR="$scratch/out" SIDEBAND_HZ="$hz"
    sleep 12 # Past the first batch, which reads the symbol tables.
    agent=$(cpu_time "$service" '^(sideband|iou-wrk)') all=$(cpu_time "$service" .)
    sleep 20
    agent=$(($(cpu_time "$service" '^(sideband|iou-wrk)') - agent)) all=$(($(cpu_time "$service" .) - all))
    added=$(($(peak_kib "$service") + $(uncounted_ring_kib "$service") - bare))
    stop
    samples=$("$build/bin/sideband" report "$scratch/out" | sed -n 's/^ *\([0-9]*\) samples by.*/\1/p')
    awk -v name="$name" -v hz="$hz" -v agent="$agent" -v all="$all" -v added="$added" -v samples="$samples" \
      -v bytes="$(cat "$scratch"/out/* | wc -c)" 'BEGIN {
        printf "%-12s %5d %14.1f %14.2f%% %13.1f %13.1f\n", name, hz, agent / all / hz * 1e6,
          100 * agent / all, added / 1024, bytes / samples }'
    rm -r "$scratch/out"
  done
done
