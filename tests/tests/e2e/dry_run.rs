//! `apply --dry-run`.

use crate::fleet::Fleet;
use crate::rig::names;
use crate::secrets::{self, PASSWORD};

const PLAN: &str = r#"name: site
secrets: { key: { generate: hex } }
stages:
  - name: db
    target: role=db
    count: 2
    pick: 1
    steps:
      - { run: MARK ran, unless: MARK tried, capture: port, env: { P: "${{ secrets.password }}" } }
      - file: { path: WORK/conf, content: "same\nnode = ${{ node.name }}\n", mode: 600 }
      - file: { path: WORK/right, content: right }
      - file: { path: WORK/private, content: "${{ secrets.password }} ${{ secrets.key }}" }
      - file: { path: WORK/new/site, source: site }
      - reboot: { command: MARK rebooted }
  - name: web
    target: role=web
    steps:
      - run: [connect, "${{ stages.db.nodes[0].outputs.port }}"]
      - file: { path: WORK/page, content: "from ${{ node.name }}" }
"#;

#[test]
fn a_dry_run_shows_steps_and_differences_and_changes_nothing() {
    let mut fleet = Fleet::of(&["db2", "web1"]);
    fleet.agents.remove("web1");
    fleet.server.wait_for_node("web1", "offline");
    secrets::set(&fleet.server, PASSWORD, &["password"]).ok();
    fleet.server.folder.write("site/index.html", "hello\n");
    for (name, content) in [
        ("conf", "same\nnode = old\n"),
        ("right", "right"),
        ("private", "an older horse"),
    ] {
        fleet.work.write(name, content);
    }

    let shown = fleet
        .apply(PLAN, &["--dry-run"])
        .ok()
        .says("would wait for `role=db`: 1 of 2");
    let shown = shown
        .prints("-node = old")
        .prints("+node = db2")
        .says("mode 0600 in place of 0644")
        .prints("+hello");
    let shown = shown
        .prints("P=<secret password>")
        .prints("<port of db2>")
        .prints("from web1");
    assert!(!shown.to_string().contains("horse"), "{shown}");
    fleet
        .last_shown()
        .has(
            "changed",
            [true, true, false, true, true, true, false, false],
        )
        .says(7, "offline");

    assert_eq!(std::fs::read_dir(fleet.work.root()).unwrap().count(), 3);
    assert_eq!(
        [fleet.work.read("conf"), fleet.work.read("private")],
        ["same\nnode = old\n", "an older horse"]
    );
    assert_eq!(
        names(&fleet.server.cli(&["secret", "list", "--json"]).json()),
        ["password"]
    );
    fleet.join("db1");
    fleet
        .apply(PLAN, &["--dry-run", "--standing"])
        .ok()
        .prints("+node = db1");
    assert_eq!(
        fleet
            .server
            .cli(&["runs", "--standing", "--json"])
            .json()
            .to_string(),
        "[]"
    );
}

#[test]
fn a_dry_run_fails_where_the_real_one_must() {
    let fleet = Fleet::of(&["db1"]);
    let plan = "target: all\nsteps: [run: [echo, '${{ node.labels.zone }}']]";
    fleet
        .apply(plan, &["--dry-run"])
        .exits(1)
        .says("node.labels.zone");
}
