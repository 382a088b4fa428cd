# Leaves a throw-away machine with only the manager $1, nothing installed, and one repository of made-up packages.
set -eu
for manager in apt-get dnf zypper; do
  [ "$manager" = "$1" ] || rm -f "/usr/bin/$manager"
done
rm -rf /etc/yum.repos.d /etc/zypp/repos.d /var/lib/rpm
mkdir -p /etc/rpm /etc/yum.repos.d /etc/zypp/repos.d /etc/dnf/vars repo
# Debian's rpm keeps its database in the home folder.
echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros
rpm --initdb
echo 1 >/etc/dnf/vars/releasever

# NAME VERSION [FIELD]
package() {
  printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: Made up\nLicense: MIT\nBuildArch: noarch\n%s\n%%description\n%%files\n' \
    "$1" "$2" "${3:-}" >package.spec
  rpmbuild --quiet -bb --define "_topdir $PWD/build" --define "_rpmdir $PWD/repo" package.spec
}
package foo 1.0
package foo 2.0
package dated 1.0 'Epoch: 1'
package postbox 1.0 'Provides: mailer'
package pigeon 1.0 'Provides: mailer, bird, dated'
package foo-minimal 1.0 'Provides: foo
Conflicts: foo'
package old 1.0
package new 1.0 'Obsoletes: old < 2'

createrepo_c --quiet repo
printf '[local]\nname=local\nbaseurl=file://%s/repo\ngpgcheck=0\n' "$PWD" |
  tee /etc/yum.repos.d/local.repo >/etc/zypp/repos.d/local.repo
if [ "$1" = dnf ]; then dnf --quiet makecache; else zypper --quiet refresh; fi
