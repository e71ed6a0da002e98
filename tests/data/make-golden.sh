#!/usr/bin/env bash
# Makes the golden files of a format version with that version's release: a recording with every
# kind of batch, and a spool for each upload protocol. They stand for what users have stored, so an
# existing one is never made again. Run it as root on a machine where no other BPF program is loaded.
#
#   tests/data/make-golden.sh BUILD_DIR VERSION
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
golden=$root/tests/data/format-$2-all-kinds.sband
if [ -e "$golden" ]; then echo "$golden exists" >&2; exit 1; fi

# Namespaces of its own give the recording a neutral host name, paths and ports.
if [ "${3:-}" != inside ]; then exec unshare --uts --mount --net "$0" "$1" "$2" inside; fi
echo demo >/proc/sys/kernel/hostname
ip link set lo up
mount -t tmpfs tmpfs /srv
cp "$build"/{examples/customers,lib/libsideband-preload.so} "$root"/examples/{shop.cpp,loopback.hpp} /srv
cp -r "$root/include" /srv
cd /srv
c++ -std=c++20 -O2 -g -Iinclude shop.cpp -lbpf -o shop

# The demo's filters, with a map that one of them counts its packets in.
sed -e 's/^static.* fingerprint(.*/__u64 packets;\n&/' -e 's/^int request_firewall(.*/& ++packets;/' \
  "$root/examples/filters.bpf.c" >filters.bpf.c
clang -target bpf -O2 -g -idirafter "/usr/include/$(c++ -dumpmachine)" -c filters.bpf.c -o filters.o

# A server that fails once, refuses one batch, and then takes the rest.
coproc server { exec /usr/bin/python3 -B "$root/tests/servers/stand_in.py" --protocol pyroscope; }
read -r url <&"${server[0]}"
echo "script 503 400" >&"${server[1]}"

# Its program is loaded before the agent starts, and is unloaded while the agent runs.
exec 4< <(exec ./shop filters.o)
read -r _ <&4

exec 3< <(LD_PRELOAD=/srv/libsideband-preload.so SIDEBAND_DIR=out SIDEBAND_URL=$url \
  SIDEBAND_PROTOCOL=pyroscope SIDEBAND_HZ=199 SIDEBAND_INTERVAL=3s SIDEBAND_LABELS=zone=test \
  SIDEBAND_CACHE_DIR=off SIDEBAND_OFF_CPU=on SIDEBAND_SYMBOLS=lines SIDEBAND_BPF_STATS=on \
  SIDEBAND_STACK_SIZE=2KiB SIDEBAND_PROBES='budget=0.02%;find=shop::find_matches length=word._M_len
    missing=no_such_function' exec ./shop filters.o)
shop=$!
read -r port _ <&3
./customers filters.o "$port" 5 &
sleep 2

# While the agent is stopped, programs come and go that it cannot read. The customers give up
# meanwhile, and the shop ends once it has been idle for a while.
kill -STOP "$shop"
./shop filters.o
sleep 12
kill -CONT "$shop"
wait "$shop"
install -m 644 out/*.sband "$golden"

# Nothing listens on that port, so each of these leaves its batch in a spool.
for protocol in sideband pyroscope otlp; do
  LD_PRELOAD=/srv/libsideband-preload.so SIDEBAND_DIR=$protocol SIDEBAND_SERVICE=shop \
    SIDEBAND_BPF=off SIDEBAND_PROTOCOL=$protocol SIDEBAND_URL=http://tenant:secret@127.0.0.1:4040 \
    SIDEBAND_HEADERS=X-Scope-OrgID=team bash -c 'for _ in {1..200000}; do :; done'
  install -m 644 "$protocol"/.spool/*.spool "$root/tests/data/spool-$2-$protocol.spool"
done
