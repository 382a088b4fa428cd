//! How a cause reaches the user, and what a probe may do. The `causes` suite measures how often it is right.

use std::net::TcpListener;

use dialhome_tests::helper::free_port;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::web::Web;
use dialhome_tests::why::Why;
use dialhome_tests::{Server, releases, wait_until};

use crate::rig::{Rig, assert_contains};
use crate::secrets;

const CURL: &str = "curl -fsS --noproxy '*'";

fn why(rig: &Rig, step: &str) -> Why {
    rig.server.why(rig.apply(&[step]).id())
}

fn refused() -> String {
    format!("{CURL} http://127.0.0.1:{}/", free_port())
}

#[test]
fn apply_and_run_print_the_cause_under_the_step() {
    let rig = Rig::start();
    let plan = rig.plan(&[&format!("{{ name: fetch, run: \"{}\" }}", refused())]);
    let applied = rig
        .server
        .cli(&["apply", &plan])
        .exits(1)
        .says("  Try: Check the port");
    let (before, _) = applied.stderr.split_once("[connection_refused]").unwrap();
    assert_contains(before, "fetch");
    assert!(
        rig.shell(&refused())
            .exits(7)
            .says("[connection_refused]")
            .stdout
            .is_empty()
    );
    rig.server
        .cli(&["run", "role=web", "--", &refused()])
        .says("[connection_refused]");
    assert_eq!(rig.shell("exit 3").exits(3).stderr, "");
}

#[test]
fn what_the_node_disproves_is_not_stated() {
    let rig = Rig::start();
    rig.work.write("there", "");
    let lie = why(
        &rig,
        "run: \"echo 'cat: WORK/there: No such file or directory' >&2; exit 1\"",
    );
    assert!(
        lie.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .all(|found| found["confirmed"] == false),
        "{:#}",
        lie.0
    );
    let truth = why(&rig, "run: cat WORK/gone").is(&["file_missing"]);
    assert_eq!(truth.0["findings"][0]["confirmed"], true);
}

#[test]
fn a_probe_repeats_no_request_that_may_change_something_and_shows_no_secret() {
    let rig = Rig::start();
    let web = Web::start();
    let url = format!("http://127.0.0.1:{}", web.port());
    why(&rig, &format!("run: {CURL} -X POST {url}/launch")).is(&["http_error"]);
    assert_eq!(web.calls().len(), 1, "{:?}", web.calls());

    secrets::set(&rig.server, "hunter2-hunter2", &["KEY"]).ok();
    let env = "env: { KEY: '${{ secrets.KEY }}' }";
    for (command, code) in [
        (format!("{CURL} {url}/$KEY"), "http_error"),
        ("cat WORK/$KEY/file".to_owned(), "file_missing"),
        ("mkfifo WORK/$KEY; cat WORK/$KEY".to_owned(), "input_needed"),
    ] {
        let found = why(
            &rig,
            &format!("{{ run: \"{command}\", timeout: 2s, {env} }}"),
        )
        .is(&[code]);
        assert!(!found.0.to_string().contains("hunter2"), "{:#}", found.0);
    }
}

#[test]
fn an_error_that_the_step_may_have_got_past_is_no_fact() {
    let rig = Rig::start();
    rig.work
        .write_executable("lax.sh", "#!/bin/sh\nrm old.pid\ngrep -q x /dev/null\n");
    rig.work
        .write("app.log", "ERROR: /data/x.db: No such file or directory\n");
    for command in [
        "cat gone || touch new; test -s new",
        "if ! cat gone; then true; fi; cmp -s lax.sh app.log",
        "ls gone || mkdir made; exit 3",
        "./lax.sh",
        "grep ERROR app.log && exit 1",
        "trap 'rm scratch' EXIT; sh -c 'echo licence rejected >&2; exit 1'",
        "clean() { rm scratch; }; trap clean EXIT; false",
    ] {
        let found = why(&rig, &format!("{{ run: \"{command}\", cwd: WORK }}"));
        assert!(
            !found.0.to_string().contains("\"confirmed\":true"),
            "{command}: {:#}",
            found.0
        );
    }
    why(&rig, "run: trap 'rm WORK/scratch' EXIT; cat WORK/gone").has("file_missing", "/gone");
}

#[test]
fn a_probe_goes_only_where_the_step_went() {
    let rig = Rig::start();
    let web = Web::start();
    let url = format!("http://127.0.0.1:{}/a.tgz", web.port());
    rig.work.write("a.tgz", "not an archive");
    for command in [
        format!("test -f a.tgz || curl -so a.tgz {url}; tar xzf a.tgz"),
        format!("tar xzf a.tgz; curl -s {url}.other"),
        format!("curl -sS --unix-socket none {url}"),
    ] {
        why(&rig, &format!("{{ run: \"{command}\", cwd: WORK }}")).lacks("http_error");
    }
    assert!(web.calls().is_empty(), "{:?}", web.calls());
}

#[test]
fn files_give_away_no_secret() {
    let rig = Rig::start();
    secrets::set(&rig.server, "Xy@Hunter2Hunter2", &["KEY"]).ok();
    rig.work.write("a.tgz", "not an archive");
    let env = "cwd: WORK, env: { KEY: '${{ secrets.KEY }}' }";
    for step in [
        format!(
            "{{ run: 'echo proxy=http://$KEY:80 >conf; test -s ./conf; tar xzf a.tgz', {env} }}"
        ),
        format!("{{ run: 'cat $KEY >>a.log 2>&1 || sleep 0.2', {env} }}"),
        "{ run: '(echo -n .; exit 3) >>a.log 2>&1', cwd: WORK }".to_owned(),
    ] {
        let found = why(&rig, &step).0.to_string();
        assert!(!found.to_lowercase().contains("hunter2"), "{found}");
    }
}

#[test]
fn of_two_ports_that_are_taken_neither_is_blamed_as_a_fact() {
    let rig = Rig::start();
    let held = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [database, own] = held.each_ref().map(|one| one.local_addr().unwrap().port());
    rig.work.write(
        "app.py",
        "import socket, sys\nsocket.socket().bind(('127.0.0.1', int(sys.argv[-1])))\n",
    );
    why(&rig, &format!("run: python3 WORK/app.py {database} {own}"))
        .has("port_in_use", "Suspected: ")
        .has("port_in_use", &own.to_string());
}

#[test]
fn a_closed_folder_is_named_whatever_the_step_says_round_it() {
    let Some(rig) = Rig::in_namespaces() else {
        return;
    };
    rig.shell("chmod 755 WORK; mkdir -m 700 WORK/closed; touch WORK/closed/customer.key")
        .ok();
    for command in [
        "echo bind the listen address; mkdir WORK/closed/x",
        "test -f WORK/closed/custome.key",
    ] {
        let found = why(&rig, &format!("{{ run: {command}, user: ada }}"))
            .has("permission_denied", "ada may not enter");
        assert!(!found.0.to_string().contains("customer"), "{:#}", found.0);
    }
}

#[test]
fn a_probe_that_hangs_leaves_the_result_as_it_is() {
    let rig = Rig::start();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let complain = format!(
        "printf 'Get %s: x509: certificate signed by unknown authority' https://{}/ >&2",
        mute.local_addr().unwrap()
    );
    let ended = rig
        .apply(&[&format!("run: \"{complain}; exit 9\"")])
        .has("status", ["failed"])
        .has("exit_code", [9]);
    rig.server
        .why(ended.id())
        .has("certificate_untrusted", "Suspected: ");
    mute.set_nonblocking(true).unwrap();
    mute.accept().expect("the probe has called");
}

#[test]
fn a_time_out_says_what_each_process_was_waiting_for() {
    let rig = Rig::start();
    let time_out = |command: &str| why(&rig, &format!("{{ run: '{command}', timeout: 1s }}"));
    let slept = time_out("sleep 100").is(&[]);
    assert_contains(&slept.0["failures"][0]["waits"].to_string(), "sleep");
    time_out("sh -c \"kill -STOP \\$$\"; true").is(&["process_stopped"]);
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mute.local_addr().unwrap().to_string();
    time_out(&format!("curl --noproxy 127.0.0.1 http://{address}/"))
        .has("connection_hangs", &address);
}

#[test]
fn a_running_step_is_looked_at_through_any_server() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let rig = Rig::on(Server::new().database(&postgres.url()).launch());
    let second = postgres.beside(&rig.server).launch();
    let lock = std::fs::File::create(rig.work.path("lock")).unwrap();
    lock.lock().unwrap();
    let run = rig.submit(&["run: flock WORK/lock true"]);
    for server in [&rig.server, &second] {
        wait_until("the lock is named", || {
            server.why(&run).codes() == ["waiting_on_lock"]
        });
    }
    second
        .why(&run)
        .has("waiting_on_lock", &std::process::id().to_string());
    drop(lock);
    rig.finish(&run).succeeded();
    second.why(&run).is(&[]);
}

#[test]
fn an_old_agent_gets_a_suspicion_from_its_output() {
    for programs in releases::programs() {
        let server = Server::start();
        let _agent = server.join_from(&programs, "old");
        server
            .cli(&["run", "old", "--", "cat /no/such/file"])
            .exits(1)
            .says("Suspected: there is no such file or folder [file_missing]");
    }
}
