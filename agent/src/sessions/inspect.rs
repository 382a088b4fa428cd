//! Answers `why` with what the node sees now.

use std::sync::Mutex;

use dialhome_shared::causes::Inspection;
use dialhome_shared::id::JobId;
use dialhome_shared::mask::Masker;

use crate::inspection::{self, LOOK_TIME, Request, Task};
use crate::journal::Journal;
use crate::os::clock;
use crate::os::mutex::lock;
use crate::state::attempt_file::AttemptFile;

/// However many ask, there is one inspector at a time.
static TURN: Mutex<()> = Mutex::new(());

/// Of a job's running step, or else of the node's units.
pub fn inspect(journal: &Journal, job: Option<JobId>) -> Option<Inspection> {
    let mut request = Request::default();
    let mut masks = Vec::new();
    if let Some(id) = job {
        let locked = journal.lock();
        let job = locked.work.jobs().get(&id)?;
        let attempt = job.attempt.as_ref()?;
        let step = job.steps.front()?;
        // What such a step is capturing is not known yet, so it could not be masked.
        if step.capture.is_some_and(|capture| capture.secret) {
            return None;
        }
        masks.clone_from(&step.masks);
        let file = AttemptFile::new(&journal.state.step(id, job.position()), attempt.number);
        request.task = Task::Waits;
        request.is_running = true;
        request.duration_ms = clock::uptime_ms().saturating_sub(attempt.started.ms);
        drop(locked);
        request.supervisor = file.supervisor().ok()??.as_raw();
    }
    let _turn = lock(&TURN);
    let mut found = inspection::ask(request, LOOK_TIME)?;
    for text in found.texts() {
        *text = Masker::new(masks.clone()).apply(text);
    }
    found.bound();
    Some(found)
}
