#!/usr/bin/env bash
# Runs inside the guest that run.sh boots. Emulation distorts time, so it checks names, not shares.
set -uo pipefail
grep -q 'panic=-1' /proc/cmdline && [ "$PPID" = 1 ] || exit 2
export PATH=/usr/sbin:/usr/bin:/sbin:/bin SIDEBAND_CACHE_DIR=off SIDEBAND_HZ=199
cd /run || exit
mkdir bin lib
cp "$1"/bin/sideband "$1"/tests/workloads/{host,bpf_runner,split.bpf.o,fentry.bpf.o,dropper,probed_gcc} bin/
cp -d "$1"/lib/libsideband-{preload,record*}.so lib/
failures=0 type=cpu cue=''

say() { echo "guest: $*"; }
set_sysctl() { echo "$2" >"/proc/sys/$1"; }
as_nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
on_last_cpu() { taskset -c 3 "$@"; }
with_probes() { SIDEBAND_PROBES=$probes "$@"; }
in_cpuset() { (echo "$BASHPID" >/sys/fs/cgroup/narrow/cgroup.procs && exec "$@"); }
with_perfmon() { as_nobody --inh-caps +perfmon --ambient-caps +perfmon "$@"; }

# Whether `seen` has each pattern, and none of those that start with `!`.
matches() {
  local pattern
  for pattern in "$@"; do
    if grep -qE -- "${pattern#!}" seen; then [[ $pattern != !* ]]; else [[ $pattern == !* ]]; fi || return
  done
}

check_output() { # NAME PATTERN...
  matches "${@:2}" && say "ok $1" && return
  say "FAILED $1: ${*:2}"
  grep -v '^ *0.[0-9]%' seen | tr -s ' ' | cut -c1-300 | tail -n 60 | sed 's/^/guest:   /'
  failures=$((failures + 1))
}

doctor() { # NAME RUNNER PATTERN...; a runner is a command that runs the rest
  COLUMNS=500 "$2" bin/sideband doctor >seen 2>&1
  check_output "$1" "${@:3}"
}

# Gives the program its input, and keeps it alive until its recording matches, however slow the guest.
# What follows a `|` in INPUT is given again and again, since emulation makes the agent lose samples.
# With a `cue`, it is given once, when the recording has that pattern.
record() { # NAME RUNNER COMMAND INPUT PATTERN...
  local command deadline=$((SECONDS + 240))
  read -ra command <<<"$3"
  rm -rf out input
  mkdir -m 777 out
  mkfifo input
  "$2" bin/sideband record -o out --interval 500ms -- "${command[@]}" <input >log 2>&1 &
  exec 3>input
  [ -n "$cue" ] || echo "${4%|*}" >&3
  while ((SECONDS < deadline)); do
    sleep 1
    { cat log; bin/sideband export -f folded --type "$type" -o - out; COLUMNS=500 bin/sideband report -n 0 --type "$type" out; } >seen 2>&1
    matches "${@:5}" && break
    if [ -n "$cue" ] && matches "$cue"; then cue='' && echo "$4" >&3; fi
    [[ $4 != *'|'* ]] || echo "${4#*|}" >&3
  done
  exec 3>&-
  wait $! || echo "status $?" >>seen
  check_output "$1" "${@:5}" '!^status '
}

say "Linux $(uname -r), paranoid $(cat /proc/sys/kernel/perf_event_paranoid)"
work=('bin/host serve' 'work|work' '^_start;.*;workload::before')
bpf_work=('bin/bpf_runner bin/split.bpf.o' 'load run 1.5|run 1' 'known_split_of_three_lines/first_part')

doctor "doctor at paranoid 3" as_nobody 'perf_event_paranoid is 3' 'would sample with timers'
record "timers at paranoid 3" as_nobody "${work[@]}" 'paranoid is 3' 'by timer'

record "BPF lines as root" env "${bpf_work[@]}" ';main;.*run_program.*;__x64_sys_bpf;' 'split.bpf.c:15'
record "a module's symbols" env bash ':|for _ in {1..10}; do echo /usr/bin/* >/dev/null; done' \
  ';(p9|v9fs)_[a-z_]+' '\[9p(net|net_virtio)?\]'
record "a trampoline made after the start" env 'bin/bpf_runner bin/fentry.bpf.o' 'load trace 1|load trace 1' \
  'call_traced.*;bpf_trampoline_[0-9_]+;bpf:on_getpgid'
bin/bpf_runner bin/fentry.bpf.o <<<'load trace 0 pause 600' >attached &
tracer=$!
while [ "$(wc -l <attached)" != 2 ] && kill -0 "$tracer"; do sleep 0.2; done
echo 'load trace 1' >commands
record "a trampoline made before the start" env bash ':|env -u LD_PRELOAD bin/bpf_runner bin/fentry.bpf.o <commands' \
  '^.host.;bpf_runner;.*;bpf_trampoline_[0-9_]+;bpf:on_getpgid'
kill "$tracer"

type=probe probes=$'module=vmlinux;dups=*dup[23] oldfd\nmodule=9p;opens=v9fs_file_open inode->i_mode'
cue=' [1-9][0-9.]* m?s +0 ms +1 +module=9p'
record "probes in the kernel and in a module" with_probes 'bin/probed_gcc dup stay wait' '' \
  ';main;dup3;.*;ksys_dup3 7$' ' 7 .* oldfd +2$' ';main;.*open.*;v9fs_file_open 1$' ' 1 .* inode->i_mode +33188$'
probes='weigh=store::weigh total' cue=' [1-9][0-9.]* m?s +0 ms +1 +weigh='
SIDEBAND_FORK=ignore record "uprobes without links" with_probes 'bin/probed_gcc rounds stay wait' '' ' 100 .* total +-7$'
type=cpu cue=''

bin/sideband record -o out -- bin/dropper keepcaps setuid only-setgid setgid root-is-refused </dev/null >seen 2>&1
echo "status $?" >>seen
check_output "keeping capabilities across setuid" '^status 0'

set_sysctl net/core/bpf_jit_harden 2
doctor "doctor with a hardened JIT" env 'bpf_jit_harden is 2'
record "BPF lines with a hardened JIT" env "${bpf_work[@]}" 'split.bpf.c:15'
set_sysctl net/core/bpf_jit_harden 0

set_sysctl kernel/kptr_restrict 2
doctor "doctor with hidden addresses" env 'kptr_restrict is 2; lower it to 1$'
record "BPF names with hidden addresses" env "${bpf_work[@]}" 'kptr_restrict is 2' '!__x64_sys_bpf'
set_sysctl kernel/kptr_restrict 0

set_sysctl kernel/perf_event_paranoid 2
record "CAP_PERFMON alone" with_perfmon "${work[@]}" 'grant CAP_SYSLOG' 'by perf' '!kernel time is missing'

echo 0 >/sys/devices/system/cpu/cpu1/online
record "a hole among the CPUs" on_last_cpu "${work[@]}" '!not fully sampled'
mount -t cgroup2 none /sys/fs/cgroup
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/narrow
echo 2 >/sys/fs/cgroup/narrow/cpuset.cpus
record "in a cpuset" in_cpuset "${work[@]}"

# CPU 15 is new to the agent, and CPU 2 leaves and comes back. The programs are loaded there, again and
# again until the input ends: on a few real cores, 16 emulated ones miss most of their samples.
cat >hotplug <<'SCRIPT'
unset LD_PRELOAD
until [ -s out/*.sband ]; do read -rt 1; done
echo 0 >/sys/devices/system/cpu/cpu2/online
for cpu in /sys/devices/system/cpu/cpu{1..15}; do echo 1 >$cpu/online; done
taskset -pc 15 $$
until read -rt 0; do
  taskset -c 2 bin/bpf_runner bin/split.bpf.o <<<'alternate 1 1'
  taskset -c 15 bin/bpf_runner bin/fentry.bpf.o <<<'load trace 1'
  for _ in {1..1000}; do : $((RANDOM ** 2)); umask 22; done
done
SCRIPT
record "sampling resumes on 16 CPUs" env bash 'source hotplug' 'CPUs came online' '!not fully sampled' \
  '^.host.;known_split.*first_part' '^.host.;bpf_runner;.*bpf:on_getpgid' ';main;.*;source_file;.*;evalexp'

[ "$failures" != 0 ] || say "all checks passed"
