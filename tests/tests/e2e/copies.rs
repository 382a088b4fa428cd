//! `dialhome cp`.

use std::fs;
use std::process::Command;

use dialhome_tests::process::{self, Signal};
use dialhome_tests::{run, wait_until};

use crate::rig::{Rig, random_bytes};

#[test]
fn a_folder_goes_there_and_back_with_its_modes_and_links() {
    let rig = Rig::start();
    let here = &rig.server.folder;
    here.write("site/deep/er/large", random_bytes(5 << 20));
    here.write("site/odd \n name", "");
    here.write_executable("site/start", "#!/bin/sh\n");
    std::os::unix::fs::symlink("../start", here.join("site/deep/link")).unwrap();
    run(Command::new("chmod").args(["700", &here.path("site/deep")])).ok();
    rig.server
        .cli(&["cp", "site", &rig.fill("web-1:WORK")])
        .ok();
    rig.server
        .cli(&["cp", &rig.fill("web-1:WORK/site"), "back"])
        .ok();
    run(Command::new("diff").args([
        "-r",
        "--no-dereference",
        &here.path("site"),
        &here.path("back"),
    ]))
    .ok();
    assert_eq!(
        (
            here.mode("back/start"),
            here.mode("back/deep"),
            rig.work.mode("site/start")
        ),
        (0o755, 0o700, 0o755)
    );

    std::os::unix::fs::symlink("/etc", rig.work.join("site/out")).unwrap();
    rig.server
        .cli(&["cp", &rig.fill("web-1:WORK/site"), "again"])
        .exits(1)
        .says("outside the copy");
    assert!(here.has("again/start") && !here.has("again/out"));
}

#[test]
fn mistakes_are_named() {
    let rig = Rig::start();
    rig.server.cli(&["cp", "a", "b"]).exits(2).says("NODE:PATH");
    rig.server
        .cli(&["cp", "missing", &rig.fill("web-1:WORK")])
        .exits(2)
        .says("missing");
    rig.server
        .cli(&["cp", &rig.fill("web-1:WORK/missing"), "."])
        .exits(1)
        .says("missing");
    rig.server
        .cli(&["cp", "stdout", "web-2:a"])
        .exits(2)
        .says("web-1");
    rig.server.folder.write("large", vec![0; 20 << 20]);
    rig.server
        .cli(&["cp", "large", &rig.fill("web-1:WORK/no/folder")])
        .exits(1)
        .says("no/folder");
}

#[test]
fn a_copy_that_breaks_off_leaves_the_old_file_and_nothing_else() {
    let rig = Rig::start();
    fs::File::create(rig.server.folder.join("huge"))
        .unwrap()
        .set_len(50 << 30)
        .unwrap();
    rig.work.write("huge", "old");
    let is_writing = || {
        let files = fs::read_dir(format!("/proc/{}/fd", rig.agent.pid()))
            .unwrap()
            .flatten();
        files
            .filter_map(|file| fs::read_link(file.path()).ok())
            .any(|file| file.starts_with(rig.work.root()))
    };
    let copy = rig
        .server
        .cli_in_background(&["cp", "huge", &rig.fill("web-1:WORK")]);
    wait_until("the copy is under way", is_writing);
    process::signal(copy.pid(), Signal::SIGKILL);
    wait_until("the node gives it up", || !is_writing());
    assert_eq!(
        (
            rig.work.read("huge"),
            fs::read_dir(rig.work.root()).unwrap().count()
        ),
        ("old".to_owned(), 1)
    );
}

#[test]
fn a_folder_that_is_there_keeps_its_mode() {
    let rig = Rig::start();
    rig.server.folder.write("site/new/file", "text");
    run(Command::new("chmod").args(["700", &rig.server.folder.path("site")])).ok();
    run(Command::new("chmod").args(["1777", &rig.work.path("")])).ok();
    run(rig
        .server
        .cli_command(&["cp", ".", &rig.fill("web-1:WORK")])
        .current_dir(rig.server.folder.join("site")))
    .ok();
    assert_eq!(
        (
            rig.work.mode("") & 0o777,
            rig.work.read("new/file").as_str()
        ),
        (0o777, "text")
    );
}
