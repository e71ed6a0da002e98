#!/usr/bin/env bash
# Cross-builds the agent and some workloads for AArch64, with pointer authentication, and runs them
# under Debian's arm64 kernel in QEMU, without a network. This machine's tool then reads what they
# recorded. Emulation distorts time, so it checks stacks and names, not shares.
#
#   tests/guest/aarch64.sh [BUILD_DIR]      after tests/run.sh and cmake/install-deps.sh aarch64
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
source=$(cd "$here/../.." && pwd)
build=$(cd "${1:-$source/build}" && pwd)
mkdir -p "$build/guest-aarch64"
cd "$build/guest-aarch64"

"$here/packages.sh" arm64 kernel --alone linux-image-arm64
"$here/packages.sh" arm64 system busybox-static libstdc++6 libbpf-dev liburing-dev libconcurrentqueue-dev \
  libzstd-dev zlib1g-dev libdw-dev libelf-dev libprotozero-dev libc-ares-dev liblzma-dev

rm -rf root out
mkdir -p root/{lib,proc,sys,dev,out,work} programs
cp -a system/{,usr/}lib/aarch64-linux-gnu/*.so.* system/usr/lib/aarch64-linux-gnu/lib{dw,elf}-*.so root/lib/
cp system/bin/busybox root/
cp "$here/aarch64-init.sh" root/init

compile() { # OUTPUT ARGUMENT...
  [ -z "$(find "$source"/{include,src,tests/workloads} -type f -newer "programs/$1" 2>&1)" ] && return
  aarch64-linux-gnu-g++ -std=c++20 -O2 -mbranch-protection=standard -pthread -Werror -Wall -Wextra \
    -Wpedantic -Wshadow -Wconversion -Wno-psabi -I"$source/include" -idirafter system/usr/include \
    -isystem system/usr/include/concurrentqueue -Lroot/lib -Wl,-rpath-link,root/lib "${@:2}" -o "programs/$1"
}
workloads=$source/tests/workloads
libraries=(-l:libbpf.so.1 -l:liburing.so.2 -l:libdw.so.1 -l:libelf.so.1 -l:libzstd.so.1 -l:libz.so.1 -l:libcares.so.2 -l:liblzma.so.5)
compile preload.so -O1 -shared -fPIC -fvisibility=hidden \
  "$source/src/preload.cpp" "${libraries[@]}" &
compile plugin.so -shared -fPIC -Wl,-soname,plugin.so -DPLUGIN_WORK=linked_work -DPLUGIN_NUMBER=3 "$workloads/plugin.cpp"
compile frames -fomit-frame-pointer "$workloads/frames.cpp" programs/plugin.so
compile bpf_runner "$workloads/bpf_runner.cpp" "${libraries[0]}"
compile probed -g "$workloads"/probed{,_library}.cpp
compile linger.so -shared -fPIC "$workloads/linger.cpp"
compile waits "$workloads/waits.cpp"
wait $!
cp programs/* "$build/tests/workloads/split.bpf.o" root/work/
(cd root && find . | cpio --quiet -o -H newc) >initramfs.cpio

timeout 900 qemu-system-aarch64 -machine virt -accel tcg -cpu max,pauth-impdef=on,sve=off -smp 2 -m 1024 -nic none \
  -nographic -no-reboot -kernel kernel/boot/vmlinuz-* -initrd initramfs.cpio -append 'loglevel=1 panic=-1' </dev/null |
  tr -d '\r' >console.log
sed -n 's/^.*guest: //p' console.log
grep -q 'guest: .* paca pacg' console.log
sed -n 's/^recordings: //p' console.log | base64 -d | tar -x

failures=0
report_check() { # NAME, after a command
  if [ $? = 0 ]; then echo "ok $1"; else
    echo "FAILED $1"
    head -n 12 seen | cut -c1-400
    failures=$((failures + 1))
  fi
}
# Nine in ten of the samples that have PART match PATTERN, and they are at least ten.
stacks() { # RECORDING PART PATTERN [TYPE]
  "$build/bin/sideband" export -f folded --type "${4:-cpu}" -o - "out/$1" 2>/dev/null | grep -F -- "$2" |
    awk '{ print $NF, $0 }' | sort -nr >seen
  PATTERN=$3 awk '{ all += $1 } $0 ~ ENVIRON["PATTERN"] { good += $1 } END { exit !(good >= 10 && good >= 0.9 * all) }' seen
  report_check "$1: $2"
}
shows() { # NAME PATTERN COMMAND...
  COLUMNS=300 "$build/bin/sideband" "${@:3}" >seen 2>&1
  grep -qE -- "$2" seen
  report_check "$1"
}
set +e
root='^[0-9]+ _start;.*;main;workload::drive[^;]*;'
stacks plain leaf "${root}workload::leaf"
stacks timer leaf "${root}workload::leaf"
stacks library linked_work "${root}plugin_run;[^;]*linked_work"
stacks plt call_through_plt "${root}workload::call_through_plt"
stacks vdso __kernel_clock_gettime "${root}workload::read_clock"
stacks signal leaf "${root}workload::take_signal.*rt_sigreturn;workload::on_signal[^;]*;workload::leaf"
stacks noreturn never_returns "${root}workload::ends_in_call[^;]*;workload::never_returns"
stacks realigned leaf "${root}workload::realigned[^;]*;workload::leaf"
stacks deep leaf "${root}(void workload::recurse[^;]*;)+workload::leaf"
stacks vfork ';vfork;' "${root}.*workload::spawn_once[^;]*;vfork;el0t_64_sync"
stacks threads ' ' '^[0-9]+ [^[]'
stacks ucontext fiber_entry '^[0-9]+ workload::fiber_entry'
stacks raw_fiber raw_fiber_entry '^[0-9]+ .truncated.;workload::raw_fiber_entry'
stacks no_tables spin_without_tables '^[0-9]+ .truncated.;spin_without_tables'
stacks bpf first_part ';main;.*run_program.*;__arm64_sys_bpf;.*;bpf:known_split_of_three_lines;bpf:[a-z_]*/first_part'
stacks waits on_sleep ';main;.*workload::on_sleep.*;do_nanosleep' off_cpu
stacks probes weigh ';store::one_round.int.;store::weigh' probe
shows "a PLT stub's name" 'plugin_nothing@plt' report -n 0 out/plt
shows "BPF lines" 'split.bpf.c:15' report out/bpf
shows "machine code" 'mul x[0-9]+, ' annotate known_split_of_three_lines out/bpf
shows "probes' arguments" ' 100 .* -1234$' report --type probe out/probes
exit "$failures"
