#!/busybox sh
# shellcheck shell=dash
# The first process of the guest that aarch64.sh boots. It prints its recordings to the console.
[ $$ = 1 ] || exit 2
/busybox mkdir /bin
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
cd /work || exit
echo "guest: Linux $(uname -rm), $(grep -m1 Features /proc/cpuinfo)"

record() { # NAME [VARIABLE=VALUE]... COMMAND...
  name=$1
  shift
  env LD_LIBRARY_PATH=/work LD_PRELOAD=/work/linger.so:/work/preload.so SIDEBAND_DIR="/out/$name" SIDEBAND_HZ=199 SIDEBAND_BPF=off \
    SIDEBAND_INTERVAL=250ms SIDEBAND_CACHE_DIR=off "$@" 2>&1 | sed -n "s/^sideband:/guest: $name:/p"
}

for case in plain library plt vdso signal noreturn realigned deep vfork threads ucontext no_tables; do
  record "$case" ./frames "$case"
done
# At this rate the rings hold a whole run, however long the agent takes over its first stacks.
for _ in 1 2 3; do record raw_fiber SIDEBAND_HZ=59 ./frames raw_fiber; done
record timer SIDEBAND_SAMPLER=timer ./frames plain
echo 'load run 2 pause 5' | record bpf SIDEBAND_BPF=self ./bpf_runner split.bpf.o
record waits SIDEBAND_OFF_CPU=on ./waits known
record probes SIDEBAND_FORK=ignore SIDEBAND_PROBES='weigh=store::weigh count
bill=store::bill order->account->balance' ./probed rounds

tar -C / -c out | base64 | sed 's/^/recordings: /'
poweroff -f
