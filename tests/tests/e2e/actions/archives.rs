//! `unpack`, of archives that the real tar and zip have made.

use std::fs;

use dialhome_tests::web::Web;
use dialhome_tests::{has_program, require};

use super::{changes_once, has_nginx, is_no_plan, refuses, sha256};
use crate::rig::{Rig, random_bytes};

const UNPACKS: &str = "unpack: { path: WORK/archive, to: WORK/to }";

/// `WORK/app-1` has one entry of each kind.
fn start() -> Option<Rig> {
    let programs = ["xz", "zstd", "zip"].map(|program| require(program, has_program(program)));
    let rig = (!programs.contains(&false)).then(Rig::start)?;
    rig.work.write_executable("app-1/bin/app", "#!/bin/sh\n");
    rig.work.write("app-1/data", random_bytes(300_000));
    rig.work
        .write(&format!("app-1/{}/é t", "long".repeat(40)), "");
    rig.shell("cd WORK/app-1; mkdir empty; ln -s bin/app run; ln data same; chmod -R u+w,go=u-w .")
        .ok();
    Some(rig)
}

#[track_caller]
fn pack(rig: &Rig, text: &str) {
    rig.shell(&format!("cd WORK; rm -f archive; {text}")).ok();
}

#[track_caller]
fn assert_is_the_app(rig: &Rig) {
    let list = |folder: &str| {
        let find = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort";
        rig.shell(&format!("cd WORK/{folder}; {find}")).ok().text()
    };
    assert_eq!(list("to"), list("app-1"));
    rig.shell("diff -r WORK/app-1 WORK/to").ok();
}

#[test]
fn each_format_gives_the_same_folder() {
    let Some(rig) = start() else { return };
    for packs in [
        "tar -cf archive app-1",
        "tar --format=pax -czf archive app-1",
        "tar -cJf archive app-1",
        "tar --zstd -cf archive app-1",
        "zip -qry - app-1 >archive",
    ] {
        pack(&rig, &format!("rm -rf to; {packs}"));
        changes_once(
            &rig,
            "unpack: { path: WORK/archive, to: WORK/to, strip: 1 }",
        );
        assert_is_the_app(&rig);
    }
    let deeper = "unpack: { path: WORK/archive, to: WORK/deeper, strip: 2 }";
    rig.apply(&[deeper])
        .succeeded()
        .says(1, "`strip` leaves out app-1/");
}

#[test]
fn strip_counts_as_tar_does_and_a_changed_mode_is_named() {
    let Some(rig) = start() else { return };
    pack(
        &rig,
        "tar -czf archive ./app-1; mkdir by-tar; tar -xf archive -C by-tar --strip-components=2",
    );
    let step = "unpack: { path: WORK/archive, to: WORK/to, strip: 2 }";
    changes_once(&rig, step);
    rig.shell("diff -r WORK/by-tar WORK/to && chmod 600 WORK/to/bin/app")
        .ok();
    let found = rig.server.cli(&["drift", &rig.plan(&[step])]).exits(4);
    found.prints("would set the mode or the owner of 1 of");
}

#[test]
fn an_archive_comes_from_the_plan_or_a_url_and_other_files_stay() {
    let Some(rig) = start().filter(|_| has_nginx()) else {
        return;
    };
    pack(&rig, "tar -czf archive -C app-1 .");
    let archive = fs::read(rig.work.join("archive")).unwrap();
    rig.server.folder.write("app.tgz", &archive);
    changes_once(&rig, "unpack: { source: app.tgz, to: WORK/to }");
    assert_is_the_app(&rig);

    let web = Web::start();
    let url = web.serve("app.tgz", &archive);
    let from_url = |keys: &str| format!("unpack: {{ url: {url}, to: WORK/to, {keys} }}");
    is_no_plan(&rig, &from_url(""), "sha256");
    rig.shell("cd WORK/to; rm same; echo old >bin/app; echo mine >own")
        .ok();
    let wrong = from_url(&format!("sha256: {}", sha256("other")));
    refuses(&rig, &wrong, "has the SHA-256");
    changes_once(&rig, &from_url(&format!("sha256: {}", sha256(&archive))));
    assert_eq!(web.calls().len(), 2, "the second run fetches nothing");
    rig.shell("rm WORK/to/own").ok();
    assert_is_the_app(&rig);
}

#[test]
fn no_entry_lands_outside_and_a_refused_archive_leaves_nothing() {
    let Some(rig) = start() else { return };
    rig.work.write("to/data", "old");
    rig.work.write("outside/file", "mine");
    let renamed = |name: &str| {
        format!("tar -cPf archive -C app-1 data bin/app --transform 's|^bin/app|{name}|'")
    };
    let linked = |target: &str| {
        format!(
            "rm -rf l; mkdir l; ln -s {target} l/out; tar -cf archive -C app-1 data -C ../l out"
        )
    };
    let through_a_link =
        linked("data") + "; tar -rf archive outside/file --transform s/outside/out/";
    let hard = "tar -cPf archive -C app-1 data same --transform 's|^data|WORK/outside/file|RS'";
    for (packs, cause) in [
        (renamed("../outside/file"), "has `..` in it"),
        (renamed("a/../../outside/file"), "has `..` in it"),
        (renamed("WORK/outside/file"), "is an absolute path"),
        (linked("../outside"), "leads out of the folder"),
        (linked("WORK/outside"), "leads out of the folder"),
        (through_a_link, "which is a link or a file"),
        (hard.to_owned(), "is a hard link to"),
        (
            "(cd app-1; zip -q - data ../outside/file) >archive".into(),
            "has `..` in it",
        ),
        ("mkfifo pipe; tar -cf archive pipe".into(), "never unpacked"),
        ("echo '<html>' >archive".into(), "neither tar"),
    ] {
        pack(&rig, &packs);
        refuses(&rig, UNPACKS, cause);
    }
    pack(
        &rig,
        "tar -cf archive -C app-1 bin; ln -s ../outside to/bin",
    );
    refuses(&rig, UNPACKS, "link");
}

#[test]
fn an_archive_that_is_cut_or_too_large_leaves_nothing() {
    let Some(rig) = start() else { return };
    rig.work.write("to/app-1/data", "old");
    rig.work.write("app-1/zeros", vec![0; 8 << 20]);
    for packs in [
        "tar -cf archive app-1",
        "tar -czf archive app-1",
        "tar -cJf archive app-1",
        "tar --zstd -cf archive app-1",
        "zip -qry - app-1 >archive",
    ] {
        pack(&rig, packs);
        let limited = "unpack: { path: WORK/archive, to: WORK/to, max_size: 1MiB }";
        refuses(&rig, limited, "expands to more than 1");
        rig.shell("truncate -s 200000 WORK/archive").ok();
        refuses(&rig, UNPACKS, "cannot unpack");
    }
}

#[test]
fn a_gzip_whose_tar_is_whole_is_still_refused_for_a_bad_end() {
    let Some(rig) = start() else { return };
    for (damages, cause) in [
        ("truncate -s -4 archive", "it is cut short"),
        (
            "truncate -s -8 archive; printf 12345678 >>archive",
            "checksum",
        ),
    ] {
        pack(&rig, &format!("tar -czf archive app-1; {damages}"));
        refuses(&rig, UNPACKS, cause);
    }
}
