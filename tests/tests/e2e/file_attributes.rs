//! What `file` and `cp` keep of the file that they replace, and the files that cannot be replaced.

use crate::rig::Rig;

const SHOW: &str = "stat -c '%a %U' WORK/a; getfattr --absolute-names -dm - WORK/a; lsattr WORK/a";

#[test]
fn a_replaced_file_keeps_its_acl_capabilities_and_other_attributes() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.shell(
        "cd WORK; echo old > a; chown ada a; chmod 640 a; setfacl -m u:bob:rw a; setcap cap_net_raw=p a
         setfattr -n user.note -v kept a; setfattr -n security.SMACK64 -v label a; chattr +d a",
    )
    .ok();
    let before = rig.shell(SHOW).ok().text();
    rig.apply(&["file: { path: WORK/a, content: new }"])
        .succeeded();
    assert_eq!(
        (rig.work.read("a").as_str(), &rig.shell(SHOW).ok().text()),
        ("new", &before)
    );

    rig.server.folder.write("a", "copied");
    rig.shell(&format!("chmod 660 {}", rig.server.folder.path("a")))
        .ok();
    rig.server.cli(&["cp", "a", &rig.fill("web-1:WORK")]).ok();
    assert_eq!(
        (rig.work.read("a").as_str(), &rig.shell(SHOW).ok().text()),
        ("copied", &before)
    );

    let step = ["file: { path: WORK/a, content: copied, mode: 640 }"];
    rig.apply(&step).succeeded().has("changed", [true]);
    rig.apply(&step).has("changed", [false]);
    rig.shell("getfacl WORK/a")
        .ok()
        .prints("user:bob:rw-")
        .prints("group::r--")
        .prints("mask::r--");
}

#[test]
fn a_new_owner_gets_no_set_id_bit_that_the_step_has_not_asked_for() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.as_ada("touch a b; chmod 6755 a b");
    let steps = [
        "file: { path: WORK/ada/a, content: a, owner: root }",
        "file: { path: WORK/ada/b, content: b }",
    ];
    rig.apply(&steps).succeeded();
    rig.apply(&steps).has("changed", [false, false]);
    assert_eq!(
        [rig.work.mode("ada/a"), rig.work.mode("ada/b")],
        [0o755, 0o6755]
    );
}

#[test]
fn a_replaced_file_gains_nothing_from_its_folders_default_acl() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.shell("cd WORK; echo old > a; chmod 660 a; setfacl -dm u:bob:rw .")
        .ok();
    let before = rig.shell(SHOW).ok().text();
    rig.apply(&[
        "file: { path: WORK/a, content: new }",
        "file: { path: WORK/b, content: new }",
    ])
    .succeeded();
    assert_eq!(rig.shell(SHOW).ok().text(), before);
    rig.shell("getfacl WORK/b").ok().prints("user:bob:");
}

#[test]
fn new_folders_are_0755_and_those_under_the_owners_home_are_the_owners() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.server.folder.write("site/inner/a", "");
    rig.apply(&[
        "file: { path: WORK/ada/.kube/cache/config, content: a, owner: ada }",
        "file: { path: WORK/ada/.local/site, source: site, owner: ada }",
        "file: { path: WORK/ada/roots/a, content: a }",
        "file: { path: WORK/homes/bob/.ssh/keys, content: a, owner: bob, group: 77 }",
        "file: { path: WORK/srv/a, content: a, owner: ada }",
    ])
    .succeeded();
    let folders = rig
        .shell("cd WORK; find * -type d -printf '%p %m %U:%G\\n' | LC_ALL=C sort")
        .ok()
        .text();
    let expected = "ada 755 4001:4001
ada/.kube 755 4001:4001
ada/.kube/cache 755 4001:4001
ada/.local 755 4001:4001
ada/.local/site 755 4001:4001
ada/.local/site/inner 755 4001:4001
ada/roots 755 0:0
homes 755 0:0
homes/bob 755 4002:77
homes/bob/.ssh 755 4002:77
srv 755 0:0
";
    assert_eq!(folders, expected);
}

#[test]
fn a_file_that_is_mounted_by_itself_is_written_in_place() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.work.write("source", "a longer, older text");
    rig.shell(
        "cd WORK; mkdir etc; mount -t tmpfs tmpfs etc; touch etc/hosts same; mount -o remount,ro etc
         mount --bind source etc/hosts; mount --bind source same",
    )
    .ok();
    for (path, content) in [
        ("same", "short"),
        ("etc/hosts", "in a folder that is read-only"),
    ] {
        let step = format!("file: {{ path: WORK/{path}, content: {content}, mode: 600 }}");
        rig.apply(&[&step, &step])
            .succeeded()
            .has("changed", [true, false]);
        assert_eq!(
            (rig.work.read("source").as_str(), rig.work.mode("source")),
            (content, 0o600)
        );
    }
    rig.server.folder.write("hosts", "copied");
    rig.server
        .cli(&["cp", "hosts", &rig.fill("web-1:WORK/etc")])
        .ok();
    assert_eq!(rig.work.read("source"), "copied");
}

#[test]
fn a_mounted_file_stays_whole_if_its_disk_is_too_small() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.shell(
        "cd WORK; mkdir d; mount -t tmpfs -o size=64k tmpfs d; echo old > d/a; touch a; mount --bind d/a a",
    )
    .ok();
    rig.server.folder.write("large", vec![1; 1 << 20]);
    rig.apply(&["file: { path: WORK/a, source: large }"])
        .says(1, "No space left");
    assert_eq!(rig.shell("cat WORK/a").ok().text(), "old\n");
}

/// These settings belong to the node's own namespaces.
#[test]
fn a_setting_of_the_kernel_is_written_once_and_read_back() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.server.folder.write("sem", "250 32000 100 128\n");
    let steps = [
        "file: { path: /proc/sys/kernel/domainname, content: example }",
        "file: { path: /proc/sys/kernel/sem, source: sem }",
    ];
    rig.server
        .cli(&["apply", &rig.plan(&steps), "--dry-run"])
        .ok()
        .prints("+example");
    rig.apply(&steps).succeeded().has("changed", [true, true]);
    rig.apply(&steps).succeeded().has("changed", [false, false]);
    assert_eq!(
        rig.shell("cd /proc/sys/kernel; cat domainname sem").text(),
        "example\n250\t32000\t100\t128\n"
    );

    for (file, words) in [
        (
            "path: /proc/sys/kernel/msgmax, content: many",
            "the kernel refused the value",
        ),
        (
            "path: /proc/sys/kernel/msgmax, content: '010'",
            "now shows `8`",
        ),
        (
            "path: /proc/sys/kernel/msgmax, content: 8, mode: 600",
            "does not let its mode or owner change",
        ),
        (
            "path: /proc/sys/net/no_such/setting, content: 1",
            "no such setting",
        ),
    ] {
        rig.apply(&[&format!("file: {{ {file} }}")])
            .has("status", ["failed"])
            .says(1, words);
    }
}
