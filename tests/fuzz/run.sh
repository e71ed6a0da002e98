#!/usr/bin/env bash
# Fuzzes each target in targets.cpp under AddressSanitizer and UndefinedBehaviorSanitizer.
# What it has learnt, and any input that fails, stay in build/fuzz.
#
#   tests/fuzz/run.sh [SECONDS_EACH [SEED]]      after cmake/install-deps.sh ci
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
targets=(recording perf_records cache_entry http_reply http_request settings unwinder probes tree_memory
  names code jit_files go_table perf_data pprof)
mkdir -p "$root/build/fuzz"
cd "$root/build/fuzz"
mkdir -p "${targets[@]}"

if [ ! -x fuzzer ] || [ -n "$(find "$root"/{include,tools,tests/fuzz} -name '*pp' -newer fuzzer)" ]; then
  # As one file, they take a fraction of the time.
  printf '#include "%s"\n' "$root"/tools/import/*.cpp "$root/tests/fuzz/targets.cpp" >all.cpp
  clang++ -std=c++20 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I"$root/include" -I"$root/tools" -isystem /usr/include/concurrentqueue all.cpp \
    -o fuzzer -lbpf -luring -ldw -lelf -lzstd -lz -llzma -lcares
fi

cp "$root/tests/data/format-1.sband" recording/file
zstd -qdc recording/file >recording/content
cp "$root/tests/data/format-1-all-kinds.sband" recording/all-kinds
# One sample in one location, with the least that makes it a batch.
printf '\x0a\0\x0a\0\x12\x06\x08\x01\x10\x01\x10\x01\x22\x06\x08\x01\x22\x02\x08\x01\x2a\x02\x08\x01\x32\0\xc2\x3e\x02\x08\x01' \
  >recording/least
printf '\x12\x04\x7a\x02\x20\x10\x1a\x04\x18\x01\x20\x01' >cache_entry/function
printf 'HTTP/1.1 503 x\r\nRetry-After: Fri, 01 Mar 2024 00:00:20 GMT\r\nContent-Type: application/x-protobuf\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n\x12\x01x\r\n0\r\n\r\n' \
  >http_reply/chunked
printf 'HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n\x0a\x02\x08\x01' >http_reply/sized
printf 'POST /v1/batches?a=b HTTP/1.1\r\nContent-Length: 4\r\nConnection: close\r\n\r\n' >http_request/post
printf '%s\n' 'SIDEBAND_URL=http://a:b%20@[::1]:2/c?d=e' SIDEBAND_PROTOCOL=otlp SIDEBAND_HEADERS=a=b \
  SIDEBAND_LABELS=a=b SIDEBAND_INTERVAL=1m3s SIDEBAND_MAX_DISK=1.5G SIDEBAND_HZ=1k HTTP_PROXY=a:1 \
  NO_PROXY=fd00::/8,.a OTEL_RESOURCE_ATTRIBUTES=c=%41 OTEL_EXPORTER_OTLP_TIMEOUT=1 >settings/many
printf '%s\n' 'exec=a;inlines=no;budget=1%;n=a::b<c>* k=x->y[-1].z:s16 %sp:string' 'object=o;l="f.c:1"' >probes/many
printf '_RINvCs1_3hot3sumRShjEB2_' >names/v0
printf '%s' '_ZN3hot4step17h0123456789abcdefE.llvm.1' >names/legacy
printf '\x55\x48\x89\xe5\x74\x05\xe8\0\0\0\0\xc9\xc3' >code/function
printf '1000 20 first\n0x1010 0x20 second\n' >jit_files/map
{ printf 'DTiJ\1\0\0\0\x28\0\0\0' && head -c 32 /dev/zero && printf '\x40' && head -c 59 /dev/zero; } >jit_files/dump
{ printf '\xf1\xff\xff\xff\0\0\1\x08\1' && head -c 256 /dev/zero; } >go_table/head
perf record -q -N -e cpu-clock -e page-faults/period=50/ --call-graph dwarf,64 -o perf_data/plain true
perf record -q -N -e cpu-clock:u -g -z -o perf_data/compressed true
perf record -q -N -e cpu-clock -g -o - true >perf_data/piped
# Reading the real libraries and the kernel's symbols would take nearly all of the time.
sed -i 's|/usr/|/not/|g; s|kernel[.]kallsyms|kernel-kallsyms|g' perf_data/{plain,piped}
cp recording/content pprof/proto
printf 'heap profile: 1: 8 [2: 16] @ heapprofile\n1: 8 [2: 16] @ 0x10 0x20\nMAPPED_LIBRARIES:\n0-100 r-xp 0 0:0 1 /a\n' \
  >pprof/heap
for word in 0 3 0 1 0 1 2 20 40 0 1 0; do printf '%b\0\0\0\0\0\0\0' "\\0$word"; done >pprof/cpu
head -c 1024 /dev/zero | tee unwinder/zeros tree_memory/zeros >perf_records/zeros

fuzz() { # SECONDS SEED TARGET
  if FUZZ_TARGET=$3 ./fuzzer -max_total_time="$1" -seed="$2" -max_len=32768 -timeout=60 \
    -artifact_prefix="$3-" "$3" >"$3.log" 2>&1; then
    echo "$3: $(tail -n 1 "$3.log")"
  else
    tail -n 60 "$3.log"
    return 1
  fi
}
export -f fuzz
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$@"' fuzz "${1:-5}" "${2:-0}"
