#!/usr/bin/env bash
# Builds a small service, profiles it under load together with two BPF socket filters, and prints
# the report. Traffic stays on loopback, and the filters are attached to the demo's own sockets.
#
#   examples/demo.sh              set up, build and run
#   examples/demo.sh BUILD_DIR    run what is already built there
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

build=${1:-}
if [ -z "$build" ]; then
  "$root/cmake/install-deps.sh" examples
  # One folder for each user, so that a run with sudo does not get in the way of one without.
  build=$root/build-demo-$(id -u)
  [ -w "$root" ] || build=$(mktemp -d)
  echo "Building in $build; the first time takes a few minutes." >&2
  cmake -S "$root" -B "$build" -G Ninja -DCMAKE_UNITY_BUILD=ON \
    -DSIDEBAND_BUILD_TESTS=OFF -DSIDEBAND_BUILD_BENCH=OFF >/dev/null
  cmake --build "$build" --parallel "$(nproc)" >&2
fi

recordings=$(mktemp -d -t sideband-demo.XXXXXX)
filters=$build/examples/filters.bpf.o
echo "Running the shop under load for 5 seconds, with SIDEBAND_DIR=$recordings" >&2
exec 3< <(SIDEBAND_DIR=$recordings SIDEBAND_HZ=499 SIDEBAND_CACHE_DIR=off \
  SIDEBAND_HEAP=on SIDEBAND_LOCKS=on SIDEBAND_INTERVAL=1s \
  exec "$build/examples/shop" "$filters")
shop=$!
read -r port filtering <&3
"$build/examples/customers" "$filters" "$port" 5 >&2
wait "$shop"
echo >&2

if compgen -G "$recordings/*.sband" >/dev/null; then
  "$build/bin/sideband" report --by route "$recordings"
  for type in heap lock_holder; do
    echo
    "$build/bin/sideband" report --type "$type" -n 2 "$recordings" | sed '/^Your code/,$d'
  done
  echo "Next: $build/bin/sideband export -o shop.html $recordings"
  [ "$filtering" != filtered ] || echo "  or: $build/bin/sideband annotate request_firewall $recordings"
else
  rmdir "$recordings"
  echo "The kernel did not let this user sample anything, for the reason above."
  echo "This is the report of a stored recording of the same demo instead:"
  echo
  "$build/bin/sideband" report "$root/tests/data/format-1.sband"
fi

if [ "$filtering" != filtered ]; then
  echo
  echo "This user may not load BPF programs. Run the demo as root to add the time spent in the"
  echo "kernel, the two BPF filters, and their hottest source lines."
fi
