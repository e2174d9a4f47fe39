#!/bin/sh
# Builds the root file system of the lab's virtual machines in the directory $1,
# with QEMU, the RDMA tools, a kernel that has rxe in namespaces, and an initramfs.
set -eu
root=$1

# shellcheck disable=SC2016 # The hook's $1 is its own.
mmdebstrap --quiet --variant=apt \
  --include=qemu-system-x86,ibverbs-providers,ibverbs-utils,rdmacm-utils,perftest,iproute2,kmod,busybox-static,mount \
  --setup-hook='sed -n "s/ trixie main/ trixie-backports main/p" "$1/etc/apt/sources.list" >"$1/etc/apt/sources.list.d/backports.list"' \
  --skip=cleanup/apt/lists trixie "$root"

chroot "$root" sh -eu <<'INSIDE'
cd /tmp
# Installing the kernel would pull in tools to make an initramfs.
version=$(apt-cache depends linux-modules-amd64 | sed -n 's/.*Depends: linux-modules-//p')
apt-get -qq download "linux-binary-$version" "linux-modules-$version"
mkdir kernel
for package in *.deb; do dpkg -x "$package" kernel; done
mkdir -p /usr/lib/modules
mv "kernel/usr/lib/modules/$version" /usr/lib/modules/
cp -L "$(find kernel /usr/lib/modules -name 'vmlinuz*' -type f | head -n 1)" /vmlinuz
depmod "$version"

mkdir -p initramfs/modules
cp /usr/bin/busybox initramfs/
modprobe --set-version "$version" --show-depends -a virtio_pci 9pnet_virtio 9p overlay |
  while read -r action module _; do
    [ "$action" = insmod ] || continue
    name=$(basename "$module" .xz)
    [ -e "initramfs/modules/$name" ] || echo "$name" >>initramfs/modules/order
    busybox xzcat "$module" >"initramfs/modules/$name"
  done
cat >initramfs/init <<'INIT'
#!/busybox sh
set -e
for name in $(/busybox cat /modules/order); do /busybox insmod "/modules/$name"; done
/busybox mkdir /lower /memory /new
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /lower
/busybox mount -t tmpfs tmpfs /memory
/busybox mkdir /memory/upper /memory/work
/busybox mount -t overlay -o lowerdir=/lower,upperdir=/memory/upper,workdir=/memory/work overlay /new
/busybox mkdir /new/share
/busybox mount -t 9p -o trans=virtio,msize=512000 share /new/share
exec /busybox switch_root /new /bin/sh /share/boot.sh
INIT
chmod +x initramfs/init
(cd initramfs && find . | busybox cpio -o -H newc >/initramfs)
rm -rf /tmp/* /var/lib/apt/lists/*
INSIDE
