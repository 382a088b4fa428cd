//! Real `cloud-init schema`, in a chroot, judges each cloud-config that `dialhome bootstrap` prints.

use std::process::Command;

use dialhome_tests::{Finished, Folder, Server, run};

use crate::STATIC_ADDRESS;
use crate::cloud_init::OWN_USER_DATA;
use crate::guestinfo::Guestinfo;
use crate::images::System;
use crate::rig::bootstrap;

/// The system is read-only, with the test's folder at `/mnt`.
const IN_CHROOT: &str = r#"mount -o bind,ro "$1" "$1" && mount --bind "$2" "$1/mnt" && exec chroot "$1" python3 -c "$3" "$4""#;

/// Unpacks user-data as cloud-init does, and checks each cloud-config in it.
const CHECK: &str = "import subprocess, sys
from cloudinit import handlers, user_data
from cloudinit.sources.DataSourceVMware import decode
document = open('/mnt/document').read()
if sys.argv[1]: document = decode('userdata', sys.argv[1], document)
for part in user_data.convert_string(document).walk():
    text = part.get_payload(decode=True) or b''
    if handlers.type_from_starts_with(text) == 'text/cloud-config':
        open('/mnt/part', 'wb').write(text)
        subprocess.run(['cloud-init', 'schema', '--config-file', '/mnt/part'], check=True)";

pub fn every_document_is_valid(server: &Server) {
    server.folder.write("own.yaml", OWN_USER_DATA);
    for flags in [
        "",
        "--baked",
        "--proxy http://192.0.2.1:3128 --no-proxy .example.com,192.0.2.0/24",
        "--merge own.yaml",
        "--baked --merge own.yaml",
    ] {
        judge(&bootstrap(server, &format!("cloud-init {flags}")), "")
            .ok()
            .prints("Valid cloud-config");
    }
    for flags in [STATIC_ADDRESS, "--merge own.yaml"] {
        let keys = Guestinfo::from_json(&bootstrap(
            server,
            &format!("guestinfo --format json {flags}"),
        ));
        let document = keys.get("guestinfo.userdata");
        let encoding = keys.get("guestinfo.userdata.encoding");
        judge(document.as_bytes(), &encoding)
            .ok()
            .prints("Valid cloud-config");
    }
    judge(b"#cloud-config\nbootcmd: 7\n", "")
        .exits(1)
        .says("bootcmd");
}

fn judge(document: &[u8], encoding: &str) -> Finished {
    let folder = Folder::new();
    folder.write("document", document);
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", IN_CHROOT, "sh"])
        .arg(System::Debian12.folder().join("root"));
    run(command
        .arg(folder.root())
        .args([CHECK, encoding])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"))
}
