//! Lists of names and facts in selectors, short names for runs, and `--json` for commands that make one.

use crate::fleet::Fleet;
use crate::rig::names;

#[test]
fn a_selector_lists_names_leaves_one_out_and_reads_facts() {
    let fleet = Fleet::of(&["db1", "web1", "web2"]);
    let os = fleet.server.node("db1")["facts"]["os"]
        .as_str()
        .unwrap()
        .to_owned();
    let matching = |selector: &str| {
        names(&fleet.cli(&format!("nodes {selector} --json")).ok().json()).join(" ")
    };
    assert_eq!(matching("db1|web2"), "db1 web2");
    assert_eq!(matching("role=web,!web1"), "web2");
    assert_eq!(matching(&format!("facts.os={os},!web*")), "db1");
    fleet
        .cli("run facts.os=plan9 -- true")
        .exits(2)
        .says("no node matches");
    fleet
        .cli("run facts.oss=linux -- true")
        .exits(2)
        .says("did you mean `os`");
    fleet
        .cli("run web1|wbe2 -- true")
        .ok()
        .says("did you mean `web2`");
    fleet
        .cli("run role=web|db -- true")
        .exits(2)
        .says("`|` goes only between names");

    fleet
        .apply(
            &format!("name: a\ntarget: facts.os={os},role=late\nsteps: [{{ run: MARK in }}]"),
            &["--standing"],
        )
        .ok();
    let _agent = fleet.server.admit(fleet.expect("late1", &[]));
    fleet.wait_for_mark("in:late1");
}

#[test]
fn no_scope_goes_by_facts_and_none_is_left_by_them() {
    let fleet = Fleet::of(&["db1", "web1"]);
    fleet
        .cli("operator add a --role viewer --scope facts.os=debian")
        .exits(2)
        .says("by facts");
    let secret = br#"{"value": "swordfish", "scope": "facts.os=debian"}"#;
    fleet
        .server
        .api()
        .call("PUT", "/v1/secrets/a", &[], secret)
        .expect(400);
    fleet
        .server
        .operator("web", &["--role", "operator", "--scope", "web1|web2"]);
    let listed = fleet
        .cli("--config web.toml nodes facts.cpus!=0 --json")
        .ok()
        .json();
    assert_eq!(names(&listed), ["web1"]);
}

#[test]
fn a_run_goes_by_the_start_of_its_id_or_as_the_callers_last() {
    check_names_of_runs(&mut Fleet::of(&[]));
}

pub fn check_names_of_runs(fleet: &mut Fleet) {
    fleet.join("db1");
    fleet.join("web1");
    fleet
        .server
        .operator("web", &["--role", "operator", "--scope", "role=web"]);
    fleet.cli("show last").exits(2).says("has started no run");
    let own = fleet.cli("run db1 --detach -- false").ok().line();
    let others = fleet
        .cli("--config web.toml run web1 --detach -- true")
        .ok()
        .line();
    let shown = |words: &str| fleet.cli(&format!("{words} --json")).json()["id"].clone();
    assert_eq!(shown("watch last"), own);
    assert_eq!(shown("--config web.toml show last"), others);
    assert_eq!(shown(&format!("show {}", &others[..14])), others);
    assert_eq!(shown(&format!("show {}", &own[4..])), own);
    fleet.cli(&format!("why {}", &own[..14])).ok().prints(&own);
    fleet
        .cli(&format!("--config web.toml show {}", &own[..14]))
        .exits(2);

    // Of seventeen runs, two start alike.
    let mut starts: Vec<String> = (0..17)
        .map(|_| fleet.cli("run db1 --detach -- true").ok().line()[..5].to_owned())
        .collect();
    starts.sort();
    let shared = starts.windows(2).find(|pair| pair[0] == pair[1]).unwrap();
    fleet
        .cli(&format!("cancel {}", shared[0]))
        .exits(2)
        .says("several runs");
}

#[test]
fn run_and_apply_print_one_json_document() {
    let fleet = Fleet::of(&["web1"]);
    let report = fleet
        .server
        .cli(&[
            "run",
            "web1",
            "--json",
            "--",
            "echo out; echo err >&2; exit 3",
        ])
        .exits(1)
        .json();
    let step = &report["steps"][0];
    assert_eq!(
        [&report["status"], &step["stdout"], &step["stderr"]],
        ["failed", "out\n", "err\n"]
    );
    assert_eq!(step["exit_code"], 3);

    let plan = "target: web1\nsteps: [{ run: echo noise }]";
    let report = fleet.apply(plan, &["--json"]).ok().json();
    assert_eq!(report, fleet.last_shown().0);
    assert_eq!(
        fleet.apply(plan, &["--json", "--detach"]).ok().json()["id"],
        fleet.last_run()
    );
}
