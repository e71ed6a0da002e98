#!/usr/bin/env bash
# Measures what labels and probes cost the thread that uses them. It needs root.
#
#   bench/instruments.sh [BUILD_DIR]
set -euo pipefail
build=$(cd "${1:-$(dirname "$0")/../build}" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
agent=(env LD_PRELOAD="$build/lib/libsideband-preload.so" SIDEBAND_DIR="$scratch" SIDEBAND_BPF=off)

echo "Agent off: $("$build/bench/label_cost")"
echo "Agent on:  $("${agent[@]}" "$build/bench/label_cost")"
"$build/bin/sideband" report "$scratch" | grep -i 'label changes\|labels were' || true
echo "Probe:     $("${agent[@]}" SIDEBAND_PROBES='budget=100%;hit=probed number' "$build/bench/probe_cost")"
"$build/bin/sideband" report --type probe "$scratch" | sed -n '/^Probes/,+2p;/^Health/,$p'
