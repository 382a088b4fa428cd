//! `directory`, `link` and `remove`, and what all actions on paths share: the rule for links, and a full disk.

use dialhome_tests::web::Web;

use super::{changes_once, has_nginx, is_no_plan, refuses};
use crate::rig::{Rig, random_bytes};

#[test]
fn a_list_makes_or_removes_each_path() {
    let rig = Rig::start();
    changes_once(&rig, "directory: [WORK/a/b, WORK/c]");
    rig.work.write("file", "");
    refuses(&rig, "directory: [WORK/d, WORK/file]", "not a folder");
    changes_once(&rig, "remove: [WORK/a/b, WORK/c, WORK/file, WORK/never]");
    assert_eq!(rig.shell("cd WORK; find .").ok().text(), ".\n./a\n");
}

#[test]
fn a_link_replaces_only_a_link() {
    let rig = Rig::start();
    rig.work.write("folder/file", "mine");
    for path in ["folder", "folder/file"] {
        let step = format!("link: {{ path: WORK/{path}, to: other }}");
        refuses(&rig, &step, "is not a link");
    }
    changes_once(&rig, "link: { path: WORK/current, to: folder }");
    let dangles = "link: { path: WORK/current, to: later }";
    rig.apply(&[dangles]).says(1, "later does not exist");
    assert_eq!(rig.shell("ls WORK/folder").ok().line(), "file");
}

#[test]
fn remove_takes_no_more_than_it_is_asked_to() {
    let rig = Rig::start();
    rig.work.write("kept/file", "mine");
    rig.shell("cd WORK; mkdir old; ln -s ../kept old/inner; ln -s kept outer")
        .ok();
    refuses(&rig, "remove: WORK/old", "recursive: true");
    changes_once(&rig, "remove: { path: WORK/old, recursive: true }");
    changes_once(&rig, "remove: { path: WORK/outer, recursive: true }");

    // Not `recursive`, so that a guard that failed would still remove nothing.
    for path in ["/", "//", "/tmp/..", "WORK/kept/*"] {
        is_no_plan(&rig, &format!("remove: '{path}'"), "remove");
    }
    let gap = "remove: { path: 'WORK/kept/${{ node.outputs.name }}', recursive: true }";
    rig.apply(&["{ run: 'true', capture: name }", gap])
        .has("status", ["succeeded", "failed"])
        .says(2, "nothing");
    assert_eq!(rig.work.read("kept/file"), "mine");
}

#[test]
fn remove_does_not_cross_a_mount() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.work.write("kept/file", "mine");
    rig.shell("cd WORK; mkdir -p old/bound; touch old/a; mount --bind kept old/bound")
        .ok();
    let step = "remove: { path: WORK/old, recursive: true }";
    refuses(&rig, step, "old/bound is a mount");
}

#[test]
fn no_action_follows_a_users_link_to_what_is_not_theirs() {
    let Some(rig) = Rig::in_namespaces().filter(|_| has_nginx()) else {
        return;
    };
    let web = Web::start();
    let download = format!(
        "download: {{ path: LINK/secret, url: {} }}",
        web.serve("a", "a")
    );
    rig.work.write("etc/secret", "root's own");
    rig.shell("cd WORK; tar -cf etc/own.tar -C etc secret; cp etc/own.tar .")
        .ok();
    rig.as_ada("ln -s WORK/etc out; mkdir into; ln -s WORK/etc/secret into/secret");
    for step in [
        "directory: { path: LINK, owner: ada }",
        "directory: LINK/new",
        "link: { path: LINK/new, to: a }",
        "remove: LINK/secret",
        "line: { path: LINK/secret, text: a }",
        "line: { path: WORK/ada/into/secret, text: a }",
        "block: { path: LINK/secret, name: a, text: a }",
        &download,
        "unpack: { path: WORK/own.tar, to: LINK, owner: ada }",
        "unpack: { path: LINK/own.tar, to: WORK/ada/copy }",
        "mount: { path: LINK, device: WORK/none }",
    ] {
        let step = step.replace("LINK", "WORK/ada/out");
        refuses(&rig, &step, "is a link that user 4001 controls");
    }
}

#[test]
fn a_full_disk_is_named_and_leaves_what_was_there() {
    let Some(rig) = Rig::in_namespaces().filter(|_| has_nginx()) else {
        return;
    };
    let web = Web::start();
    let url = web.serve("large", random_bytes(1 << 20));
    rig.work.write("new/conf", random_bytes(1 << 20));
    rig.shell(
        "cd WORK; tar -cf new.tar -C new .; mkdir small; mount -t tmpfs -o size=64k tmpfs small
         echo old >small/conf; cat /dev/zero >small/filler || true",
    )
    .ok();
    for step in [
        "line: { path: WORK/small/conf, text: new }",
        "block: { path: WORK/small/conf, name: b, text: new }",
        "unpack: { path: WORK/new.tar, to: WORK/small }",
        "unpack: { path: WORK/new.tar, to: WORK/small/new }",
    ] {
        refuses(&rig, step, "space left");
    }
    let download = format!("download: {{ path: WORK/small/conf, url: {url} }}");
    refuses(&rig, &download, "the disk has 0");
}

#[test]
fn format_refuses_a_device_that_holds_anything() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.shell("cd WORK; truncate -s 8M used swap blank; mkfs.ext4 -q used; mkswap -q swap")
        .ok();
    let mounts = |keys: &str| format!("mount: {{ path: WORK/data, {keys} }}");
    for (keys, cause) in [
        (
            "device: WORK/used, format: true",
            "holds a filesystem (ext4)",
        ),
        (
            "device: WORK/used, format: true, type: xfs",
            "never formatted",
        ),
        ("device: WORK/swap, format: true", "the signature swap"),
        ("device: WORK/blank", "add `format: true`"),
        ("device: WORK/missing", "there is no"),
    ] {
        refuses(&rig, &mounts(keys), cause);
    }
}
