//! Peers that misbehave are cut off, and others are not harmed.

use std::io::Read;
use std::net::TcpStream;

use dialhome_shared::facts::Facts;
use dialhome_shared::id::JobId;
use dialhome_shared::wire::{Report, ToAgent, ToServer};
use dialhome_tests::simulated::{Simulated, succeed};
use dialhome_tests::wait::PATIENCE;
use dialhome_tests::{Server, wait_until};

use crate::rig::Rig;

fn assert_cut_off(rig: &Rig, name: &str, offence: &str) {
    wait_until("the node is flagged", || {
        rig.server.node(name)["warnings"]
            .to_string()
            .contains(offence)
    });
    rig.server
        .cli(&["audit", "--action", "node.cut_off"])
        .prints(offence);
    rig.shell("true").ok();
}

#[tokio::test]
async fn a_node_that_floods_is_cut_off_and_kept_out() {
    let rig = Rig::start();
    let node = Simulated::new("loud", &rig.server.token(&[]));
    let mut link = node
        .dial(rig.server.address, &Facts::default())
        .await
        .unwrap();
    let flood = async {
        while link
            .send(vec![ToServer::Storage { problem: None }; 100])
            .await
            .is_ok()
        {}
    };
    tokio::time::timeout(PATIENCE, flood).await.unwrap();
    assert_cut_off(&rig, "loud", "flooded");
    let refusal = node
        .dial(rig.server.address, &Facts::default())
        .await
        .err()
        .unwrap();
    assert!(refusal.to_string().contains("cut off"), "{refusal}");
}

#[tokio::test]
async fn a_node_that_reports_on_anothers_work_is_cut_off_and_not_believed() {
    let rig = Rig::start();
    let facts = Facts::default();
    let dial = async |name| {
        Simulated::new(name, &rig.server.token(&[]))
            .dial(rig.server.address, &facts)
            .await
            .unwrap()
    };
    let mut honest = dial("honest").await;
    let mut liar = dial("liar").await;
    let run = rig
        .server
        .cli(&["run", "honest", "--detach", "--", "true"])
        .ok()
        .line();
    let assignment = loop {
        if let ToAgent::Assign(assignment) = honest.next().await.unwrap() {
            break assignment;
        }
    };
    liar.send(succeed(&assignment)).await.unwrap();
    assert_cut_off(&rig, "liar", "another node's work");
    assert_eq!(rig.server.show(&run)["steps"][0]["status"], "pending");
    honest.send(succeed(&assignment)).await.unwrap();
    assert_eq!(rig.server.finish(&run)["status"], "succeeded");
}

#[tokio::test]
async fn one_host_cannot_fill_the_room_for_strangers() {
    let rig = Rig::on(
        Server::new()
            .config("[limits]\nunauthenticated_connections = 8\nhandshake_time = '1h'")
            .launch(),
    );
    let mut idlers = Vec::new();
    for _ in 0..9 {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.8:0".parse().unwrap()).unwrap();
        idlers.push(
            socket
                .connect(rig.server.address)
                .await
                .unwrap()
                .into_std()
                .unwrap(),
        );
    }
    let closed = || {
        idlers
            .iter()
            .filter(|idler| <&TcpStream>::read(&mut &**idler, &mut [0]).is_ok())
            .count()
    };
    wait_until("one is turned away", || closed() > 0);
    rig.shell("true").ok();
    assert!(closed() < 9);
}

#[tokio::test]
async fn only_a_nodes_first_list_of_the_jobs_that_it_holds_is_worked_through() {
    let server = Server::start();
    let node = Simulated::new("quiet", &server.token(&[]));
    let mut link = node.dial(server.address, &Facts::default()).await.unwrap();
    let unknown = |id| ToServer::Report {
        job: JobId(id),
        report: Report::Accepted { steps: 1 },
    };
    server.wait_for_node("quiet", "online");
    link.send([
        ToServer::Holding {
            jobs: vec![JobId(2)],
        },
        unknown(3),
    ])
    .await
    .unwrap();
    let closed = loop {
        if let ToAgent::Close { job } = link.next().await.unwrap() {
            break job;
        }
    };
    assert_eq!(closed, JobId(3));
}
