//! The contract of every action: a dry run predicts and touches nothing, a run changes, a second run does not, and
//! a change by hand is found and mended. It changes the whole node, so that must be a throw-away one.

mod table;

use std::time::Duration;

use serde_json::Value;

use crate::cli::Finished;
use crate::server::Server;
use crate::signed_repository;
use crate::web::Web;
pub use table::{ROWS, Row, STATELESS};

/// Enough for an emulated guest.
const PATIENCE: Duration = Duration::from_secs(600);
const FOLDER: &str = "/opt/contract";
/// Shows any write to the files of the rows, also of the same content.
const FINGERPRINT: &str = "find /etc /opt/contract /var/lib/dpkg/status ! -name ld.so.cache -printf '%p %i %C@\\n' | sort";

pub struct Contract<'a> {
    server: &'a Server,
    node: &'a str,
    rows: Vec<&'static Row>,
    web: &'a Web,
    hash: String,
    plan: String,
}

impl<'a> Contract<'a> {
    /// The node must be able to reach `web`.
    pub fn prepare(server: &'a Server, node: &'a str, web: &'a Web, is_a_vm: bool) -> Self {
        signed_repository::publish(web, "vendor", "deb", &["gadget=1.0"]);
        signed_repository::publish(web, "own", "deb", &["widget=1.0", "widget=2.0"]);
        let folder = &server.folder;
        folder.write("script.sh", format!("touch {FOLDER}/scripted\n"));
        folder.write("site/deep/page", "page\n");
        let hash = web.serve_tool("tool.tar.gz", "tool-1/bin/tool");

        let rows = ROWS.iter().filter(|row| is_a_vm || !row.needs_a_vm);
        let mut contract = Self {
            server,
            node,
            rows: rows.collect(),
            web,
            hash,
            plan: String::new(),
        };
        let steps = contract.rows.iter().map(|row| format!("- {}\n", row.step));
        let plan = format!("target: {node}\nsteps:\n{}", String::from_iter(steps));
        contract.plan = folder.write("contract.yaml", contract.fill(&plan));
        let lines: Vec<&str> = contract.rows.iter().map(|row| row.prepare).collect();
        contract.shell(&lines.join("\n"));
        contract
    }

    pub fn check_first_runs(&self) {
        let all = vec![true; self.rows.len()];
        self.check_is_foretold_and_mended(&all);
        let before = self.shell(FINGERPRINT).text();
        self.compare("a second run changes", &self.apply(&[]), &self.none());
        self.assert_untouched(&before);
        self.check_holds();
    }

    /// The node is as the plan asks, and a drift check says so.
    pub fn check_holds(&self) {
        self.compare("the node lacks", &self.lacking(), &self.none());
        self.compare("a drift check finds", &self.drift(), &self.none());
    }

    /// Half of the rows at a time, so that a difference must be blamed on the right step.
    pub fn check_changes_by_hand(&self) {
        for half in [0, 1] {
            let chosen: Vec<bool> = (0..self.rows.len()).map(|at| at % 2 == half).collect();
            let rows = self.rows.iter().skip(half).step_by(2);
            self.shell(&Vec::from_iter(rows.map(|row| row.by_hand)).join("\n"));
            self.check_is_foretold_and_mended(&chosen);
        }
    }

    fn check_is_foretold_and_mended(&self, wrong: &[bool]) {
        let before = self.shell(FINGERPRINT).text();
        self.compare("a dry run would change", &self.apply(&["--dry-run"]), wrong);
        self.compare("a drift check finds", &self.drift(), wrong);
        self.assert_untouched(&before);
        self.compare("before the run, the node lacks", &self.lacking(), wrong);
        self.compare("the run changes", &self.apply(&[]), wrong);
        self.compare("after it, the node lacks", &self.lacking(), &self.none());
    }

    fn none(&self) -> Vec<bool> {
        vec![false; self.rows.len()]
    }

    #[track_caller]
    fn compare(&self, what: &str, found: &[bool], expected: &[bool]) {
        assert_eq!(found.len(), expected.len(), "{what}");
        let rows = self.rows.iter().zip(found.iter().zip(expected));
        let wrong = rows.filter(|(_, (found, expected))| found != expected);
        let wrong: Vec<_> = wrong.map(|(row, (found, _))| (found, row.step)).collect();
        assert!(wrong.is_empty(), "{what}, wrongly: {wrong:#?}");
    }

    #[track_caller]
    fn assert_untouched(&self, before: &str) {
        let after = self.shell(FINGERPRINT).text();
        let is_new = |line: &&str| !before.lines().any(|old| old == *line);
        let touched: Vec<&str> = after.lines().filter(is_new).collect();
        assert!(before == after, "these were touched: {touched:#?}");
    }

    fn lacking(&self) -> Vec<bool> {
        let test = |row: &&Row| format!("(set -e; {}) >/dev/null 2>&1; echo $?\n", row.holds);
        let tests: String = self.rows.iter().map(test).collect();
        let codes = self.shell(&format!("set +e +o pipefail\n{tests}")).text();
        codes.lines().map(|code| code != "0").collect()
    }

    /// Whether each step changed something.
    fn apply(&self, flags: &[&str]) -> Vec<bool> {
        self.cli(&[&["apply", &self.plan], flags].concat()).ok();
        let newest = self.server.api().list("/v1/runs").remove(0);
        let shown = self.server.show(newest["id"].as_str().unwrap());
        flags_of(&shown["steps"], "changed")
    }

    fn drift(&self) -> Vec<bool> {
        let checked = self.cli(&["drift", &self.plan, "--json"]);
        assert!(matches!(checked.code, 0 | 4), "{checked}");
        let differs = flags_of(&checked.json(), "differs");
        checked.exits(if differs.contains(&true) { 4 } else { 0 });
        differs
    }

    #[track_caller]
    fn shell(&self, text: &str) -> Finished {
        let text = self.fill(&format!("set -e; mkdir -p {FOLDER}; cd {FOLDER}\n{text}"));
        self.cli(&["run", self.node, "--", &text]).ok()
    }

    fn cli(&self, args: &[&str]) -> Finished {
        self.server.cli_in_background(args).finish_within(PATIENCE)
    }

    fn fill(&self, text: &str) -> String {
        text.replace("WEB", &self.web.url)
            .replace("HASH", &self.hash)
    }
}

fn flags_of(steps: &Value, field: &str) -> Vec<bool> {
    let flag = |step: &Value| match step[field].as_bool() {
        Some(flag) => flag,
        None => panic!("no `{field}` in {step:#}"),
    };
    steps.as_array().unwrap().iter().map(flag).collect()
}
