//! How an upgrade's supervisor has the running agent become another program.
//!
//! The agent keeps its process ID, so its init system notices nothing. The supervisor is the old
//! release and the agent on trial a later one, so the file and the variable here can never change.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use serde::{Deserialize, Serialize};

use super::{StateDir, wakeup};

/// Names the file that an agent on trial creates once it has reached the server.
const TRIAL: &str = "DIALHOME_TRIAL";

#[derive(Serialize, Deserialize)]
pub struct ExecRequest {
    pub program: PathBuf,
    pub proof: Option<PathBuf>,
}

/// A request stands only while this holds its lock, so one from a dead supervisor is never obeyed.
pub struct PendingExec {
    path: PathBuf,
    _lock: File,
}

impl ExecRequest {
    pub fn submit(&self, state: &StateDir) -> io::Result<PendingExec> {
        let path = state.exec_request();
        let draft = state.exec_request().with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(self)?)?;
        fs::rename(draft, &path)?;
        wakeup::notify_agent(&state.wakeup_fifo());
        Ok(PendingExec { path, _lock: file })
    }
}

impl PendingExec {
    pub fn is_taken(&self) -> bool {
        !self.path.exists()
    }
}

impl Drop for PendingExec {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Returns only if there is no request, or its program cannot be started.
pub fn exec_if_requested(state: &StateDir) {
    let Ok(file) = File::open(state.exec_request()) else {
        return;
    };
    let stands = file.try_lock_shared().is_err();
    // Taken first, so that the agent which follows a crash does not try again.
    let is_taken = fs::remove_file(state.exec_request()).is_ok();
    let request = io::read_to_string(file)
        .ok()
        .and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
    let Some(ExecRequest { program, proof }) = request.filter(|_| stands && is_taken) else {
        return;
    };
    tracing::info!("handing over to {}", program.display());
    let mut command = Command::new(&program);
    let mut words = std::env::args_os();
    command
        .arg0(words.next().unwrap_or_default())
        .args(words)
        .env_remove(TRIAL);
    let error = command.envs(proof.map(|proof| (TRIAL, proof))).exec();
    tracing::error!("cannot start {}: {error}", program.display());
}

/// Call when the server has been heard on the subject of work, and understood.
pub fn mark_trial_passed() {
    static PASSED: Once = Once::new();
    PASSED.call_once(|| drop(std::env::var_os(TRIAL).map(File::create)));
}
