#!/usr/bin/env bash
# Installs the Debian package in a bare root, and there profiles redis as an ordinary user, into the
# collector. It needs root, and keeps the root in build/distributions.
#
#   tests/distributions/package.sh PACKAGE.deb
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)

use_inside() {
  cd "$(mktemp -d)"
  trap 'kill $(jobs -p); wait' EXIT
  sideband collect -o collected &
  SIDEBAND_URL=http://127.0.0.1:7460 SIDEBAND_LISTEN=unix:socket LD_PRELOAD=libsideband-preload.so \
    redis-server --port 0 --unixsocket redis --save '' >/dev/null &
  sleep 1
  sideband control unix:socket set hz=499 heap=on
  redis-benchmark -s redis -q -n 100000 -r 100000 -t set >/dev/null
  sideband control unix:socket flush
  sideband export -f folded -o cpu.txt collected
  sideband export -f folded -o heap.txt --type heap collected
  grep -q '_start;.*;processCommand' cpu.txt
  grep -q ';setCommand' heap.txt
}

check_inside() {
  printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d # No server may start by itself.
  chmod +x /usr/sbin/policy-rc.d
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --reinstall --no-install-recommends \
    /package.deb redis-server >/dev/null
  for file in man1/sideband.1 completions/sideband sideband/auto.hpp sideband-collect.service; do
    dpkg -L sideband | grep "$file"
  done
  setpriv --reuid=65534 --regid=65534 --clear-groups bash -euo pipefail -c use_inside
  echo "passed: Debian $(cat /etc/debian_version)"
}

enter() { # ROOT
  mount -t proc proc "$1/proc"
  for folder in sys dev; do mount --rbind "/$folder" "$1/$folder"; done
  chroot "$1" bash -euo pipefail -c check_inside
}
export -f use_inside check_inside enter

"$source/cmake/install-deps.sh" distributions
root=$source/build/distributions/package
mkdir -p "$root"
# shellcheck source=/dev/null
[ -f "$root/etc/debian_version" ] ||
  debootstrap --variant=minbase "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root" >"$root.log"
cp "$1" "$root/package.deb"
unshare --mount bash -euo pipefail -c 'enter "$@"' enter "$root"
