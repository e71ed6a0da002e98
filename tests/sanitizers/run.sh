#!/usr/bin/env bash
# Runs the whole agent in a rude service, under AddressSanitizer with UndefinedBehaviorSanitizer, and
# under ThreadSanitizer. The last also runs with the compiled library, which has no sanitizer built
# in. Any report fails it. It needs root.
#
#   tests/sanitizers/run.sh [BUILD_DIR]      after tests/run.sh and cmake/install-deps.sh ci
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:-$root/build}" && pwd)
workloads=$build/tests/workloads
mkdir -p "$build/sanitizers"
cd "$build/sanitizers"
rm -rf out collected cache

compile() { # NAME SANITIZERS [FLAG...]
  clang++ -std=c++20 -gline-tables-only -fsanitize="$2" -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
    -I"$root/include" -isystem /usr/include/concurrentqueue "$root/tests/sanitizers/service.cpp" \
    -o "$1" "${@:3}" -lbpf -luring -ldw -lelf -lzstd -lz -llzma -lcares
}
compile address address,undefined &
compile thread thread
compile linked thread -DSIDEBAND_COMPILED -L"$build/lib" -Wl,-rpath,"$build/lib" -lsideband
wait $!

"$build/bin/sideband" collect --listen 127.0.0.1:0 -o collected 2>collector.log &
trap 'kill $!' EXIT
until url=$(grep -om1 'http://[0-9.:]*[0-9]' collector.log); do sleep 0.1; done

for program in address thread linked; do
  for sampler in perf timer; do
    echo "$program, $sampler"
    status=0
    # Clang 14's run-time libraries do not fit the widest randomization of addresses.
    TSAN_OPTIONS=halt_on_error=1 SIDEBAND_SAMPLER=$sampler SIDEBAND_DIR=out/$program-$sampler SIDEBAND_URL=$url \
      SIDEBAND_HZ=199 SIDEBAND_INTERVAL=100ms SIDEBAND_CACHE_DIR=cache SIDEBAND_OFF_CPU=on SIDEBAND_SYMBOLS=lines \
      SIDEBAND_HEAP=16K SIDEBAND_LOCKS=on \
      SIDEBAND_PROBES="exec=$workloads/libalpha.so;run=plugin_run %sp" \
      timeout 120 setarch -R "./$program" "$workloads" 2>log || status=$?
    if [ "$status" != 42 ] || grep -q 'Sanitizer:' log; then
      echo "status $status"
      cat log
      exit 1
    fi
  done
done
