#!/usr/bin/env bash
# Builds and runs the demo on a bare Debian root, with that release's GCC and then its Clang. It first
# installs the libraries alone, while none of the tool's dependencies are there. It needs root,
# and keeps the roots in build/distributions.
#
#   tests/distributions/run.sh [RELEASE...]      the default is bookworm (12) and trixie (13)
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)

check_inside() {
  local options=(-DCMAKE_CXX_FLAGS=-Werror -DSIDEBAND_BUILD_TESTS=OFF -DSIDEBAND_BUILD_BENCH=OFF)
  cd /source
  cmake/install-deps.sh agent
  cmake -S . -B /build/g++ "${options[@]}" -DCMAKE_CXX_COMPILER=g++ -DCMAKE_UNITY_BUILD=ON \
    -DSIDEBAND_BUILD_TOOLS=OFF -DSIDEBAND_BUILD_EXAMPLES=OFF
  cmake --build /build/g++ --parallel "$(nproc)"
  cmake --install /build/g++ >/dev/null
  ldconfig
  # shellcheck disable=SC2046
  cc examples/primes.c $(pkg-config --cflags --libs sideband-compiled) -o /build/primes
  rm -rf /build/profiles
  SIDEBAND_DIR=/build/profiles SIDEBAND_BPF=off /build/primes

  cmake/install-deps.sh examples
  for compiler in g++ clang++; do
    cmake -S . -B "/build/$compiler" "${options[@]}" -DCMAKE_CXX_COMPILER="$compiler" \
      -DCMAKE_UNITY_BUILD=ON -DSIDEBAND_BUILD_TOOLS=ON -DSIDEBAND_BUILD_EXAMPLES=ON
    cmake --build "/build/$compiler" --parallel "$(nproc)"
    "/build/$compiler/bin/sideband" report /build/profiles | grep count_primes
    examples/demo.sh "/build/$compiler" >/build/report
    grep -m1 shop::quote_instalments /build/report
    grep -m1 'bpf:request_firewall/is_denied' /build/report
    echo "passed: Debian $(cat /etc/debian_version), $("$compiler" --version | sed -n 1p)"
  done
}

# The mounts are in a namespace of their own, and end with it.
enter() { # ROOT
  mkdir -p "$1/source"
  mount -o bind,ro "$source" "$1/source"
  mount -t proc proc "$1/proc"
  for folder in sys dev; do mount --rbind "/$folder" "$1/$folder"; done
  chroot "$1" bash -euo pipefail -c check_inside
}
export -f check_inside enter
export source

"$source/cmake/install-deps.sh" distributions
[ $# != 0 ] || set -- bookworm trixie
for release in "$@"; do
  root=$source/build/distributions/$release
  mkdir -p "$root"
  [ -f "$root/etc/debian_version" ] || debootstrap --variant=minbase "$release" "$root" >"$root.log"
  unshare --mount bash -euo pipefail -c 'enter "$@"' enter "$root"
done
