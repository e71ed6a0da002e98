#!/usr/bin/env bash
# Boots Debian's own kernel in QEMU, without a network, and runs checks.sh there. They change sysctls
# and CPUs, which no test may do on a real machine. The guest sees this machine's files read-only.
#
#   tests/guest/run.sh [BUILD_DIR]      after tests/run.sh and cmake/install-deps.sh ci
# GUEST_SCRIPT and GUEST_CPUS name another script, and how many CPUs it may bring online.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "${1:-$here/../../build}" && pwd)
work=$build/guest
mkdir -p "$work"
cd "$work"

if [ ! -d kernel ]; then
  package=$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
  dpkg -x "$package"_*.deb unpacked
  rm "$package"_*.deb
  mv unpacked kernel
fi

modules=(virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache
  9pnet 9pnet_virtio 9p)
rm -rf initramfs
mkdir -p initramfs/root
cp /bin/busybox initramfs/
for module in "${modules[@]}"; do find kernel -name "$module.ko" -exec cp {} initramfs/ \; ; done
cat >initramfs/init <<INIT
#!/busybox sh
for module in ${modules[*]}; do /busybox insmod /\$module.ko; done
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /root
/busybox mount -t proc proc /root/proc
/busybox mount -t sysfs sysfs /root/sys
/busybox mount -t devtmpfs dev /root/dev
/busybox mount -t tmpfs run /root/run
for cpu in 1 2 3; do echo 1 >/root/sys/devices/system/cpu/cpu\$cpu/online; done
/busybox chroot /root /bin/bash "${GUEST_SCRIPT:-$here/checks.sh}" "$build"
/busybox poweroff -f
INIT
chmod +x initramfs/init
(cd initramfs && find . | cpio --quiet -o -H newc) >initramfs.cpio

# The emulated HPET is slow, so the guest keeps time by the TSC. Switching to that can hang the
# kernel if other emulated CPUs are running, so they come online after the boot.
options='console=ttyS0 loglevel=1 tsc=reliable maxcpus=1 noreplace-smp panic=-1'
timeout 900 qemu-system-x86_64 -accel tcg -cpu max -smp "${GUEST_CPUS:-16}" -m 1024 -nic none -nographic -no-reboot \
  -kernel kernel/boot/vmlinuz-* -initrd initramfs.cpio -append "$options" \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null |
  tee console.log | sed -un 's/\r//; s/^.*guest: //p'
grep -q 'guest: all checks passed' console.log || { tail -n 20 console.log | cat -v; exit 1; }
