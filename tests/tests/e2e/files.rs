//! The `file` action.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use dialhome_tests::{is_root, require};
use nix::unistd::{Group, User};

use crate::rig::{Rig, random_bytes, saved_on_windows};

#[test]
fn a_file_is_written_only_when_it_differs() {
    let rig = Rig::start();
    let write = |content: &str, mode: &str| {
        rig.apply(&[&format!(
            "file: {{ path: WORK/a, content: {content}, mode: {mode} }}"
        )])
        .succeeded()
    };
    let inode = || fs::metadata(rig.work.join("a")).unwrap().ino();
    write("one", "640").has("changed", [true]);
    let first = inode();
    for mode in ["640", "0640", "'0640'", "0o640"] {
        write("one", mode).has("changed", [false]);
    }
    assert_eq!(
        (rig.work.read("a").as_str(), rig.work.mode("a"), inode()),
        ("one", 0o640, first)
    );
    write("one", "600").has("changed", [true]);
    assert_eq!(rig.work.mode("a"), 0o600);
}

#[test]
fn a_file_is_replaced_whole_and_keeps_its_mode() {
    let rig = Rig::start();
    let mut reader = fs::File::open(rig.work.write_executable("a", "old")).unwrap();
    rig.apply(&["file: { path: WORK/a, content: new }"])
        .succeeded();
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!(
        (
            seen.as_str(),
            rig.work.read("a").as_str(),
            rig.work.mode("a")
        ),
        ("old", "new", 0o755)
    );
    assert_eq!(
        fs::read_dir(rig.work.root()).unwrap().count(),
        1,
        "no temporary file is left"
    );
}

#[test]
fn a_payload_is_never_altered() {
    let rig = Rig::start();
    let [utf8, utf16] = saved_on_windows("#!/bin/sh\necho ${{ node.name }}\n");
    for payload in [utf8, utf16, Vec::new(), random_bytes(5 << 20)] {
        rig.server.folder.write("payload", &payload);
        rig.apply(&["file: { path: WORK/copy, source: payload }"])
            .succeeded()
            .has("changed", [true]);
        assert!(
            fs::read(rig.work.join("copy")).unwrap() == payload,
            "{} bytes",
            payload.len()
        );
    }
}

#[test]
fn a_file_that_cannot_be_written_says_why() {
    let rig = Rig::start();
    rig.work.write("folder/kept", "kept");
    rig.apply(&[
        "{ file: { path: WORK/folder, content: a }, continue_on_error: true }",
        "{ file: { path: WORK/folder/kept/below, content: a }, continue_on_error: true }",
        "file: { path: WORK/folder/kept, content: a, owner: nosuchuser }",
    ])
    .has("status", ["failed"; 3])
    .says(1, "/folder")
    .says(2, "/folder/kept")
    .says(3, "nosuchuser");
    assert_eq!(rig.work.read("folder/kept"), "kept");
}

#[test]
fn owner_and_group_are_set() {
    if !require("root", is_root()) {
        return;
    }
    let rig = Rig::start();
    let step = ["file: { path: WORK/a, content: a, owner: nobody, group: daemon }"];
    rig.apply(&step).succeeded().has("changed", [true]);
    rig.apply(&step).has("changed", [false]);
    let found = fs::metadata(rig.work.join("a")).unwrap();
    assert_eq!(
        found.uid(),
        User::from_name("nobody").unwrap().unwrap().uid.as_raw()
    );
    assert_eq!(
        found.gid(),
        Group::from_name("daemon").unwrap().unwrap().gid.as_raw()
    );
}
