//! Ansible, Salt and node_exporter, beside dialhome.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use dialhome_tests::helper::free_port;
use dialhome_tests::sshd::Sshd;
use dialhome_tests::{Background, Folder, Helper, Server, binary, process, wait_until};

use crate::measure::{cpu_time, race, resident_kib, run_all, time_of};
use crate::ssh::{fresh_files, plan};
use crate::table::Figure;

pub fn run(build: &Path) -> Vec<Figure> {
    let server = Server::from_programs(build).launch();
    let sshd = Sshd::start();
    let work = Folder::new();
    let salt = Salt::start();
    let agent = server.join("near");
    let home = &sshd.0.folder;
    let config = format!(
        "[defaults]\ninterpreter_python = /usr/bin/python3\nremote_tmp = {}\n[ssh_connection]\npipelining = true\n\
         ssh_args = -F {} -o ControlMaster=auto -o ControlPersist=20s\n",
        home.path("tmp"),
        home.path("client")
    );
    let ansible = |program: &str, args: &[&str]| {
        let mut command = Command::new(program);
        command
            .args(["-i", "127.0.0.1,"])
            .args(args)
            .env("ANSIBLE_CONFIG", home.write("ansible.cfg", &config));
        command
            .env("ANSIBLE_HOME", home.path("ansible"))
            .env("LC_ALL", "C.UTF-8")
            .stdin(std::process::Stdio::null());
        command
    };
    let mut figures = race(
        5,
        &[
            ("one command: dialhome", &|| {
                time_of(server.cli_command(&["run", "near", "--", "true"]))
            }),
            (
                "one command: Ansible, pipelining and ControlPersist",
                &|| time_of(ansible("ansible", &["all", "-a", "true"])),
            ),
            ("one command: Salt", &|| {
                time_of(salt.command("salt", &["node", "cmd.run", "/bin/true"]))
            }),
        ],
    );
    let playbook = || {
        let tasks = fresh_files(&work).into_iter().map(|path| {
            format!("  - copy: {{ dest: {path}, content: hello }}\n  - command: /bin/true\n")
        });
        ansible(
            "ansible-playbook",
            &[&home.write(
                "site.yml",
                format!(
                    "- hosts: all\n  gather_facts: false\n  tasks:\n{}",
                    tasks.collect::<String>()
                ),
            )],
        )
    };
    let state = || {
        let states = fresh_files(&work).into_iter().map(|path| {
            format!("{path}:\n  file.managed: [contents: hello]\n  cmd.run: [name: /bin/true]\n")
        });
        salt.folder
            .write("states/site.sls", states.collect::<String>());
        salt.command("salt", &["node", "state.apply", "site"])
    };
    figures.extend(race(
        3,
        &[
            ("10 files and 10 commands: dialhome", &|| {
                time_of(plan(&server, "near", &work))
            }),
            ("10 files and 10 commands: Ansible", &|| time_of(playbook())),
            ("10 files and 10 commands: Salt", &|| time_of(state())),
        ],
    ));
    figures.extend(idle(agent.pid(), salt.minion.pid()));
    figures
}

fn idle(agent: u32, minion: u32) -> Vec<Figure> {
    let exporter = Helper::start(|_, port| {
        let mut exporter = Command::new("prometheus-node-exporter");
        exporter.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        exporter
    });
    let rivals = [
        ("dialhome-agent", agent),
        ("salt-minion", minion),
        ("node_exporter, scraped every 10 s", exporter.process.pid()),
    ];
    let used = |pid| {
        process::with_descendants(&[pid])
            .into_iter()
            .map(cpu_time)
            .sum::<Duration>()
    };
    std::thread::sleep(Duration::from_secs(5));
    let before = rivals.map(|(_, pid)| used(pid));
    let start = Instant::now();
    for _ in 0..6 {
        let mut scrape = Command::new("curl");
        scrape.args([
            "-f",
            "--noproxy",
            "*",
            &format!("http://127.0.0.1:{}/metrics", exporter.port),
        ]);
        run_all([scrape]);
        std::thread::sleep(Duration::from_secs(10));
    }
    let mut figures = Vec::new();
    for ((name, pid), before) in rivals.into_iter().zip(before) {
        let resident: f64 = process::with_descendants(&[pid])
            .into_iter()
            .map(resident_kib)
            .sum();
        let share = used(pid)
            .saturating_sub(before)
            .div_duration_f64(start.elapsed())
            * 100.0;
        figures.push(Figure::new(
            format!("idle memory: {name}"),
            resident / 1024.0,
            "MiB",
        ));
        figures.push(Figure::new(
            format!("idle CPU of one core: {name}"),
            share,
            "%",
        ));
    }
    let bytes = binary("dialhome-agent").metadata().unwrap().len();
    figures.push(Figure::new("the agent's file", bytes as f64 / 1e6, "MB"));
    figures
}

struct Salt {
    minion: Background,
    _master: Background,
    folder: Folder,
}

impl Salt {
    fn start() -> Self {
        let folder = Folder::new();
        let publish = free_port();
        let answer = free_port();
        let root = folder.root().display();
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid())
            .unwrap()
            .unwrap()
            .name;
        let both = format!(
            "root_dir: {root}\nuser: {user}\npublish_port: {publish}\nenable_fqdns_grains: false\nmetadata_server_grains: false\n"
        );
        folder.write("master", format!("{both}interface: 127.0.0.1\nret_port: {answer}\nauto_accept: true\nfile_roots: {{ base: [{root}/states] }}\n"));
        folder.write(
            "minion",
            format!("{both}master: 127.0.0.1\nmaster_port: {answer}\nid: node\n"),
        );
        let start =
            |program: &str| Background::start(Command::new(program).arg("-c").arg(folder.root()));
        let salt = Self {
            _master: start("salt-master"),
            minion: start("salt-minion"),
            folder,
        };
        wait_until("the minion answers", || {
            dialhome_tests::run(&mut salt.command("salt", &["node", "test.ping"]))
                .text()
                .contains("True")
        });
        salt
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.folder.root()).args(args);
        command
    }
}
