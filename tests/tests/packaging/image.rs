//! The server's image, under real Podman and runc, in a network of the test's own.

use std::os::unix::fs::chown;
use std::process::Command;

use dialhome_tests::binaries::command_under;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::{Agent, Finished, Folder, network, repository, run, wait_until};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};

use crate::{can_run, dist};

const IMAGE: &str = concat!("localhost/dialhome-server:", env!("CARGO_PKG_VERSION"));
const URL: &str = "https://192.0.2.1:8443";
const DATA: &str = "/var/lib/dialhome-server";
/// Podman's own limits are more than some hosts allow.
const RUN: &str = "run --network host --ulimit nofile=4096 --ulimit nproc=4096 --cap-drop ALL";

/// With a store of its own, which goes with it.
struct Podman(Folder);

impl Podman {
    /// Also moves this thread into a new network, and keeps Podman's mounts from the host.
    fn new() -> Self {
        dist();
        network::enter();
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
        mount(None::<&str>, "/", None::<&str>, private, None::<&str>).unwrap();
        Self(Folder::new())
    }

    fn run(&self, words: &str) -> Finished {
        let mut podman = command_under(&[], "podman".as_ref());
        for folder in ["root", "runroot", "tmpdir"] {
            podman.arg(format!("--{folder}={}", self.0.path(folder)));
        }
        podman.args([
            "--runtime=runc",
            "--cgroup-manager=cgroupfs",
            "--events-backend=none",
        ]);
        run(podman.args(words.split_whitespace()))
    }

    fn start_server(&self, flags: &str) {
        self.run(&format!("{RUN} --detach --name server {flags} {IMAGE}"))
            .ok();
        wait_until("the server listens", || {
            let log = self.run("logs server");
            assert!(!log.stderr.contains("error:"), "{log}");
            log.text().contains("Nodes will dial")
        });
    }

    fn join(&self) -> Agent {
        let token = self.run("exec server dialhome token create").ok().line();
        let agent = Agent::new(URL, &token, "web1").launch();
        self.run("exec server dialhome wait web1").ok();
        agent
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.run("rm --all --force --volumes --time 0");
        run(Command::new("umount").args(["--lazy", &self.0.path("root/overlay")]));
    }
}

fn archive() -> String {
    let name = concat!("dialhome-server-", env!("CARGO_PKG_VERSION"), ".oci.tar");
    dist().join(name).display().to_string()
}

#[test]
fn an_agent_joins_it_and_the_data_outlasts_the_container() {
    if !can_run(&["podman", "runc", "ip"]) {
        return;
    }
    let podman = Podman::new();
    // Read as Docker reads it, it keeps its health check.
    podman
        .run(&format!("pull docker-archive:{}", archive()))
        .ok();
    let flags = format!("--env DIALHOME_URL={URL} --volume data:{DATA}");
    podman.start_server(&flags);
    podman.run("healthcheck run server").ok();
    let pid = podman
        .run("inspect --format {{.State.Pid}} server")
        .ok()
        .line();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains("Uid:\t65532\t65532"), "{status}");

    let _agent = podman.join();
    let id = podman.run("exec server dialhome run web1 --detach -- echo kept");
    let id = id.ok().line();
    podman.run(&format!("exec server dialhome watch {id}")).ok();
    podman
        .run("exec server dialhome bootstrap cloud-init")
        .ok()
        .prints(URL);

    let backups = podman.0.path("backups");
    run(Command::new("install").args(["-do", "65532", &backups])).ok();
    let beside = format!("{RUN} --rm {flags} --volume {backups}:/backups {IMAGE}");
    podman.run(&format!("{beside} backup /backups/today")).ok();

    podman.run("stop --time 60 server").ok();
    let code = podman
        .run("inspect --format {{.State.ExitCode}} server")
        .ok();
    assert_eq!(code.line(), "0");
    podman.run("logs server").says("stopping");
    podman.run("rm server").ok();
    podman
        .run(&format!("{RUN} --rm {flags} {IMAGE} health"))
        .exits(1)
        .says("does not answer");

    podman.start_server(&flags);
    podman.run("exec server dialhome wait web1").ok();
    podman
        .run(&format!("exec server dialhome logs {id}"))
        .ok()
        .prints("kept");
    podman.run("rm --force server").ok();
    podman.run(&format!("{beside} restore /backups/today")).ok();
}

#[test]
fn it_names_a_missing_url_and_a_volume_that_it_cannot_write() {
    if !can_run(&["podman", "runc", "ip"]) {
        return;
    }
    let podman = Podman::new();
    podman
        .run(&format!("load --input {}", archive()))
        .ok()
        .prints(IMAGE);
    podman
        .run(&format!("{RUN} --rm {IMAGE}"))
        .exits(2)
        .says("DIALHOME_URL=");

    let volume = podman.0.path("volume");
    let flags = format!("--env DIALHOME_URL={URL} --volume {volume}:{DATA}");
    let start = |option| {
        podman
            .run(&format!("{RUN} --rm {flags}:{option} {IMAGE}"))
            .exits(1)
    };
    for mode in ["700", "755"] {
        run(Command::new("install").args(["-dm", mode, &volume])).ok();
        start("rw")
            .says(&format!("(owner 0, mode {mode})"))
            .says("chown -R 65532:65532");
    }
    chown(&volume, Some(65532), Some(65532)).unwrap();
    run(Command::new("chmod").args(["644", &volume])).ok();
    start("rw").says("chmod -R u+rwX");
    run(Command::new("chmod").args(["700", &volume])).ok();
    start("ro").says("mounted read-only");
    let database = podman.0.write("volume/dialhome.db", "");
    start("rw").says("cannot write to /var/lib/dialhome-server/dialhome.db");
    std::fs::remove_file(database).unwrap();
    podman.start_server(&flags);
}

/// No registry is at hand for PostgreSQL's image, so the host's PostgreSQL takes its place.
#[test]
fn the_compose_file_is_valid_and_its_server_runs_on_postgresql() {
    if !can_run(&["podman", "runc", "ip", "docker-compose"]) {
        return;
    }
    let podman = Podman::new();
    let compose = |variables: &[(&str, &str)]| {
        let mut compose = command_under(&[], "docker-compose".as_ref());
        compose
            .arg("--file")
            .arg(repository().join("packaging/compose.yaml"));
        run(compose
            .args(["config", "--format", "json"])
            .envs(variables.iter().copied()))
    };
    let password = ("DATABASE_PASSWORD", "swordfish");
    compose(&[password])
        .exits(1)
        .says("the address that nodes dial");
    let config: Value = compose(&[password, ("DIALHOME_URL", URL)]).ok().json();
    let server = &config["services"]["server"];
    assert_eq!(
        (&server["image"], &server["volumes"][0]["target"]),
        (&json!(IMAGE), &json!(DATA))
    );

    let Some(postgres) = Postgres::start() else {
        return;
    };
    postgres.sql("CREATE DATABASE dialhome");
    let variables = server["environment"].as_object().unwrap().iter();
    let flags: String = variables
        .map(|(name, value)| format!(" --env {name}={}", value.as_str().unwrap()))
        .collect();
    let flags = flags.replace("@database/", &format!("@database:{}/", postgres.port));
    podman.run(&format!("load --input {}", archive())).ok();
    podman.start_server(&format!("{flags} --add-host database:127.0.0.1"));
    let _agent = podman.join();
    let check = server["healthcheck"]["test"].as_array().unwrap()[1..].iter();
    let check = Vec::from_iter(check.map(|word| word.as_str().unwrap())).join(" ");
    podman.run(&format!("exec server {check}")).ok();
    drop(postgres);
    wait_until("it is unhealthy without its database", || {
        podman
            .run(&format!("exec server {check}"))
            .stderr
            .contains("unhealthy (503")
    });
}
