//! What nodes have installed, run and listen on, and what that tells of a step that fails on only some.

use std::net::TcpListener;

use dialhome_shared::facts::Facts;
use dialhome_shared::wire::ToAgent;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::simulated::{Link, Simulated, packages};
use dialhome_tests::{Server, releases, wait_until};
use serde_json::Value;

use crate::fleet::Fleet;
use crate::system::System;

/// These fields of each item, with a space between them.
#[track_caller]
pub fn listed(server: &Server, args: &[&str], fields: &[&str]) -> Vec<String> {
    let items = server
        .cli(&[&["inventory"], args, &["--json"]].concat())
        .ok()
        .json();
    let row = |item: &Value| {
        let fields: Vec<String> = fields
            .iter()
            .map(|field| item[field].to_string().replace('"', ""))
            .collect();
        fields.join(" ")
    };
    items.as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
fn wait_for_packages(server: &Server, args: &[&str], expected: &[&str]) {
    wait_until(&format!("the packages are {expected:?}"), || {
        listed(
            server,
            &[&["packages"], args].concat(),
            &["node", "name", "version"],
        ) == expected
    });
}

#[test]
fn apts_packages_follow_each_plan_and_outlast_the_link() {
    let Some(mut system) = System::with_apt() else {
        return;
    };
    let rig = &mut system.rig;
    rig.apply(&["package: { name: foo, version: '1.0' }", "package: dated"])
        .succeeded();
    wait_for_packages(&rig.server, &[], &["web-1 dated 1:1.0-1", "web-1 foo 1.0"]);
    rig.shell("apt-get -y install foo=2.0 dated-").ok();
    wait_for_packages(&rig.server, &[], &["web-1 foo 2.0"]);

    rig.agent.kill();
    rig.server.restart();
    rig.server
        .cli(&["inventory", "packages", "web-1", "--name", "f?o*"])
        .ok()
        .prints("web-1  foo   2.0");
    rig.server
        .cli(&["inventory", "packages", "--name", "fo"])
        .ok()
        .says("No packages are listed as `fo`");
    rig.server
        .cli(&["inventory", "packages", "web-2"])
        .says("no node that has joined matches")
        .says("use `--name`");
}

#[test]
fn rpms_packages_are_listed() {
    let Some(system) = System::with_rpm("dnf") else {
        return;
    };
    system.rig.apply(&["package: dated"]).succeeded();
    wait_for_packages(
        &system.rig.server,
        &["--name", "dated"],
        &["web-1 dated 1:1.0-1"],
    );
}

#[test]
fn services_are_listed_and_why_names_those_in_trouble() {
    let Some(system) = System::with_systemd() else {
        return;
    };
    let server = &system.rig.server;
    for (name, settings) in [
        ("calm", "ExecStart=/bin/sleep 600"),
        ("broken", "ExecStart=/bin/sh -c 'echo no licence; exit 3'"),
        (
            "looping",
            "ExecStart=/bin/sh -c 'sleep 0.1; exit 4'\nRestart=always\nRestartSec=0.2",
        ),
    ] {
        system.write(
            &format!("/etc/systemd/system/{name}.service"),
            &format!(
                "[Unit]\nDefaultDependencies=no\nStartLimitIntervalSec=0\n[Service]\n{settings}\n"
            ),
        );
    }
    system.shell("systemctl daemon-reload; systemctl start calm");
    server
        .why("web-1")
        .lacks("unit_failed")
        .lacks("unit_restarting");
    system.shell("systemctl start broken looping");
    wait_until("both are named", || {
        server
            .why("web-1")
            .codes()
            .ends_with(&["unit_failed", "unit_restarting"])
    });
    server.why("web-1").has("unit_failed", "broken.service");
    system.rig.apply(&["run: 'true'"]).succeeded();
    for (name, state) in [("calm", "running"), ("broken", "failed")] {
        wait_until("the service is listed", || {
            listed(server, &["services", "--name", name], &["name", "state"])
                == [format!("{name}.service {state}")]
        });
    }
}

#[test]
fn ports_are_listed_with_their_programs_for_those_who_may_see_the_node() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let fleet = Fleet::of(&["db1", "web1"]);
    let fields = ["node", "protocol", "address", "port"];
    let expected = ["db1", "web1"].map(|node| format!("{node} tcp 127.0.0.1 {port}"));
    wait_until("both list it", || {
        listed(&fleet.server, &["ports", "--name", &port], &fields) == expected
    });
    assert!(
        listed(&fleet.server, &["ports", "db1", "--name", &port], &["name"])[0].starts_with("e2e")
    );

    let scoped = fleet
        .server
        .operator("dba", &["--role", "viewer", "--scope", "role=db"]);
    let seen = scoped.list(&format!("/v1/inventory/ports?name={port}"));
    assert_eq!(
        Vec::from_iter(seen.iter().map(|item| &item["node"])),
        ["db1"]
    );
    scoped.get("/v1/nodes/web1/timeline").expect(403);
}

#[test]
fn a_node_without_a_list_is_named() {
    for programs in releases::programs() {
        let server = Server::start();
        let _agent = server.join_from(&programs, "old");
        server
            .cli(&["inventory", "packages"])
            .ok()
            .says("the list of old is missing")
            .says("too old");
        server.cli(&["timeline", "old"]).ok().prints("joined");
    }
}

/// Offers one list, and sends another when it is asked.
async fn send(link: &mut Link, offered: &str, sent: &str) {
    link.send([packages::offer(offered)]).await.unwrap();
    while !matches!(link.next().await.unwrap(), ToAgent::WantInventory { .. }) {}
    link.send(packages::parts(sent)).await.unwrap();
}

#[tokio::test]
async fn an_item_is_deleted_once_no_node_has_it() {
    let server = Server::new().config("metrics_detail = \"2s\"").launch();
    let mut links = Vec::new();
    for (name, list) in [
        ("a", "common\t1\tall\nold\t1\tall\n"),
        ("b", "common\t1\tall\nrare\t1\tall\n"),
    ] {
        let node = Simulated::new(name, &server.token(&[]));
        let mut link = node.dial(server.address, &Facts::default()).await.unwrap();
        send(&mut link, list, list).await;
        links.push(link);
    }
    wait_for_packages(
        &server,
        &[],
        &["a common 1", "a old 1", "b common 1", "b rare 1"],
    );
    let database = rusqlite::Connection::open(server.data_dir.join("dialhome.db")).unwrap();
    let wait_for_stored = |expected: &str| {
        let names = "SELECT group_concat(name ORDER BY name) FROM inventory_items";
        wait_until(&format!("only {expected} are stored"), || {
            database.query_row(names, [], |row| row.get(0)) == Ok(expected.to_owned())
        });
    };

    send(&mut links[0], "new\t1\tall\n", "new\t1\tall\n").await;
    wait_for_stored("common,new,rare");
    wait_for_packages(&server, &[], &["a new 1", "b common 1", "b rare 1"]);
    server.cli(&["node", "remove", "b"]).ok();
    wait_for_stored("new");
}

async fn lists_are_shared_checked_and_paged(server: Server) {
    let dial = async |name| {
        let node = Simulated::new(name, &server.token(&[]));
        node.dial(server.address, &Facts::default()).await.unwrap()
    };
    let list = packages::list_of("any");
    let mut liar = dial("liar").await;
    send(&mut liar, &list, "evil\t1\tall\n").await;
    let mut first = dial("first").await;
    send(&mut first, &list, &list).await;
    let count = |node| listed(&server, &["packages", node], &["name"]).len();
    wait_until("the list is stored", || count("first") == 1500);
    // It never answers, so its list can only come from the first.
    let mut twin = dial("twin").await;
    twin.send([packages::offer(&list)]).await.unwrap();
    wait_until("the list is shared", || count("twin") == 1500);
    wait_for_packages(&server, &["--name", "evil"], &[]);
    // What means something to the database's own patterns is plain text here.
    for (glob, expected) in [
        ("*075?-common", 10),
        ("libpackage0750-common", 1),
        ("*075_-common", 0),
        ("lib%*", 0),
        ("LIB*", 0),
        ("*\\", 0),
    ] {
        let found = listed(&server, &["packages", "twin", "--name", glob], &["name"]);
        assert_eq!(found.len(), expected, "{glob}");
    }

    let mut names = Vec::new();
    let mut after = String::new();
    loop {
        let path = format!("/v1/inventory/packages?limit=700{after}");
        let page = server.api().get(&path).expect(200);
        let items = page["items"].as_array().unwrap().iter();
        names.extend(
            items
                .filter(|item| item["node"] != "liar")
                .map(|item| item["name"].as_str().unwrap().to_owned()),
        );
        let Some(next) = page["next"].as_str() else {
            break;
        };
        after = format!("&after={next}");
    }
    let expected = list
        .lines()
        .chain(list.lines())
        .map(|line| line.split('\t').next().unwrap());
    assert!(expected.eq(names));
}

#[tokio::test]
async fn lists_are_shared_checked_and_paged_on_sqlite() {
    lists_are_shared_checked_and_paged(Server::start()).await;
}

#[tokio::test]
async fn lists_are_shared_checked_and_paged_on_postgresql() {
    if let Some(postgres) = Postgres::start() {
        lists_are_shared_checked_and_paged(Server::new().database(&postgres.url()).launch()).await;
    }
}
