//! What each release stored, sent and printed still holds. `record-formats` makes the fixtures.

use std::collections::BTreeSet;
use std::fs;

use dialhome_shared::wire::{Frame, ToAgent, ToServer};
use dialhome_tests::releases::{self, Release};
use dialhome_tests::{Agent, Api, repository};
use serde_json::{Value, json};

fn lines(release: &Release, name: &str) -> Vec<Value> {
    fs::read_to_string(release.fixture(name))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

/// A release may add fields and reword its prose, and nothing else.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (_, Value::Object(old)) => old.iter().for_each(|(key, old)| {
            assert_keeps(
                new.get(key)
                    .unwrap_or_else(|| panic!("{place} has lost {key}")),
                old,
                &format!("{place}.{key}"),
            );
        }),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => new
            .iter()
            .zip(old)
            .for_each(|(new, old)| assert_keeps(new, old, place)),
        (Value::String(_), Value::String(_))
            if [".summary", ".evidence", ".advice", ".machine"]
                .iter()
                .any(|prose| place.ends_with(prose)) => {}
        _ => assert_eq!(new, old, "{place}"),
    }
}

#[test]
fn every_release_has_its_fixtures_and_every_set_its_release() {
    let sets = fs::read_dir(repository().join("tests/fixtures")).unwrap();
    let sets = sets.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let versions = releases::all().into_iter().map(|release| release.version);
    assert_eq!(BTreeSet::from_iter(sets), BTreeSet::from_iter(versions));
}

#[test]
fn an_old_folder_gives_the_same_json() {
    for release in releases::all() {
        let server = release.stored_server().launch();
        for old in lines(&release, "cli.jsonl") {
            let words = old["command"].as_str().unwrap();
            let new = server.cli(&words.split(' ').chain(["--json"]).collect::<Vec<_>>());
            assert_eq!(new.code, old["code"], "{words}: {}", new.stderr);
            assert_keeps(&new.json(), &old["json"], words);
        }
    }
}

#[test]
fn old_keys_tokens_secrets_files_and_waiting_work_go_on() {
    for release in releases::all() {
        let server = release.stored_server().launch();
        let handles = lines(&release, "handles.jsonl").remove(0);
        let [token, key, done, waiting] =
            ["token", "key", "done", "waiting"].map(|name| handles[name].as_str().unwrap());
        assert_eq!(
            Api {
                key: Some(key.to_owned()),
                ..server.api()
            }
            .get("/v1/whoami")
            .expect(200)["scope"],
            "role=web"
        );
        assert_eq!(
            server.cli(&["secret", "get", "word"]).ok().text().trim(),
            "swordfish"
        );
        server.cli(&["fetch", done]).ok();
        assert_eq!(server.folder.read("fetched"), key);

        let agent = Agent::new(&server.url(), "", "web-1");
        release.unpack("agent.tar.gz", &agent.state_dir);
        let _agents = (
            server.admit(agent),
            server.admit(Agent::new(&server.url(), token, "web-2")),
        );
        assert_eq!(server.finish(waiting)["status"], "succeeded");
        server.cli(&["logs", waiting]).ok().prints("resumed");
        // Release 0.1.0 had no `on_leave`.
        if handles["leaves"] == true {
            server
                .cli(&["node", "retire", "web-1"])
                .ok()
                .prints("leaving with the length: 9");
        }
    }
}

#[test]
fn an_old_exchange_is_understood_and_said_the_same_way() {
    for old in releases::all()
        .iter()
        .flat_map(|release| lines(release, "wire.jsonl"))
    {
        if let Some(frame) = old["frame"].as_str() {
            let bytes = hex::decode(frame).unwrap();
            assert_eq!(Frame::decode(&bytes).unwrap().encode(), bytes);
            continue;
        }
        let text = old["json"].to_string();
        let again = match old["from"] == json!("node") {
            true => serde_json::to_string(&serde_json::from_str::<ToServer>(&text).unwrap()),
            false => serde_json::to_string(&serde_json::from_str::<ToAgent>(&text).unwrap()),
        };
        assert_keeps(&again.unwrap().parse().unwrap(), &old["json"], "message");
    }
}
