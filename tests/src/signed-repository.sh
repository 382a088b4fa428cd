# usage: signed-repository.sh deb|rpm FOLDER NAME=VERSION...
# Fills FOLDER with a repository of made-up packages, and signs it with a new key, which it writes to `key.asc`.
set -eu
format=$1
mkdir -p "$2"
cd "$2"
shift 2
work=$(mktemp -d)
export GNUPGHOME="$work"
trap 'gpgconf --kill all; rm -rf "$work"' EXIT
gpg --quiet --batch --passphrase '' --quick-generate-key 'Tests <tests@example.com>' rsa2048 sign never
gpg --armor --export >key.asc

for package; do
  name=${package%=*} version=${package#*=}
  if [ "$format" = deb ]; then
    mkdir -p "$work/$package/DEBIAN"
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: Tests <tests@example.com>\nDescription: Made up\n' \
      "$name" "$version" >"$work/$package/DEBIAN/control"
    chmod 755 "$work/$package/DEBIAN"
    dpkg-deb --build -Znone "$work/$package" . >/dev/null
  else
    printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: Made up\nLicense: MIT\nBuildArch: noarch\n%%description\n%%files\n' \
      "$name" "$version" >"$work/spec"
    rpmbuild --quiet -bb --define "_topdir $work" --define "_dbpath $work" --define "_rpmdir $PWD" "$work/spec"
  fi
done

if [ "$format" = deb ]; then
  apt-ftparchive packages . >Packages
  apt-ftparchive release . | gpg --clearsign >"$work/InRelease"
  mv "$work/InRelease" .
else
  rpmsign --define "__gpg $(command -v gpg)" --define '_gpg_name Tests' --addsign noarch/*.rpm >/dev/null
  createrepo_c --quiet .
  gpg --armor --detach-sign repodata/repomd.xml
fi
