//! Looks for the cause of a step's failure, and for trouble on the node. It changes nothing.
//!
//! All of it runs in a process of its own, the **inspector**, which is killed when its time is up. So a look that hangs on a dead
//! mount, or crashes, costs only its own answer.

mod files;
mod probes;
mod processes;
mod scene;
mod sockets;
mod units;
mod waits;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use dialhome_shared::causes::Inspection;
use dialhome_shared::wire::to_json;

use crate::os::bounded_command;
use scene::Scene;
pub use scene::{Request, Task};

/// The hidden command that starts an inspector.
pub const COMMAND: &str = "inspect";
/// A look takes milliseconds, unless the machine is starved.
pub const LOOK_TIME: Duration = Duration::from_millis(1500);
/// For the inspector to give up on a probe and say so, before it is killed.
const MARGIN: Duration = Duration::from_millis(250);

/// What the inspector has found within `patience`. It is neither masked nor bounded yet.
pub fn ask(mut request: Request, patience: Duration) -> Option<Inspection> {
    request.patience_ms = patience.saturating_sub(MARGIN).as_millis() as u64;
    let command = bounded_command::own_program(COMMAND);
    let input = to_json(&request);
    let (printed, _) = bounded_command::read_within(command, input.as_bytes(), patience);
    let mut answers = printed.rsplit(|byte| *byte == b'\n');
    answers.find_map(|answer| serde_json::from_slice(answer).ok())
}

/// For a supervisor whose step has run for this long. Also says how long the look took.
pub fn look_before_the_kill(duration: Duration) -> (Inspection, Duration) {
    let began = Instant::now();
    let request = Request {
        task: Task::Waits,
        supervisor: std::process::id().cast_signed(),
        duration_ms: duration.as_millis() as u64,
        ..Request::default()
    };
    (ask(request, LOOK_TIME).unwrap_or_default(), began.elapsed())
}

/// For the inventory: each listening socket's program, protocol, address and port.
pub fn listening_ports() -> Vec<Vec<String>> {
    let open_files = processes::OpenFiles::read();
    let item = |socket: sockets::Socket| {
        let holder = open_files
            .0
            .iter()
            .find(|file| file.target == socket.target);
        vec![
            holder
                .map(|file| processes::program(file.pid))
                .unwrap_or_default(),
            if socket.is_udp { "udp" } else { "tcp" }.to_owned(),
            socket.local.ip().to_string(),
            socket.local.port().to_string(),
        ]
    };
    sockets::listeners().into_iter().map(item).collect()
}

pub fn main() -> ExitCode {
    let request = io::read_to_string(io::stdin()).unwrap_or_default();
    let Ok(request) = serde_json::from_slice::<Request>(request.as_bytes()) else {
        return ExitCode::FAILURE;
    };
    // Each answer holds all that is known so far, since there may be no next one.
    let answer = |found: &Inspection| drop(writeln!(io::stdout(), "{}", to_json(found)));
    let scene = Scene::new(request);
    match scene.request.task {
        Task::Waits => answer(&waits::look(&scene)),
        Task::Probes => probes::run(&scene, &answer),
        Task::Units => answer(&units::in_trouble(&scene)),
    }
    ExitCode::SUCCESS
}
