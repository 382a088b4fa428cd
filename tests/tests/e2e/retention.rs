//! An installation does not grow with its age.

use dialhome_tests::postgres::Postgres;
use dialhome_tests::{Server, wait_until};

use crate::fleet::Fleet;
use crate::rig::Rig;

const SHORT: &str = "run_retention = '2s'";

#[test]
fn ended_tokens_and_a_standing_plans_gone_nodes_are_forgotten() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    for server in [Server::new(), Server::new().database(&postgres.url())] {
        let mut fleet = Fleet::on(server.config(SHORT).launch(), &["web1", "web2"]);
        fleet.server.token(&["--label", "state=unused"]);
        let plan = "{ name: pool, target: role=web, steps: [run: MARK once] }";
        fleet.apply(plan, &["--standing"]).ok();
        let run = fleet.last_run();
        fleet.agents.remove("web2");
        fleet.server.cli(&["node", "remove", "web2"]).ok();

        let api = fleet.server.api();
        wait_until("the spent tokens are gone", || {
            api.list("/v1/tokens").len() == 1
        });
        assert_eq!(api.list("/v1/tokens")[0]["status"], "active");
        wait_until("web2 has left the run", || {
            fleet.server.show(&run)["steps"][1].is_null()
        });
        fleet.last_shown().has("node", ["web1"]);

        // The node that has stayed is not taken for a new one.
        fleet.join("web3");
        fleet.wait_for_mark("once:web3");
        assert_eq!(fleet.take_sorted_ledger(), "once:web1 once:web2 once:web3");
        assert!(
            !fleet.server.log().contains("ERROR"),
            "{}",
            fleet.server.log()
        );
    }
}

#[test]
fn the_database_file_shrinks_when_runs_expire() {
    let mut rig = Rig::start();
    let file = rig.server.data_dir.join("dialhome.db");
    let size = || file.metadata().unwrap().len();
    rig.apply(&["run: head -c 4000000 /dev/zero"; 6])
        .succeeded();
    assert!(rig.server.stop().success());
    // It also holds the agent, whose size depends on the build.
    let full = size();

    let config = rig.server.folder.write("server.toml", SHORT);
    rig.server.extra_args = vec!["--config".to_owned(), config];
    rig.server.restart();
    wait_until("the file shrinks", || size() + 12_000_000 < full);
    rig.shell("true").ok();
}
