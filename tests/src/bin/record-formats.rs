//! Records this release's formats in `tests/fixtures/VERSION`, for later releases to be tested against.

use std::fs;
use std::process::Command;

use dialhome_tests::recorder::Recorder;
use dialhome_tests::{Agent, Server, repository, run, wait_until};
use serde_json::{Value, json};

/// Ten years on, a fixture needs faketime.
const LONGEST: &str = "3650d";
const PLAN: &str = "name: sample
target: role=web
steps:
  - run: echo out; sleep 0.1; echo err >&2
  - { run: echo 42, capture: answer }
  - file: { path: copied, source: key }
  - fetch: { path: copied, to: fetched }
  - wait: { path: copied }
  - { run: 'echo $WORD; exit 3', env: { WORD: '${{ secrets.word }}' } }";
/// It leaves a pick, a success, an `on_leave` step and, once checked, a drift verdict.
const CLUSTER: &str = r#"name: cluster
target: role=web
pick: 1
steps:
  - directory: made
  - { run: echo elsewhere, run_on: role=web }
on_leave:
  - { run: 'echo "leaving with the length: ${#WORD}"', env: { WORD: '${{ secrets.word }}' } }"#;
const WAITING: &str = "target: web-1
steps: [{ run: 'test $WORD = swordfish && echo resumed', changed_if: exit_code == 0, env: { WORD: '${{ secrets.word }}' } }]";

fn main() {
    let out = repository()
        .join("tests/fixtures")
        .join(env!("CARGO_PKG_VERSION"));
    assert!(
        !out.exists(),
        "{} exists; a release's fixtures never change",
        out.display()
    );
    let mut server = Server::new();
    // With no agent beside it, it stores none.
    let alone = server.folder.join("dialhome-server");
    fs::copy(&server.program, &alone).unwrap();
    server.program = alone;
    let kept = [
        "metrics_detail",
        "metrics_retention",
        "run_retention",
        "audit_retention",
    ]
    .map(|key| format!("{key} = \"{LONGEST}\"\n"));
    server.folder.write("data/server.toml", kept.concat());
    server.restart();

    let recorder = Recorder::before(&server);
    let url = format!("https://{}", recorder.address);
    let agent = Agent::new(&url, &server.token(&["--label", "role=web"]), "web-1")
        .args(&["--metrics-interval", "1s"]);
    let mut agent = server.admit(agent);

    let token = server.token(&["--ttl", "never"]);
    let key = server
        .operator("ana", &["--role", "viewer", "--scope", "role=web"])
        .key;
    server
        .api()
        .call("PUT", "/v1/secrets/word", &[], br#"{"value": "swordfish"}"#)
        .expect(200);
    let cluster = CLUSTER.replace("made", &agent.folder.path("made"));
    let cluster = server.folder.write("cluster.yaml", cluster);
    server.cli(&["apply", &cluster]).ok();
    fs::remove_dir(agent.folder.join("made")).unwrap();
    server.cli(&["drift", &cluster, "--every", LONGEST]).ok();
    wait_until("the check has a verdict", || {
        server.node("web-1")["drift"].is_array()
    });
    wait_until("the inventory comes", || {
        server.api().get("/v1/inventory/packages").expect(200)["gaps"] == json!([])
    });
    let done = server.submit(&PLAN.replace("copied", &agent.folder.path("copied")), &[]);
    assert_eq!(server.finish(&done)["steps"][5]["exit_code"], 3);
    server
        .cli(&["run", "-i", "web-1", "--", "echo streamed"])
        .ok();
    wait_until("samples come", || {
        server.api().list("/v1/nodes/web-1/metrics").len() > 2
    });
    agent.stop();
    server.wait_for_node("web-1", "offline");
    let waiting = server.submit(WAITING, &["--start-within", LONGEST]);

    let commands = "nodes,node show web-1,token list,operator list,secret list,audit,runs,show RUN,logs RUN,outputs RUN,\
                    why RUN,why web-1,top,metrics web-1 --since 3650d,schedule list,timeline web-1,\
                    inventory packages --name bash";
    let answers = commands
        .replace("RUN", &done)
        .split(',')
        .map(|words| {
            let answer = server.cli(&words.split(' ').chain(["--json"]).collect::<Vec<_>>());
            json!({"command": words, "code": answer.code, "json": answer.json()})
        })
        .collect();
    server.stop();

    fs::create_dir_all(&out).unwrap();
    let handles =
        vec![json!({"token": token, "key": key, "done": done, "waiting": waiting, "leaves": true})];
    for (name, lines) in [
        ("cli", answers),
        ("wire", recorder.finish()),
        ("handles", handles),
    ] {
        let lines: Vec<String> = Vec::into_iter(lines)
            .map(|line: Value| format!("{line}\n"))
            .collect();
        fs::write(out.join(format!("{name}.jsonl")), lines.concat()).unwrap();
    }
    for (name, folder) in [("server", &server.data_dir), ("agent", &agent.state_dir)] {
        run(Command::new("tar")
            .arg("czf")
            .arg(out.join(format!("{name}.tar.gz")))
            .arg("-C")
            .arg(folder)
            .arg("."))
        .ok();
    }
}
