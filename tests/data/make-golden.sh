#!/usr/bin/env bash
# Records the demo service as the golden recording of a new format version. Golden recordings stand
# for what users have stored, so an existing one is never made again. Run it as root on a machine
# where no other BPF program runs.
#
#   tests/data/make-golden.sh BUILD_DIR VERSION
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
golden=$root/tests/data/format-$2.sband
if [ -e "$golden" ]; then echo "$golden exists" >&2; exit 1; fi

# Namespaces of its own give the recording a neutral host name and paths.
if [ "${3:-}" != inside ]; then exec unshare --uts --mount "$0" "$1" "$2" inside; fi
echo demo >/proc/sys/kernel/hostname
mount -t tmpfs tmpfs /srv
cp "$build"/examples/{shop,customers} "$root/examples/filters.bpf.c" /srv
cd /srv
clang -target bpf -O2 -g -idirafter "/usr/include/$(c++ -dumpmachine)" -c filters.bpf.c -o filters.o

exec 3< <(SIDEBAND_DIR=out SIDEBAND_HZ=499 SIDEBAND_LABELS=zone=test SIDEBAND_CACHE_DIR=off \
  exec ./shop filters.o)
shop=$!
read -r port _ <&3
./customers filters.o "$port" 3
wait "$shop"
install -m 644 out/*.sband "$golden"
