//! A row or more for each action that leaves a state behind. No row needs another.

pub struct Row {
    /// As in a plan. `WEB` stands for a web server's URL, and `HASH` for the SHA-256 of its archive.
    pub step: &'static str,
    /// The rest is shell text, which runs in `/opt/contract`.
    pub prepare: &'static str,
    /// Succeeds only while the node is as the step asks. It must not lean on dialhome.
    pub holds: &'static str,
    pub by_hand: &'static str,
    /// It changes the kernel, or needs a real boot.
    pub needs_a_vm: bool,
}

const ANYWHERE: Row = Row {
    step: "",
    prepare: "",
    holds: "",
    by_hand: "",
    needs_a_vm: false,
};
const ON_A_VM: Row = Row {
    needs_a_vm: true,
    ..ANYWHERE
};

/// These leave nothing on the node to compare.
pub const STATELESS: [&str; 4] = ["fetch", "http", "reboot", "wait"];

pub const ROWS: &[Row] = &[
    Row {
        step: "{ run: touch /opt/contract/ran, creates: /opt/contract/ran }",
        holds: "test -e ran",
        by_hand: "rm ran",
        ..ANYWHERE
    },
    Row {
        step: "{ script: script.sh, creates: /opt/contract/scripted }",
        holds: "test -e scripted",
        by_hand: "rm scripted",
        ..ANYWHERE
    },
    Row {
        step: "file: { path: /opt/contract/file, content: one, mode: '0640' }",
        holds: "test \"$(cat file) $(stat -c %a file)\" = 'one 640'",
        by_hand: "printf two >file",
        ..ANYWHERE
    },
    Row {
        step: "file: { path: /opt/contract/site, source: site }",
        holds: "grep -qx page site/deep/page",
        by_hand: "echo gone >site/deep/page",
        ..ANYWHERE
    },
    Row {
        step: "directory: { path: /opt/contract/a/b, mode: '0710', owner: daemon }",
        holds: "test \"$(stat -c '%a %U' a/b)\" = '710 daemon'",
        by_hand: "chown root a/b",
        ..ANYWHERE
    },
    Row {
        step: "link: { path: /opt/contract/current, to: v2 }",
        prepare: "mkdir v1 v2; ln -s v1 current",
        holds: "test \"$(readlink current)\" = v2",
        by_hand: "ln -sfn v1 current",
        ..ANYWHERE
    },
    Row {
        step: "remove: { path: /opt/contract/old, recursive: true }",
        prepare: "mkdir -p old/deep; touch old/deep/file",
        holds: "! test -e old",
        by_hand: "touch old",
        ..ANYWHERE
    },
    Row {
        step: "line: { path: /opt/contract/lines, match: '^#?Port ', text: Port 2222 }",
        prepare: "printf 'a\\n#Port 22\\nb\\n' >lines",
        holds: "test \"$(xargs <lines)\" = 'a Port 2222 b'",
        by_hand: "sed -i s/2222/22/ lines",
        ..ANYWHERE
    },
    Row {
        step: "block: { path: /opt/contract/blocks, name: peers, text: \"x\\ny\", before: ^last }",
        prepare: "printf 'first\\nlast\\n' >blocks",
        holds: "test \"$(grep -v '^#' blocks | xargs)\" = 'first x y last'",
        by_hand: "sed -i /^y/d blocks",
        ..ANYWHERE
    },
    Row {
        step: "download: { url: WEB/tool.tar.gz, sha256: HASH, path: /opt/contract/hashed }",
        holds: "echo 'HASH  hashed' | sha256sum --check",
        by_hand: "echo >>hashed",
        ..ANYWHERE
    },
    Row {
        step: "download: { url: WEB/tool.tar.gz, path: /opt/contract/unhashed }",
        holds: "echo 'HASH  unhashed' | sha256sum --check",
        by_hand: "echo >>unhashed",
        ..ANYWHERE
    },
    Row {
        step: "unpack: { url: WEB/tool.tar.gz, sha256: HASH, to: /opt/contract/tool, strip: 1 }",
        holds: "test \"$(tool/bin/tool)\" = works",
        by_hand: "chmod -x tool/bin/tool",
        ..ANYWHERE
    },
    Row {
        step: "account: { name: carol, uid: 4100, home: /opt/contract/carol, groups: [daemon], sudo: true,
               ssh_keys: ['ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f carol'] }",
        holds: "test \"$(id -u carol) $(id -nG carol)\" = '4100 carol daemon'
                grep -q carol$ carol/.ssh/authorized_keys
                sudo -l -U carol | grep -q NOPASSWD",
        by_hand: "gpasswd --delete carol daemon",
        ..ANYWHERE
    },
    Row {
        step: "account: { name: dave, state: absent }",
        prepare: "useradd dave",
        holds: "! id dave",
        by_hand: "useradd dave",
        ..ANYWHERE
    },
    Row {
        step: "group: { name: crew, gid: 4200 }",
        holds: "getent group crew | grep -q :4200:",
        by_hand: "groupmod --gid 4201 crew",
        ..ANYWHERE
    },
    Row {
        step: "repository: { name: vendor, url: WEB/vendor, suite: ./, key: WEB/vendor/key.asc }",
        holds: "apt-cache show gadget",
        by_hand: "rm /etc/apt/sources.list.d/vendor.sources",
        ..ANYWHERE
    },
    Row {
        step: "package: { name: widget, version: '1.0', hold: true }",
        prepare: "echo 'deb [trusted=yes] WEB/own ./' >/etc/apt/sources.list; apt-get update",
        holds: "test \"$(dpkg-query -W -f '${Version} ${db:Status-Want}' widget)\" = '1.0 hold'",
        by_hand: "apt-get install -y --allow-change-held-packages widget=2.0",
        ..ANYWHERE
    },
    Row {
        step: "timezone: Asia/Tokyo",
        holds: "test \"$(env -u TZ date +%Z)\" = JST",
        by_hand: "ln -sf /usr/share/zoneinfo/UTC /etc/localtime",
        ..ANYWHERE
    },
    Row {
        step: "service: { name: worker, state: started, enabled: true }",
        prepare: "printf '[Service]\\nExecStart=/bin/sleep 9999\\n[Install]\\nWantedBy=multi-user.target\\n' \
                  >/etc/systemd/system/worker.service; systemctl daemon-reload",
        holds: "systemctl is-active worker",
        by_hand: "systemctl stop worker",
        ..ON_A_VM
    },
    Row {
        step: "service: { name: e2scrub_all, masked: true }",
        holds: "systemctl is-enabled e2scrub_all | grep -qx masked",
        by_hand: "systemctl unmask e2scrub_all",
        ..ON_A_VM
    },
    Row {
        step: "sysctl: { vm.swappiness: 7, net.ipv4.ip_local_port_range: 20000 60001 }",
        holds: "test \"$(cat /proc/sys/vm/swappiness /proc/sys/net/ipv4/ip_local_port_range | xargs)\" = '7 20000 60001'",
        by_hand: "echo 8 >/proc/sys/vm/swappiness",
        ..ON_A_VM
    },
    Row {
        step: "kernel_module: ip-vs-rr",
        holds: "grep -q ^ip_vs_rr /proc/modules",
        by_hand: "rmmod ip_vs_rr",
        ..ON_A_VM
    },
    Row {
        step: "swap: { path: /swapfile, size: 16MiB }",
        holds: "grep -q ^/swapfile /proc/swaps",
        by_hand: "swapoff /swapfile",
        ..ON_A_VM
    },
    Row {
        step: "mount: { path: /mnt/data, device: /dev/disk/by-id/virtio-first, format: true, options: noatime }",
        holds: "findmnt -t ext4 -O +noatime /mnt/data",
        by_hand: "mount -o remount,strictatime /mnt/data",
        ..ON_A_VM
    },
    Row {
        step: "mount: { path: /mnt/scratch, device: tmpfs, options: [size=4m, noexec] }",
        holds: "findmnt -t tmpfs -O +noexec /mnt/scratch",
        by_hand: "umount /mnt/scratch",
        ..ON_A_VM
    },
    Row {
        step: "hostname: renamed",
        holds: "test \"$(uname -n)\" = renamed",
        by_hand: "hostname other",
        ..ON_A_VM
    },
];
