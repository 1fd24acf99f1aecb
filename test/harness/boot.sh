# The first process of a test machine, until it becomes systemd.
set -e
image=$1 disk=$2 name=$3
root=$disk/root

# /var is no overlay, since containers' own overlays are kept there.
if [ ! -d "$disk/var" ]; then
	mkdir -p "$disk/upper/etc" "$disk/work" "$root"
	cp -a "$image/var" "$disk/var"
	echo "$name" >"$disk/upper/etc/hostname"
	echo "127.0.0.1 localhost $name" >"$disk/upper/etc/hosts"
	echo "nameserver 127.0.0.1" >"$disk/upper/etc/resolv.conf"
fi
mount --make-rprivate /
mount -t overlay -o "index=off,lowerdir=$image,upperdir=$disk/upper,workdir=$disk/work" overlay "$root"
mount --bind "$disk/var" "$root/var"
cd "$root"

# Only the network's sysctls are the machine's own.
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
cat /proc/sys/kernel/random/uuid >"$disk/boot_id"
mount --bind "$disk/boot_id" proc/sys/kernel/random/boot_id
mount --rbind /sys sys

mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
	cp -a /dev/$device dev/
done
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=0666,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx

pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
[ -e /etc/ssh/ssh_host_ed25519_key ] || ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
exec env -i container=test /lib/systemd/systemd 2>/dev/null
