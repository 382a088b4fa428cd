//! Puts one process's wait into words, and says whether it is a cause.

use std::os::unix::net::UnixStream;
use std::path::Path;

use dialhome_shared::causes::{Observation, Problem};
use dialhome_shared::units::Span;

use super::thread::Wait;
use crate::inspection::files::mount_over;
use crate::inspection::processes::{self, OpenFile};
use crate::inspection::scene::Scene;
use crate::inspection::sockets::{self, State};
use crate::os::syscalls;

const PACKAGE_FOLDERS: [&str; 5] = [
    "/var/lib/dpkg/",
    "/var/lib/apt/",
    "/var/cache/apt/",
    "/rpm/",
    "/apk/",
];
/// A peer counts as silent after this long, or after half of a step that has ended sooner.
const SILENT_MS: u64 = 30_000;

pub struct Process {
    pub pid: i32,
    pub wait: Wait,
    pub is_leaf: bool,
}

/// Words that follow the process's name, and the cause if it is one.
type Explained = (String, Option<Observation>);

fn cause(words: String, problem: Problem, subject: &str) -> Explained {
    (
        words,
        Some(Observation::new(problem, subject, true, String::new())),
    )
}

pub fn explain(scene: &Scene, process: &Process, awaited: &[i32]) -> Explained {
    let plain = |words: &str| (words.to_owned(), None);
    let name = processes::program(process.pid);
    let files = processes::files_of(process.pid);
    let on_socket = || on_socket(scene, process, &files);
    match &process.wait {
        Wait::Stopped => cause(
            "is stopped by a signal or a debugger".to_owned(),
            Problem::Stopped,
            &name,
        ),
        Wait::Running => plain("is computing"),
        Wait::Disk => plain("waits for a disk"),
        Wait::Memory => plain("waits for memory"),
        Wait::Child => plain("waits for its child"),
        Wait::Mount(path) => match mount_over(Path::new(path)) {
            Some(mount) => {
                let words = format!("waits for {path}, on {} from {}", mount.kind, mount.source);
                cause(words, Problem::MountHangs, &mount.path)
            }
            None => cause(
                "waits for a remote or frozen filesystem".to_owned(),
                Problem::MountHangs,
                "",
            ),
        },
        Wait::Lock(path) => on_lock(path, &scene.open_files().lock_holders(path)),
        Wait::Fifo(path) => cause(
            format!("waits for someone to open the other end of {path}"),
            Problem::WaitsForInput,
            path,
        ),
        Wait::Read(target) if target.starts_with("pipe:") => {
            on_pipe(scene, process, target, awaited)
        }
        Wait::Read(target) if target.starts_with('/') => cause(
            format!("waits for input from {target}"),
            Problem::WaitsForInput,
            target,
        ),
        Wait::Write(target) => on_socket().unwrap_or_else(|| {
            (
                format!("waits until what it has written to {target} is read"),
                None,
            )
        }),
        Wait::Read(_) | Wait::Sleep | Wait::Event => {
            let follows =
                process.is_leaf && ["tail", "journalctl", "inotifywait"].contains(&&*name);
            match on_tried_lock(scene, &files).or_else(on_socket) {
                Some(explained) => explained,
                None if follows => cause("follows a file".to_owned(), Problem::Foreground, &name),
                None if process.wait == Wait::Sleep => plain("is sleeping"),
                None if process.is_leaf => match &servers_of(scene, process.pid)[..] {
                    [] => plain("waits for an event or a timer"),
                    servers => (
                        format!(
                            "waits, and is connected to {}",
                            processes::describe(servers)
                        ),
                        None,
                    ),
                },
                None => plain("waits for its child"),
            }
        }
    }
}

/// The processes behind the Unix sockets that it is connected to.
pub fn servers_of(scene: &Scene, pid: i32) -> Vec<i32> {
    let files = processes::files_of(pid);
    let sockets = files
        .iter()
        .filter(|file| file.target.starts_with("socket:"))
        .take(20);
    let path = |file: &OpenFile| {
        let peer = UnixStream::from(syscalls::descriptor_of(pid, file.descriptor()?)?)
            .peer_addr()
            .ok()?;
        Some(peer.as_pathname()?.to_string_lossy().into_owned())
    };
    // Nearly everything is connected to the journal.
    let paths: Vec<String> = sockets
        .filter_map(path)
        .filter(|path| !path.contains("/journal/") && path != "/dev/log")
        .collect();
    match paths.is_empty() {
        true => Vec::new(),
        false => scene
            .open_files()
            .bound_to(&|path| paths.iter().any(|own| own == path)),
    }
}

fn on_lock(path: &str, holders: &[i32]) -> Explained {
    let is_packages = PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder));
    let problem = if is_packages {
        Problem::PackageLock
    } else {
        Problem::LockHeld
    };
    let words = format!(
        "waits for the lock on {path}, which is held by {}",
        processes::describe(holders)
    );
    cause(words, problem, path)
}

/// Some programs try a lock again and again, and keep its file open meanwhile.
fn on_tried_lock(scene: &Scene, files: &[OpenFile]) -> Option<Explained> {
    let mut tried = files
        .iter()
        .filter(|file| file.target.contains("lock") && !file.holds_lock());
    tried.find_map(|file| {
        let holders = scene.open_files().lock_holders(&file.target);
        // A child has the files of a parent that holds their locks.
        let is_own = holders
            .iter()
            .any(|holder| crate::os::process_tree::descends_from(file.pid, *holder));
        (!holders.is_empty() && !is_own).then(|| on_lock(&file.target, &holders))
    })
}

fn on_pipe(scene: &Scene, process: &Process, target: &str, awaited: &[i32]) -> Explained {
    let others = scene
        .open_files()
        .holders(&|file| file.target == target && file.pid != process.pid);
    let words = format!("reads a pipe from {}", processes::describe(&others));
    match others.first() {
        Some(first) if !others.iter().any(|other| awaited.contains(other)) => {
            cause(words, Problem::PipeHeld, &processes::program(*first))
        }
        _ => (words, None),
    }
}

fn on_socket(scene: &Scene, process: &Process, files: &[OpenFile]) -> Option<Explained> {
    let file_of = |socket: &sockets::Socket| files.iter().find(|file| file.target == socket.target);
    files
        .iter()
        .find(|file| file.target.starts_with("socket:"))?;
    let mut own = sockets::read(&process.pid.to_string());
    own.retain(|socket| file_of(socket).is_some());
    let find = |state, is_udp| {
        own.iter()
            .find(|socket| socket.state == state && socket.is_udp == is_udp)
    };
    if let Some(socket) = find(State::Connecting, false) {
        let remote = socket.remote.to_string();
        let words = format!("is connecting to {remote}, which has not answered the handshake");
        return Some(cause(words, Problem::NoHandshake, &remote));
    }
    if let Some(socket) = find(State::Connected, true).filter(|socket| socket.remote.port() == 53) {
        return Some(cause(
            format!("waits for the name server {}", socket.remote.ip()),
            Problem::NoNameServer,
            "",
        ));
    }
    if let Some(socket) = find(State::Listening, false).filter(|_| process.is_leaf) {
        let words = format!("listens on {}, and waits for clients", socket.local);
        return Some(cause(
            words,
            Problem::Foreground,
            &processes::program(process.pid),
        ));
    }
    let connected = own
        .iter()
        .filter(|socket| socket.state == State::Connected && !socket.is_udp);
    let with_silence = connected.map(|socket| {
        let number = file_of(socket).and_then(OpenFile::descriptor);
        (
            number.and_then(|number| syscalls::tcp_silence(process.pid, number)),
            socket.remote,
        )
    });
    let (silence, remote) =
        with_silence.min_by_key(|(silence, _)| silence.map(|silence| silence.received_ms))?;
    let long = SILENT_MS.min(if scene.request.is_running {
        u64::MAX
    } else {
        scene.request.duration_ms / 2
    });
    let Some(silence) = silence.filter(|silence| silence.received_ms >= long && process.is_leaf)
    else {
        return Some((format!("is connected to {remote}"), None));
    };
    let words = format!(
        "is connected to {remote}, which has sent nothing for {}",
        Span(silence.received_ms).rounded()
    );
    let (problem, is_sure) = match processes::program(process.pid) == "ssh" {
        true if silence.has_received => (Problem::RemoteCommand, false),
        // One that has had its answer may keep the connection open, and wait for something else.
        _ => (
            Problem::NoAnswer,
            !silence.has_received || silence.sent_ms < silence.received_ms,
        ),
    };
    Some((
        words,
        Some(Observation::new(
            problem,
            &remote.to_string(),
            is_sure,
            String::new(),
        )),
    ))
}
