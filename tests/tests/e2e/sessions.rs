//! Shells, commands with stdin and forwarded ports.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;

use dialhome_tests::process::{self, Signal};
use dialhome_tests::sshd::{self, Sshd};
use dialhome_tests::terminal::Terminal;
use dialhome_tests::{Server, binary, is_root, require, run, wait_for, wait_until};

use crate::rig::{Rig, random_bytes};

fn shell(rig: &Rig) -> Terminal {
    let mut terminal = Terminal::start(rig.server.cli_command(&["shell", "web-1"]));
    terminal.wait_until_raw();
    terminal.press("echo $((6 * 7))ready\r");
    terminal.expect("42ready");
    terminal
}

/// Its shells read no start-up files of the machine's user, and write no history there.
fn at_own_home(server: Server) -> Rig {
    let work = dialhome_tests::Folder::new();
    Rig {
        agent: server.admit(server.agent("web-1").env("HOME", &work.path(""))),
        server,
        work,
    }
}

#[test]
fn a_shell_has_its_size_ctrl_c_job_control_and_exit_code() {
    let rig = at_own_home(Server::start());
    let mut terminal = shell(&rig);
    terminal.press("stty size; sh -c 'echo $((1 + 1))wait; until [ \"$(stty size)\" = \"50 99\" ]; do sleep 0.05; done; echo $((2 + 1))sized; exec sleep 600'\r");
    terminal.expect("40 120");
    terminal.expect("2wait");
    terminal.resize(50, 99);
    terminal.expect("3sized");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.press("kill -9 %1; sh -c 'echo $((3 + 1))asleep; exec sleep 600'\r");
    terminal.expect("4asleep");
    terminal.press("\x03");
    terminal.expect("^C");
    terminal.press("echo code $?; exit 7\r");
    terminal.expect("code 130");
    assert_eq!(terminal.finish(), Some(7));
}

#[test]
fn the_terminal_is_restored_and_the_shell_hung_up_however_it_ends() {
    let mut rig = at_own_home(Server::start());
    let mut terminal = shell(&rig);
    terminal.signal(Signal::SIGTERM);
    assert_eq!(terminal.finish(), Some(143));
    terminal = shell(&rig);
    terminal.press("\r~.");
    assert_eq!(terminal.finish(), Some(129));
    wait_until("the shells are gone", || rig.agent.family().len() == 1);
    terminal = shell(&rig);
    rig.agent.kill();
    assert_eq!(terminal.finish(), Some(255));
    terminal.expect("lost the connection to web-1");
    rig.server.wait_for_node("web-1", "offline");
    rig.server
        .cli(&["run", "-i", "web-1", "--", "true"])
        .exits(255)
        .says("dialhome why web-1");
}

#[test]
fn stdin_passes_through_with_both_outputs_and_the_exit_code() {
    let rig = Rig::start();
    let bytes = random_bytes(9 << 20);
    let stdin = File::open(rig.work.write("bytes", &bytes)).unwrap();
    let echoed = run(rig
        .server
        .cli_command(&["run", "-i", "web-1", "--", "cat; echo aside >&2; exit 4"])
        .stdin(stdin));
    assert!(echoed.exits(4).says("aside").stdout == bytes);
    rig.server
        .cli(&["run", "-i", "web-1", "--", "no-such-program", "x"])
        .exits(127);
    rig.server.cli(&["run", "-i", "all", "--", "true"]).exits(2);
    rig.server
        .cli(&["run", "-i", "web-1", "--user", "no-such-user", "--", "true"])
        .exits(255)
        .says("no-such-user");
    if require("root", is_root()) {
        assert_eq!(
            rig.server
                .cli(&["run", "-i", "web-1", "--user", "nobody", "--", "id -un"])
                .ok()
                .line(),
            "nobody"
        );
    }
}

#[test]
fn a_stalled_reader_and_an_endless_sender_hold_up_nothing_else() {
    let rig = at_own_home(Server::new().config("heartbeat = '1s'").launch());
    let start = |text: &str, stdin: Stdio| {
        rig.server
            .cli_command(&["run", "-i", "web-1", "--", text])
            .stdin(stdin)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let endless = || File::open("/dev/zero").unwrap().into();
    let mut busy = [
        start("cat /dev/zero", Stdio::null()),
        start("echo; sleep 600", endless()),
        start("echo; cat >/dev/null", endless()),
    ];
    busy.iter_mut()
        .for_each(|child| child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap());
    let mut terminal = shell(&rig);
    // Longer than the link may be silent.
    rig.shell("sleep 5").ok();
    terminal.press("exit 0\r");
    assert_eq!(terminal.finish(), Some(0));
    for mut child in busy {
        assert!(child.try_wait().unwrap().is_none());
        process::signal(child.id(), Signal::SIGKILL);
        child.wait().unwrap();
    }
    assert!(!rig.agent.log().contains("lost the connection"));
    wait_until("their processes are hung up on", || {
        rig.agent.family().len() == 1
    });
}

#[test]
fn a_forwarded_port_carries_connections_and_their_half_closes() {
    let rig = Rig::start();
    let far = TcpListener::bind("127.0.0.1:0").unwrap();
    let bytes = random_bytes(3 << 20);
    let forward = rig.server.cli_in_background(&[
        "forward",
        "web-1",
        &format!("0:{}", far.local_addr().unwrap().port()),
    ]);
    let near = wait_for("it listens", || {
        Some(
            forward
                .stderr()
                .strip_prefix("Forwarding ")?
                .split_once(' ')?
                .0
                .to_owned(),
        )
    });
    for _ in 0..2 {
        let mut client = TcpStream::connect(&near).unwrap();
        let mut answer = Vec::new();
        let (mut served, _) = far.accept().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut question = Vec::new();
                served
                    .read_to_end(&mut question)
                    .and_then(|_| served.write_all(&question))
                    .unwrap();
            });
            client
                .write_all(&bytes)
                .and_then(|()| client.shutdown(Shutdown::Write))
                .unwrap();
            client.read_to_end(&mut answer).unwrap();
        });
        assert!(answer == bytes);
    }
    drop(far);
    let _refused = TcpStream::connect(&near).unwrap();
    forward.wait_for_text("the node cannot connect to localhost");
}

#[test]
fn real_ssh_runs_through_proxy() {
    if !require("OpenSSH", std::fs::exists(sshd::PROGRAM).unwrap()) {
        return;
    }
    let rig = Rig::start();
    let sshd = Sshd::start();
    let proxy = format!(
        "ProxyCommand={} --config {} proxy %n %p",
        binary("dialhome").display(),
        rig.server.admin_config().display()
    );
    run(sshd
        .client("ssh")
        .args(["-o", &proxy, "web-1", "echo through; exit 5"]))
    .exits(5)
    .prints("through");
    rig.server
        .cli(&["audit", "--action", "session.forward"])
        .prints(&format!("localhost:{}", sshd.0.port));
}

#[test]
fn the_nodes_owner_has_the_last_word() {
    let mut rig = Rig::start();
    for (config, refused) in [
        ("shell = false", "shell"),
        ("forward = false", "forward"),
        ("metrics_only = true", "shell forward work copy"),
    ] {
        rig.agent.stop();
        rig.server.wait_for_node("web-1", "offline");
        rig.agent.folder.write("agent.toml", config);
        rig.agent.restart();
        rig.server.wait_for_node("web-1", "online");
        let copy = format!("web-1:{}", rig.work.path("copy"));
        let uses: [(_, &[&str]); 4] = [
            ("shell", &["run", "-i", "web-1", "--", "true"]),
            (
                "forward",
                &["proxy", "web-1", &rig.server.address.port().to_string()],
            ),
            ("work", &["run", "web-1", "--", "true"]),
            ("copy", &["cp", "stdout", &copy]),
        ];
        for (name, args) in uses {
            let done = rig.server.cli(args);
            assert_eq!(
                (done.code != 0, done.stderr.contains("owner")),
                (refused.contains(name), refused.contains(name)),
                "{config}: {done}"
            );
        }
    }
    wait_until("metrics still come", || {
        !rig.server.api().list("/v1/nodes/web-1/metrics").is_empty()
    });
}
