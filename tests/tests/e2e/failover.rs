//! A PostgreSQL primary with a real standby.

use dialhome_tests::postgres::Postgres;
use dialhome_tests::proxy::{Fault, Proxy};
use dialhome_tests::{Server, wait_until};

use crate::health::wait_for_health;
use crate::lost_database::refusal;
use crate::rig::{Rig, UNTIL_GO, assert_contains};

fn before(postgres: &Postgres) -> Proxy {
    let proxy = Proxy::start().unwrap();
    proxy.forward_to(([127, 0, 0, 1], postgres.port).into());
    proxy
}

fn catch_up(standby: &Postgres, primary: &Postgres) {
    let end = primary.sql("SELECT pg_current_wal_flush_lsn()");
    wait_until("the standby catches up", || {
        standby.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{end}'")) == "t"
    });
}

#[test]
fn of_several_hosts_the_primary_is_found_and_followed_when_it_falls_silent() {
    let Some(primary) = Postgres::start() else {
        return;
    };
    let standby = primary.standby();
    let said = refusal(
        &mut Server::new().database(&primary.url_at(&[1, standby.port])),
        1,
    );
    assert_contains(&said, "127.0.0.1:1: ");
    assert_contains(&said, "it is a read-only standby");

    let network = before(&primary);
    let url = primary.url_at(&[1, standby.port, network.address().port()]);
    let url = format!("{url}&target_session_attrs=read-write&connect_timeout=3");
    let rig = Rig::on(Server::new().database(&url).launch());
    let run = rig.submit(&[
        &format!("run: echo one >>WORK/ledger; {UNTIL_GO}"),
        "run: echo two >>WORK/ledger",
    ]);
    wait_until("the step starts", || rig.work.has("ledger"));
    catch_up(&standby, &primary);

    network.set_fault_for_new_links(Some(Fault::BlackHole));
    network
        .links()
        .iter()
        .for_each(|link| _ = link.inject(Fault::BlackHole));
    rig.work.write("go", "");
    standby.sql("SELECT pg_promote()");
    rig.server.wait_for_log("has failed over");
    wait_for_health(&rig.server, 200, "ok");
    rig.finish(&run).succeeded();
    assert_eq!(rig.work.read("ledger"), "one\ntwo\n");
}

#[test]
fn a_failover_to_a_lagging_standby_behind_one_address_repeats_no_step() {
    let Some(mut primary) = Postgres::start() else {
        return;
    };
    let standby = primary.standby();
    let address = before(&primary);
    let rig = Rig::on(
        Server::new()
            .database(&primary.url_at(&[address.address().port()]))
            .launch(),
    );
    let run = rig.submit(&[
        &format!("run: echo one >>WORK/ledger; {UNTIL_GO}"),
        "run: echo two >>WORK/ledger",
    ]);
    wait_until("the step starts", || rig.work.has("ledger"));
    catch_up(&standby, &primary);
    standby.sql("ALTER SYSTEM SET primary_conninfo = ''");
    standby.sql("SELECT pg_reload_conf()");
    wait_until("the standby falls behind", || {
        standby.sql("SELECT count(*) FROM pg_stat_wal_receiver") == "0"
    });
    rig.work.write("go", "");
    rig.finish(&run).succeeded();
    let forgotten = rig.apply(&["run: echo three >>WORK/ledger"]).succeeded();

    primary.kill();
    address.forward_to(([127, 0, 0, 1], standby.port).into());
    wait_for_health(&rig.server, 503, "read-only");
    rig.server
        .cli(&["token", "create"])
        .exits(3)
        .says("read-only");
    standby.sql("SELECT pg_promote()");
    wait_for_health(&rig.server, 200, "ok");
    rig.server.wait_for_log("has failed over");
    rig.finish(&run).succeeded();
    rig.server
        .api()
        .get(&format!("/v1/runs/{}", forgotten.id()))
        .expect(404);
    assert_eq!(rig.work.read("ledger"), "one\ntwo\nthree\n");
}
