#!/usr/bin/env bash
# Measures, in a guest, how the agent's start, descriptors and rings grow with CPUs. Emulation makes
# times useful only beside each other.
#
#   bench/cpus.sh [BUILD_DIR]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ "$PPID" != 1 ] || ! grep -q 'panic=-1' /proc/cmdline; then
  GUEST_CPUS=64 GUEST_SCRIPT=$here/cpus.sh exec "$here/../tests/guest/run.sh" "$@"
fi

export PATH=/usr/bin:/bin SIDEBAND_DIR=/run/out SIDEBAND_CACHE_DIR=off SIDEBAND_BPF=self SIDEBAND_LOG=off
ulimit -n 4096
echo 'guest: CPUs, start µs, descriptors, rings KiB, arrangement, µs a thread before and after; 20 threads'
for cpus in 4 16 64; do
  for ((cpu = 1; cpu < cpus; cpu++)); do echo 1 >"/sys/devices/system/cpu/cpu$cpu/online"; done
  for arrangement in threads cpus; do
    echo "guest: $cpus $(SIDEBAND_ARRANGEMENT=$arrangement taskset -c 0,1 "$1/bench/start_cost" 20)"
  done
done
echo 'guest: all checks passed'
