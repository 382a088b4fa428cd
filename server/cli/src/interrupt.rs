//! What Ctrl-C does to a run. It acts on threads of its own, as the main one may be stuck in a write.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use dialhome_shared::api::Run;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{Client, Error, Outage, run_path};
use crate::config::Config;
use crate::failure::{CTRL_C, Failure, Result, WORK_FAILED};
use crate::output;

const POLL: Duration = Duration::from_millis(200);
/// For the main thread to print a cancelled run's last output and leave by itself.
const LAST_OUTPUT_PATIENCE: Duration = Duration::from_secs(2);

pub enum OnCtrlC {
    Detach,
    Cancel(Config),
}

#[derive(Clone, Default)]
pub struct Interrupt {
    run: Arc<OnceLock<String>>,
    pressed: Arc<OnceLock<()>>,
}

impl Interrupt {
    /// Call this before the run is created, so that no run is ever left behind unnamed.
    pub fn listen(action: OnCtrlC) -> Result<Self> {
        let this = Self::default();
        this.clone().spawn(action).map_err(|error| {
            Failure::new(WORK_FAILED, format!("cannot listen for Ctrl-C: {error}"))
        })?;
        Ok(this)
    }

    pub fn set_run(&self, run: &str) {
        self.run.get_or_init(|| run.to_owned());
    }

    pub fn was_pressed(&self) -> bool {
        self.pressed.get().is_some()
    }

    fn spawn(self, action: OnCtrlC) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let mut presses = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        thread::Builder::new().spawn(move || {
            runtime.block_on(presses.recv());
            self.pressed.get_or_init(|| ());
            let this = self.clone();
            if thread::Builder::new()
                .spawn(move || this.act(action))
                .is_ok()
            {
                runtime.block_on(presses.recv());
            }
            leave(match self.run.get() {
                Some(run) => {
                    format!("Stopped following {run}, which may still be running: see `dialhome show {run}`")
                }
                None => "Exited before the server answered; `dialhome runs` shows whether it created the run"
                    .into(),
            })
        })?;
        Ok(())
    }

    fn act(&self, action: OnCtrlC) {
        if self.run.get().is_none() {
            say("Waiting for the server to return the run's ID; Ctrl-C again exits".into());
        }
        let run = self.run.wait();
        leave(match action {
            OnCtrlC::Detach => format!(
                "Detached; the run continues. Follow it with `dialhome watch {run}`, \
                 or stop it with `dialhome cancel {run}`"
            ),
            OnCtrlC::Cancel(config) => {
                say(format!(
                    "Cancelling {run} and waiting for its nodes to confirm; Ctrl-C again exits"
                ));
                match cancel(config, run) {
                    Ok(ended) => {
                        thread::sleep(LAST_OUTPUT_PATIENCE);
                        format!(
                            "{run} {}; the rest of its output: `dialhome logs {run}`",
                            ended.status
                        )
                    }
                    Err(failure) => format!("error: cannot cancel {run}: {}", failure.message),
                }
            }
        })
    }
}

/// Returns once the run has ended.
fn cancel(config: Config, run: &str) -> Result<Run> {
    let mut client = Client::new(config)?;
    let mut outage = Outage::silent();
    outage.retry(|| request_cancel(&mut client, run))?;
    loop {
        let now: Run = outage.retry(|| client.get(&run_path(run, "")))?;
        if now.status.is_final() {
            return Ok(now);
        }
        thread::sleep(POLL);
    }
}

/// A run that has ended meanwhile is as good as cancelled.
pub fn request_cancel(client: &mut Client, run: &str) -> Result<(), Error> {
    match client.act::<Run>(&run_path(run, "/cancel")) {
        Err(error) if !error.has_code("conflict") => Err(error),
        _ => Ok(()),
    }
}

fn say(line: String) {
    output::unless_blocked(move || output::note(line));
}

fn leave(line: String) -> ! {
    output::unless_blocked(move || {
        output::clear_board();
        output::note(line);
    });
    std::process::exit(CTRL_C.into())
}
