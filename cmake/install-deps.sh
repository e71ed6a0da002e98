#!/usr/bin/env bash
# Installs the Debian packages that Sideband needs, if any are missing.
#
#   cmake/install-deps.sh [agent|tools|examples|tests|ci|bench|aarch64|distributions]
#
# Each level up to ci includes the ones before it, and bench and aarch64 include ci. The default is tools.
set -euo pipefail

agent=(g++ make cmake pkg-config libbpf-dev liburing-dev libconcurrentqueue-dev libzstd-dev
  zlib1g-dev libdw-dev libelf-dev libprotozero-dev libssl-dev libc-ares-dev liblzma-dev)
tools=("${agent[@]}" ninja-build libcli11-dev nlohmann-json3-dev libcapstone-dev libncurses-dev
  libdebuginfod-dev dpkg-dev file)
examples=("${tools[@]}" clang)
tests=("${examples[@]}" libgtest-dev libgmock-dev libbenchmark-dev git lld mold zstd golang-go
  protobuf-compiler redis-server redis-tools libxdp1 libc6-dbg bpftool tmux iproute2 util-linux
  python3 openssl strace time curl nginx libpcap-dev libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0
  elfutils dwz chromium chromium-driver
  python3-selenium fonts-dejavu-core man-db zsh postgresql 'libpython3*-testsuite' stress-ng
  libboost-context-dev musl-tools busybox-static xz-utils nodejs default-jdk-headless rustc
  python3-pip prometheus linux-perf libgoogle-perftools4 bolt-16 llvm)
ci=("${tests[@]}" clang-format clang-tidy-22 shellcheck flake8 mypy qemu-system-x86 cpio
  libclang-rt-dev rustfmt)
# Other builds of Node.js bring their own, and conflict with Debian's.
command -v npm >/dev/null || ci+=(npm)
bench=("${ci[@]}" heaptrack)
aarch64=("${ci[@]}" g++-aarch64-linux-gnu qemu-system-arm)

case "${1:-tools}" in
  agent) wanted=("${agent[@]}") ;;
  tools) wanted=("${tools[@]}") ;;
  examples) wanted=("${examples[@]}") ;;
  tests) wanted=("${tests[@]}") ;;
  ci) wanted=("${ci[@]}") ;;
  bench) wanted=("${bench[@]}") ;;
  aarch64) wanted=("${aarch64[@]}") ;;
  distributions) wanted=(debootstrap) ;;
  *) echo "usage: $0 [agent|tools|examples|tests|ci|bench|aarch64|distributions]" >&2; exit 2 ;;
esac

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian; make sure that you have the equivalents of: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  status=$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=()
if [ "$(id -u)" -ne 0 ]; then
  if ! command -v sudo >/dev/null || ! sudo true; then
    echo "Some packages are missing. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi

echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null

# Debian starts servers when it installs them. The tests run their own, on loopback.
for server in nginx redis-server postgresql prometheus; do
  if [[ " ${missing[*]} " == *" $server "* ]] && [ -d /run/systemd/system ]; then
    "${as_root[@]}" systemctl disable --now "$server"
  fi
done
