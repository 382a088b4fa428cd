# Boots real systemd with no units but the journal's. It runs on a throw-away machine, as the first process of new
# mount, PID, cgroup, IPC and UTS namespaces, in a folder that holds the real systemctl and systemd-run in `systemd-tools`.
set -eu
[ $$ = 1 ]

# It may neither see the host's devices nor change the kernel's settings.
mkdir dev
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/tty /dev/random /dev/urandom dev
mount --move dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 devpts /dev/pts
ln -s pts/ptmx /dev/ptmx
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup

units=/usr/lib/systemd/system
mkdir units generators
cp "$units/systemd-journald.socket" units
cp /usr/lib/systemd/system-generators/systemd-sysv-generator generators
for target in sysinit basic shutdown; do echo '[Unit]' >"units/$target.target"; done
printf '[Unit]\nWants=systemd-journald.service\nAfter=systemd-journald.service\n' >units/multi-user.target
ln -s multi-user.target units/default.target
cat >units/systemd-journald.service <<'END'
[Unit]
DefaultDependencies=no
Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStart=/usr/lib/systemd/systemd-journald
StandardOutput=null
END
mount --bind units "$units"
mount --bind generators /usr/lib/systemd/system-generators
for folder in /etc/systemd /etc/init.d /etc/rc?.d /usr/local/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mkdir /etc/systemd/system
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
install systemd-tools/* /usr/bin

exec env -i container=test setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control,-audit_read \
  /usr/lib/systemd/systemd
