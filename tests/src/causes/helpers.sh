# What the shell text of a case may call. See tests/causes/README.md.

# COMMAND...: starts a server that outlasts the set-up.
daemon() { setsid "$@" </dev/null >>/run/daemons.log 2>&1 & }

# COMMAND...: waits until it succeeds.
await() {
  tries=0
  until "$@" >/dev/null 2>&1; do
    tries=$((tries + 1))
    [ "$tries" -lt 1500 ] || { echo "never succeeded: $*" && cat /run/daemons.log && return 1; } >&2
    sleep 0.02
  done
}

# PORT: whether a TCP or UDP socket listens there.
listens() { ss -Hlntu "sport = :$1" | grep -q .; }

# PORT FOLDER [CERTIFICATE [DIRECTIVES]]: real nginx. With the name of a certificate, it speaks TLS.
web() {
  mkdir -p "/run/web$1" "$2"
  tls=${3:+"ssl_certificate /srv/pki/$3.crt; ssl_certificate_key /srv/pki/$3.key;"}
  cat >"/run/web$1/nginx.conf" <<END
daemon off; master_process off; user root; pid pid; events {}
http { access_log access.log; server { listen $1 ${3:+ssl}; root $2; $tls ${4:-} } }
END
  daemon nginx -p "/run/web$1" -c nginx.conf -e stderr
  await listens "$1"
}

# NAME=ADDRESS...: real dnsmasq on 127.0.0.1, which knows these names and no others.
dns() {
  for pair; do echo "host-record=${pair%%=*},${pair#*=}"; done >/run/dnsmasq.conf
  daemon dnsmasq -k -C /run/dnsmasq.conf --no-resolv --no-hosts --local=/#/ --bind-interfaces -a 127.0.0.1 --pid-file=
  await listens 53
}

# NAME [DATE]: /srv/pki/NAME.crt and .key, for that host, good for 30 days from now or from the date. /srv/pki/ca.crt signs it.
certificate() (
  mkdir -p /srv/pki && cd /srv/pki || exit
  key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
  # shellcheck disable=SC2086 # several words
  [ -e ca.crt ] || faketime 2001-01-01 openssl req -x509 $key -keyout ca.key -out ca.crt -days 30000 -subj '/CN=Example Corp CA'
  # shellcheck disable=SC2086
  faketime "${2:-1 hour ago}" openssl req -x509 $key -keyout "$1.key" -out "$1.crt" -days 30 -subj "/CN=$1" \
    -CA ca.crt -CAkey ca.key -addext "subjectAltName=DNS:$1" -addext basicConstraints=CA:FALSE
) 2>/dev/null

# Makes the system trust /srv/pki/ca.crt.
trust_ca() { cat /srv/pki/ca.crt >>/etc/ssl/certs/ca-certificates.crt && cp /srv/pki/ca.crt /etc/ssl/certs/"$(openssl x509 -hash -noout -in /srv/pki/ca.crt)".0; }

# An apt with nothing installed and the repository /srv/repo. tests/src/system/debs.sh lists its packages.
with_apt() { (cd /srv && sh /run/rig/scripts/system/debs.sh); }

# dnf|zypper: likewise, with the packages of tests/src/system/rpms.sh.
with_rpm() { (cd /srv && sh /run/rig/scripts/system/rpms.sh "$1"); }

# kubeadm|kubectl|kubelet...: installs the real programs.
with_kubernetes() {
  for program; do
    dpkg-deb --fsys-tarfile "/run/rig/cache/$KUBERNETES_RIG/web/v1.33/deb/${program}_"*.deb | tar -xC / "./usr/bin/$program"
  done
}

# The real cloud-init command, for `schema`. It is given no datasource.
with_cloud_init() {
  cp -r /run/rig/cache/cloud-init/usr/lib/python3 /usr/lib
  install /run/rig/cache/cloud-init/usr/bin/cloud-init /usr/bin
  mkdir -p /etc/cloud
  echo 'datasource_list: [None]' >/etc/cloud/cloud.cfg
}
