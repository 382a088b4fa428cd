//! Real agents beside OpenSSH.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use dialhome_tests::sshd::Sshd;
use dialhome_tests::{Agent, Background, Folder, Server, wait_until};

use crate::measure::{race, run_all, take_turns, time, time_of};
use crate::table::Figure;

/// A live ControlMaster.
struct Warm<'a>(
    &'a Sshd,
    String,
    #[expect(dead_code, reason = "dropping it ends the master")] Background,
);

impl<'a> Warm<'a> {
    fn start(sshd: &'a Sshd, number: usize) -> Self {
        let name = format!("master{number}");
        let option = format!("ControlPath={}", sshd.0.folder.path(&name));
        let master =
            Background::start(sshd.client("ssh").args(["-MN", "-o", &option, "127.0.0.1"]));
        wait_until("the master is up", || sshd.0.folder.has(&name));
        Self(sshd, option, master)
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = self.0.client(program);
        command.args(["-o", &self.1]).args(args);
        command
    }
}

/// The paths of ten files, which do not exist.
pub fn fresh_files(work: &Folder) -> Vec<String> {
    (0..10)
        .map(|number| work.path(&format!("file{number}")))
        .inspect(|path| _ = fs::remove_file(path))
        .collect()
}

pub fn plan(server: &Server, node: &str, work: &Folder) -> Command {
    let steps = fresh_files(work)
        .into_iter()
        .map(|path| format!("- file: {{ path: {path}, content: hello }}\n- run: /bin/true\n"));
    server.cli_command(&[
        "apply",
        &server.folder.write(
            "plan.yaml",
            format!("target: {node}\nsteps:\n{}", steps.collect::<String>()),
        ),
    ])
}

/// The builds and ssh take turns.
pub fn command_and_plan(builds: &[PathBuf]) -> Vec<Vec<Figure>> {
    let sshd = Sshd::start();
    let warm = Warm::start(&sshd, 0);
    let work = Folder::new();
    let servers: Vec<_> = builds
        .iter()
        .map(|build| Server::from_programs(build).launch())
        .collect();
    let _agents: Vec<_> = servers.iter().map(|server| server.join("n1")).collect();
    let mut columns: Vec<_> = builds.iter().map(|_| Vec::new()).collect();
    // No server stands for ssh.
    let mut compare = |name: &str, rounds, command: &dyn Fn(Option<&Server>) -> Command| {
        let rivals = servers
            .iter()
            .map(Some)
            .chain([None])
            .map(|server| move || time_of(command(server)));
        let mut times = take_turns(rounds, &rivals.collect::<Vec<_>>());
        let by_ssh = times.pop().unwrap();
        for (column, took) in columns.iter_mut().zip(times) {
            column.push(Figure::time(name, took));
            column.push(Figure::time(format!("{name}: a warm ssh"), by_ssh));
            column.push(Figure::new(
                format!("{name}: against that ssh"),
                took.div_duration_f64(by_ssh),
                "x",
            ));
        }
    };
    compare("`run n1 -- true`", 101, &|server| match server {
        Some(server) => server.cli_command(&["run", "n1", "--", "true"]),
        None => warm.command("ssh", &["127.0.0.1", "true"]),
    });
    compare("10 files and 10 commands", 41, &|server| match server {
        Some(server) => plan(server, "n1", &work),
        None => {
            let steps = fresh_files(&work)
                .into_iter()
                .map(|path| format!("echo hello >{path}; /bin/true; "));
            warm.command("ssh", &["127.0.0.1", &steps.collect::<String>()])
        }
    });
    columns
}

pub fn other_work(build: &Path) -> Vec<Figure> {
    let server = Server::from_programs(build).launch();
    let sshd = Sshd::start();
    let warm = Warm::start(&sshd, 0);
    let work = Folder::new();
    let _near = server.join("near");
    let mut figures = Vec::new();
    let mut race =
        |rounds, rivals: &[(&str, &dyn Fn() -> Duration)]| figures.extend(race(rounds, rivals));
    race(
        9,
        &[("one command: ssh, cold", &|| {
            time(|| {
                assert!(
                    sshd.client("ssh")
                        .args(["127.0.0.1", "true"])
                        .status()
                        .unwrap()
                        .success()
                )
            })
        })],
    );

    let mut far = server.agent("far");
    far.url = format!("https://{}", delayed(server.address));
    let _far = server.admit(far);
    race(
        21,
        &[
            ("10 files and 10 commands: dialhome", &|| {
                time_of(plan(&server, "near", &work))
            }),
            (
                "10 files and 10 commands: dialhome, 100 ms round trip",
                &|| time_of(plan(&server, "far", &work)),
            ),
        ],
    );
    race(
        11,
        &[("a fresh agent's start to its first result", &|| {
            first_result(&server)
        })],
    );

    let _agents: Vec<Agent> = (0..20)
        .map(|number| server.join(&format!("many{number}")))
        .collect();
    let masters: Vec<Warm> = (1..=20).map(|number| Warm::start(&sshd, number)).collect();
    race(
        21,
        &[
            ("one command on 20: dialhome", &|| {
                time_of(server.cli_command(&["run", "many*", "--", "true"]))
            }),
            ("one command on 20: ssh, live ControlMasters", &|| {
                time(|| {
                    run_all(
                        masters
                            .iter()
                            .map(|master| master.command("ssh", &["127.0.0.1", "true"])),
                    )
                })
            }),
        ],
    );

    let source = work.path("large");
    let copy = work.path("copy");
    std::io::copy(
        &mut fs::File::open("/dev/urandom").unwrap().take(1_000_000_000),
        &mut fs::File::create(&source).unwrap(),
    )
    .unwrap();
    let copying = |command| {
        let _ = fs::remove_file(&copy);
        nix::unistd::sync();
        time_of(command)
    };
    race(
        3,
        &[
            ("1 GB: dialhome cp", &|| {
                copying(server.cli_command(&["cp", &source, &format!("near:{copy}")]))
            }),
            ("1 GB: scp, live ControlMaster", &|| {
                copying(warm.command("scp", &[&source, &format!("127.0.0.1:{copy}")]))
            }),
        ],
    );
    figures
}

fn first_result(server: &Server) -> Duration {
    let name = format!("fresh{}", fastrand::u32(..));
    let mut agent = server.agent_with(&name, &["--name", &name]);
    let run = server
        .cli(&["run", &name, "--detach", "--", "true"])
        .ok()
        .line();
    time(|| {
        agent.restart();
        run_all([server.cli_command(&["watch", &run])]);
    })
}

/// A way to `upstream` that takes 50 ms in each direction.
fn delayed(upstream: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let carry = |mut from: TcpStream, mut to: TcpStream| {
        let (line, arrivals) = std::sync::mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let _ = line.send((
                    Instant::now() + Duration::from_millis(50),
                    buffer[..length].to_vec(),
                ));
            }
        });
        thread::spawn(move || {
            for (due, data) in arrivals {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = to.write_all(&data);
            }
        });
    };
    thread::spawn(move || {
        for (client, server) in listener
            .incoming()
            .flatten()
            .filter_map(|client| Some((client, TcpStream::connect(upstream).ok()?)))
        {
            carry(client.try_clone().unwrap(), server.try_clone().unwrap());
            carry(server, client);
        }
    });
    address
}
