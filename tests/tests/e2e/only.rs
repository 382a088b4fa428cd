//! A plan that is applied for some nodes only.

use crate::fleet::Fleet;

const CLUSTER: &str = r#"name: cluster
stages:
  - name: first
    target: role=master
    pick: 1
    steps: [{ run: "test ! -e WORK/ill; MARK first; echo SESAME | tr A-Z a-z", capture: { name: token, secret: true } }]
  - name: workers
    target: role=worker
    count: 3
    steps:
      - run: MARK $TOKEN-$PEERS
        env:
          TOKEN: ${{ stages.first.nodes[0].outputs.token }}
          PEERS: ${{ stages.workers.nodes | map(attribute='name') | map('last') | join }}
"#;

#[test]
fn the_other_nodes_keep_their_places_and_outputs() {
    check_inheritance(&mut Fleet::of(&[]));
}

pub fn check_inheritance(fleet: &mut Fleet) {
    ["master1", "worker1", "worker2", "worker3"]
        .iter()
        .for_each(|name| fleet.join(name));
    fleet
        .apply(CLUSTER, &["--only", "worker1"])
        .exits(1)
        .says("it has not picked a node yet");
    fleet.apply(CLUSTER, &[]).ok();
    fleet.take_ledger();
    fleet.stop("master1");
    fleet.stop("worker3");

    let longer = CLUSTER.replace("steps: [{", "steps: [{ run: 'true' }, {");
    for plan in [CLUSTER, &longer, CLUSTER] {
        assert_eq!(
            fleet
                .apply(plan, &["--only", "worker1", "--json"])
                .ok()
                .json()["nodes"],
            1
        );
        assert_eq!(fleet.take_ledger(), "sesame-123:worker1");
    }
    fleet.join("worker0");
    fleet.apply(CLUSTER, &["--only", "worker0|worker2"]).ok();
    assert_eq!(
        fleet.take_sorted_ledger(),
        "sesame-0123:worker0 sesame-0123:worker2"
    );
    fleet
        .apply(CLUSTER, &["--only", "worker2", "--dry-run"])
        .ok()
        .prints("PEERS=0123");
    fleet.assert_no_trace_of("sesame");
}

#[test]
fn nothing_starts_if_a_place_or_an_output_is_missing() {
    let fleet = Fleet::of(&["master1", "spare1", "worker1", "worker2", "worker3"]);
    fleet.apply(CLUSTER, &[]).ok();
    let runs = fleet.cli("runs --json").ok().json();
    fleet
        .apply(&CLUSTER.replace("token", "key"), &["--only", "worker1"])
        .exits(1)
        .says("master1 has not captured `key`");
    fleet
        .apply(CLUSTER, &["--only", "wroker1"])
        .exits(2)
        .says("near it: worker1");
    fleet
        .apply(CLUSTER, &["--only", "spare1"])
        .exits(2)
        .says("no stage of the plan takes");
    assert_eq!(fleet.cli("runs --json").ok().json(), runs);

    fleet.work.write("ill", "");
    fleet.apply(CLUSTER, &[]).exits(1);
    fleet.take_ledger();
    fleet
        .apply(CLUSTER, &["--only", "worker1"])
        .exits(1)
        .says("master1 did not succeed there");
    assert_eq!(fleet.ledger(), "");
}
