# Gives a throw-away machine an apt with nothing installed, and one repository of made-up packages.
set -eu
for folder in /etc/apt /var/lib/apt /var/lib/dpkg /var/cache/apt; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mkdir -p /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/apt/sources.list.d /var/lib/dpkg/info /var/lib/dpkg/updates repo
: >/var/lib/dpkg/status
dpkg --add-architecture s390x

# NAME VERSION ARCHITECTURE [FIELD]
deb() {
  mkdir -p "build/$1/DEBIAN"
  printf 'Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: Tests <tests@example.com>\nDescription: Made up\n%s\n' \
    "$1" "$2" "$3" "${4:-}" >"build/$1/DEBIAN/control"
  dpkg-deb --build -Znone "build/$1" repo >/dev/null
}
native=$(dpkg --print-architecture)
deb foo 1.0 all
deb foo 2.0 all
deb g-13-doc 1.0 all
deb c++ 1.0 all
deb dated 1:1.0-1 all
deb postbox 1.0 all 'Provides: mailer'
deb pigeon 1.0 all 'Provides: mailer, bird, foo'
deb fickle 1.0 all 'Provides: dropped'
deb fickle 2.0 all
deb rival 1.0 all 'Conflicts: foo'
deb libtwo 1.0 "$native" 'Multi-Arch: same'
deb libtwo 1.0 s390x 'Multi-Arch: same'
deb foreign 1.0 s390x
mkdir -p build/fussy/DEBIAN
printf '#!/bin/sh\ntest -e /run/ready\n' >build/fussy/DEBIAN/postinst
chmod 755 build/fussy/DEBIAN/postinst
deb fussy 1.0 all

(cd repo && apt-ftparchive packages . >Packages)
echo "deb [trusted=yes] file:$PWD/repo ./" >/etc/apt/sources.list
apt-get update -qq
