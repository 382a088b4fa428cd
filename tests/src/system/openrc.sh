# Gives a throw-away machine the OpenRC that is unpacked in $1, with no services, as if it had booted.
set -eu
rm -r /usr/bin/systemctl /run/systemd
for folder in /etc/init.d /sys/fs/cgroup; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
# Through /usr, the only one of these that is an overlay.
for folder in bin lib sbin; do cp -a "$1/$folder/." "/usr/$folder/"; done
mkdir -p /etc/runlevels/sysinit /etc/runlevels/boot /etc/runlevels/default
mkdir -p /etc/insserv.conf.d
: >/etc/insserv.conf
echo 'rc_cgroup_mode=none' >/etc/rc.conf
mkdir /run/openrc
echo default >/run/openrc/softlevel
rc-update --update
