# Leaves a throw-away machine nothing of the host's to write to, so that a case may break what it likes.
# $1 is the folder of the programs, $2 that of the tests' scripts, $3 the cache, and the rest are folders to keep.
set -eu
mkdir -p /run/rig/programs /run/rig/scripts /run/rig/cache /run/rig/tmp /run/lock
mount --bind -o ro "$1" /run/rig/programs
mount --bind -o ro "$2" /run/rig/scripts
mount --bind -o ro "$3" /run/rig/cache
shift 3

mount -t tmpfs tmpfs /run/rig/tmp
for kept; do
  case $kept in
    /tmp/*) copy=/run/rig$kept ;;
    *) copy=$kept ;;
  esac
  mkdir -p "$copy"
  mount --bind "$kept" "$copy"
done
mount --rbind /run/rig/tmp /tmp
for folder in /home /srv /mnt /media; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mount -t tmpfs -o mode=700 tmpfs /root
mount -t tmpfs tmpfs /dev/shm
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
for folder in /proc/sys /sys /; do mount -o remount,bind,ro "$folder"; done

# The host's own ways to its packages and names.
rm -f /etc/pip.conf /etc/gitconfig /etc/resolv.conf /etc/hosts
hostname node
printf '127.0.0.1 localhost node\n::1 localhost\n' >/etc/hosts
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
rm -r /run/systemd
install /run/rig/systemctl /usr/bin
