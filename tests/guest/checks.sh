#!/usr/bin/env bash
# Runs inside the guest that run.sh boots. Emulation distorts time, so it checks names, not shares.
set -uo pipefail
grep -q 'panic=-1' /proc/cmdline && [ "$PPID" = 1 ] || exit 2
export PATH=/usr/sbin:/usr/bin:/sbin:/bin SIDEBAND_CACHE_DIR=off SIDEBAND_HZ=199
cd /run || exit
mkdir bin lib
cp "$1"/bin/sideband "$1"/tests/workloads/{host,bpf_runner,split.bpf.o,dropper} bin/
cp "$1"/lib/libsideband-preload.so lib/
failures=0

say() { echo "guest: $*"; }
set_sysctl() { echo "$2" >"/proc/sys/$1"; }
as_nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
with_perfmon() { as_nobody --inh-caps +perfmon --ambient-caps +perfmon "$@"; }

# Both of these leave their output in `seen`. RUNNER is a command that runs the rest.
doctor() { COLUMNS=500 "$1" bin/sideband doctor >seen 2>&1; }
record() { # RUNNER COMMAND...
  rm -rf out
  mkdir -m 777 out
  "$1" bin/sideband record -o out --interval 300ms -- "${@:2}" >seen 2>&1
  {
    echo "status $?"
    bin/sideband export -f folded -o - out
    COLUMNS=500 bin/sideband report out
  } >>seen 2>&1
}

expect() { # NAME PATTERN...; a pattern that starts with ! must be absent
  local pattern found
  for pattern in "${@:2}"; do
    grep -qE -- "${pattern#!}" seen && found=yes || found=no
    [ "$found" = "$([[ $pattern == !* ]] && echo no || echo yes)" ] && continue
    say "FAILED $1: $pattern"
    cut -c1-300 seen | tail -n 60 | sed 's/^/guest:   /'
    failures=$((failures + 1))
    return
  done
  say "ok $1"
}

say "Linux $(uname -r), paranoid $(cat /proc/sys/kernel/perf_event_paranoid)"
bpf_work=(bin/bpf_runner bin/split.bpf.o)
echo 'load run 1.5 pause 1' >commands

doctor as_nobody
expect "doctor at paranoid 3" 'perf_event_paranoid is 3' 'would sample with timers'
record as_nobody bin/host burn
expect "timers at paranoid 3" 'paranoid is 3' ';main;workload::before' 'by timer'

record env "${bpf_work[@]}" <commands
expect "BPF lines as root" ';main;.*run_program.*;__x64_sys_bpf;.*known_split_of_three_lines/first_part' 'split.bpf.c:15'
record env bin/dropper keepcaps setuid only-setgid setgid root-is-refused wait </dev/null
expect "keeping capabilities across setuid" 'status 0' 'workload::after_the_drop'
record env bash -c 'cat /usr/bin/* >/dev/null 2>&1 & sleep 3; kill $!; sleep 1'
expect "a module's symbols" ';(p9|v9fs)_[a-z_]+' '\[9p(net|net_virtio)?\]'

set_sysctl net/core/bpf_jit_harden 2
doctor env
expect "doctor with a hardened JIT" 'bpf_jit_harden is 2'
record env "${bpf_work[@]}" <commands
expect "BPF lines with a hardened JIT" 'split.bpf.c:15'
set_sysctl net/core/bpf_jit_harden 0

set_sysctl kernel/kptr_restrict 2
doctor env
expect "doctor with hidden addresses" 'kptr_restrict is 2; lower it to 1$'
record env "${bpf_work[@]}" <commands
expect "BPF names with hidden addresses" 'kptr_restrict is 2' 'known_split_of_three_lines/first_part' '!__x64_sys_bpf'
set_sysctl kernel/kptr_restrict 0

set_sysctl kernel/perf_event_paranoid 2
record with_perfmon bin/host burn
expect "CAP_PERFMON alone" 'grant CAP_SYSLOG' 'by perf' ';main;workload::before' '!kernel time is missing'

echo 0 >/sys/devices/system/cpu/cpu1/online
record env taskset -c 3 bin/host burn
expect "a hole among the CPUs" ';main;workload::before' '!came online'
record env taskset -c 0 bash -c 'sleep 1; echo 1 >/sys/devices/system/cpu/cpu1/online; sleep 3; true'
expect "a CPU that comes online is reported" 'CPU 1 came online'

[ "$failures" != 0 ] || say "all checks passed"
