//! A flood of refusals from strangers.

use dialhome_shared::facts::Facts;
use dialhome_tests::simulated::Simulated;
use dialhome_tests::{Agent, Api, Server};

use crate::rig::{assert_contains, text};

const FLOOD: usize = 1100;

#[test]
fn strangers_crowd_out_nobody_elses_entry_and_what_is_left_out_is_counted() {
    let mut server = Server::start();
    let former = server.operator("ada", &["--role", "viewer"]);
    server.cli(&["operator", "revoke", "ada"]).ok();
    let spent = server.join("first").token.clone();
    let mut words: Vec<&str> = spent.split('-').collect();
    let no_secret = "0".repeat(words[2].len());
    words[2] = &no_secret;
    let wrong = words.join("-");

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for number in 0..FLOOD {
            let stranger = Simulated::new(&format!("stranger-{number}"), &wrong);
            assert!(
                stranger
                    .dial(server.address, &Facts::default())
                    .await
                    .is_err()
            );
        }
    });
    former.get("/v1/nodes").expect(401);
    Api {
        key: Some("mistyped".into()),
        ..server.api()
    }
    .get("/v1/runs")
    .expect(401);
    let second = Agent::new(&server.url(), &spent, "second").launch();
    second.wait_for_log("is spent");
    drop(second);
    server.stop();
    server.restart();

    let entries = server.api().list("/v1/audit?action=refused");
    let details: Vec<&str> = entries.iter().map(|entry| text(&entry["detail"])).collect();
    for expected in [
        "the key of ada is revoked",
        "GET /v1/runs: the API key is missing",
        "it calls itself second",
    ] {
        assert_contains(&details.join("\n"), expected);
    }
    let strangers = |detail: &&str| match detail.split_once(" more refusal") {
        Some((count, rest)) if rest.contains("unknown machines") => count.parse().unwrap(),
        _ => usize::from(detail.contains("it calls itself stranger-")),
    };
    assert_eq!(details.iter().map(strangers).sum::<usize>(), FLOOD);
    assert!(details.len() < FLOOD / 2, "{}", details.len());
}
