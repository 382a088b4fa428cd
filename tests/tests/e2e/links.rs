//! Links that a user of the node has made, on the paths that root reads and writes.

use crate::rig::{Rig, assert_contains};

const REFUSAL: &str = "is a link that user 4001 controls";

/// `WORK/etc` is root's, and so is `secret` in it.
fn start() -> Option<Rig> {
    let rig = Rig::in_namespaces()?;
    rig.work.write("etc/secret", "root's own");
    rig.server.folder.write("site/secret", "new");
    Some(rig)
}

#[track_caller]
fn assert_untouched(rig: &Rig) {
    let listed = rig
        .shell("cd WORK/etc; find . -printf '%p %U\\n'; cat secret")
        .ok()
        .text();
    assert_eq!(listed, ". 0\n./secret 0\nroot's own");
}

#[test]
fn a_users_link_does_not_lead_root_to_what_is_not_theirs() {
    let Some(rig) = start() else { return };
    rig.shell("ln -s WORK/etc WORK/ada/made-by-root; ln -s ada/.config WORK/system")
        .ok();
    rig.as_ada(
        "ln -s WORK/etc .config; ln -s .config twice; ln -s ../etc relative; ln -s WORK/ada home",
    );
    rig.as_ada("mv made-by-root renamed; ln -s WORK/etc/missing dangling");
    for folder in [
        "ada/.config",
        "ada/twice",
        "ada/relative",
        "ada/renamed",
        "ada/home/../etc",
        "system",
    ] {
        let steps = [
            "file: { path: FOLDER/secret, content: new, owner: ada }",
            "file: { path: FOLDER/new/file, content: new }",
            "file: { path: FOLDER, source: site, owner: ada }",
            "fetch: { path: FOLDER/secret, to: got }",
        ]
        .map(|step| {
            format!("{{ {step}, continue_on_error: true }}")
                .replace("FOLDER", &format!("WORK/{folder}"))
        });
        let mut ended = rig
            .apply(&steps.each_ref().map(String::as_str))
            .has("status", ["failed"; 4]);
        for step in 1..=4 {
            ended = ended.says(step, REFUSAL);
        }
        let there = rig.fill(&format!("web-1:WORK/{folder}"));
        let file = format!("{there}/secret");
        for [from, to] in [
            ["site/secret", &file],
            ["site/secret", &there],
            ["site", &there],
            [&file, "got"],
        ] {
            rig.server.cli(&["cp", from, to]).exits(1).says(REFUSAL);
        }
        let dry = rig
            .server
            .cli(&["apply", &rig.plan(&[&steps[0]]), "--dry-run"])
            .to_string();
        assert_contains(&dry, REFUSAL);
        assert!(!dry.contains("root's own"), "{dry}");
    }
    rig.apply(&["file: { path: WORK/ada/dangling/file, content: new }"])
        .says(1, REFUSAL);
    assert_untouched(&rig);
}

#[test]
fn a_link_of_roots_that_a_user_can_move_does_not_lead_out_of_their_reach() {
    let Some(rig) = start() else { return };
    let folders = ["group", "all", "acl", "ada/roots"];
    rig.shell(
        "cd WORK; install -d -g 4001 -m 2775 group; mkdir -m 777 all; mkdir acl ada/roots; setfacl -m u:ada:rwx acl
         mkdir -m 1777 sticky; ln -s WORK/etc sticky/out
         for d in group all acl ada/roots; do mkdir $d/v1; ln -s v1 $d/current; ln -s WORK/etc $d/out; done",
    )
    .ok();
    let write = |path: &str| rig.apply(&[&format!("file: {{ path: WORK/{path}/a, content: a }}")]);
    for folder in folders {
        write(&format!("{folder}/out"))
            .has("status", ["failed"])
            .says(1, "is a link that");
        write(&format!("{folder}/current")).succeeded();
    }
    assert_untouched(&rig);
    write("sticky/out").succeeded();
}

#[test]
fn system_links_and_a_users_links_to_their_own_are_followed() {
    let Some(rig) = start() else { return };
    rig.shell("ln -s etc WORK/run; install -d -o ada WORK/data")
        .ok();
    rig.as_ada(
        "mkdir dot; touch dot/rc; ln -s dot/rc .rc; ln -s dot/later .later; ln -s ../data .config",
    );
    rig.apply(&[
        "file: { path: WORK/run/a, content: 1 }",
        "file: { path: WORK/ada/.rc, content: 2 }",
        "file: { path: WORK/ada/.later, content: 3 }",
        "file: { path: WORK/ada/.config/app/a, content: 4 }",
        "file: { path: /proc/self/rootWORK/etc/b, content: 5 }",
    ])
    .succeeded();
    rig.server
        .cli(&["cp", "site/secret", &rig.fill("web-1:WORK/ada/.config")])
        .ok();
    let written = [
        "etc/a",
        "ada/dot/rc",
        "ada/dot/later",
        "data/app/a",
        "etc/b",
        "data/secret",
    ];
    assert_eq!(
        written.map(|file| rig.work.read(file)),
        ["1", "2", "3", "4", "5", "new"]
    );
}

#[test]
fn a_link_that_is_swapped_in_while_root_writes_leads_nowhere() {
    let Some(rig) = start() else { return };
    for number in 0..300 {
        rig.server
            .folder
            .write(&format!("many/inner/{number}"), "new");
    }
    rig.as_ada("mkdir -p .config/inner; ln -s WORK/etc other");
    // renameat2 with RENAME_EXCHANGE, so that the name always exists.
    let swap = "import ctypes\nwhile not ctypes.CDLL(None).renameat2(-100, b'.config/inner', -100, b'other', 2): pass";
    rig.work.write("swap.py", swap);
    rig.as_ada("/usr/bin/python3 WORK/swap.py >/dev/null 2>&1 &");
    let steps: Vec<String> = (0..40)
        .map(|n| {
            format!("{{ file: {{ path: WORK/ada/.config/inner/{n}, content: a }}, continue_on_error: true }}")
        })
        .collect();
    let ended = rig.apply(&steps.iter().map(String::as_str).collect::<Vec<_>>());
    assert_contains(&ended.0.to_string(), REFUSAL);
    for _ in 0..10 {
        rig.server
            .cli(&["cp", "many/inner", &rig.fill("web-1:WORK/ada/.config")]);
    }
    assert_untouched(&rig);
}
