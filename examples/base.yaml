# A hardened base for Debian or Ubuntu: current packages, stricter kernel settings, security updates by themselves.
name: base
target: ${{ vars.target }}
batch: 25%
vars:
  target: all
  sysctl:
    kernel.kptr_restrict: 2
    kernel.dmesg_restrict: 1
    fs.protected_hardlinks: 1
    fs.protected_symlinks: 1
    net.ipv4.tcp_syncookies: 1
    net.ipv4.conf.all.accept_redirects: 0
    net.ipv4.conf.all.send_redirects: 0
    net.ipv4.conf.all.accept_source_route: 0
steps:
  - wait: { cloud_init: true }
  - package: [ca-certificates, unattended-upgrades]
  - package: { name: [rsh-client, telnet], state: absent }
  - sysctl: ${{ vars.sysctl }}
  - block:
      path: /etc/apt/apt.conf.d/20auto-upgrades
      name: unattended upgrades
      comment: //
      text: |
        APT::Periodic::Update-Package-Lists "1";
        APT::Periodic::Unattended-Upgrade "1";
  - name: updates
    run: apt-get update -qq && unattended-upgrade --verbose 2>&1
    changed_if: "'All upgrades installed' in stdout"
    retries: 5 # apt's own timers may hold its lock
    retry_delay: 30s
  - reboot: true
    unless: test ! -e /run/reboot-required
