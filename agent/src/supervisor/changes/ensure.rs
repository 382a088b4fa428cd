//! The one way in which an action changes a node.
//!
//! An action only compares. For each difference it says what is to be done, and how. A dry run and a drift check
//! report those differences; a run mends them, and then compares again.

use dialhome_shared::step::{Drift, Verdict};

use super::context::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, succeeded};

/// A change may bring another to light, as a new account does its home's files.
const MAX_ROUNDS: usize = 4;
/// Of a message, what its tasks may take. More go into the step's output.
const MAX_LISTED_BYTES: usize = 400;

type Fix = Box<dyn FnOnce(&mut Context) -> Result<(), Verdict>>;

#[derive(Default)]
pub struct Comparison {
    differences: Vec<Difference>,
    notes: Vec<String>,
}

struct Difference {
    task: String,
    fix: Fix,
    can_be_read: bool,
}

impl Comparison {
    /// `task` follows "would", as in "would create /srv".
    pub fn differs(
        &mut self,
        task: impl Into<String>,
        fix: impl FnOnce(&mut Context) -> Result<(), Verdict> + 'static,
    ) {
        self.differences.push(Difference {
            task: task.into(),
            fix: Box::new(fix),
            can_be_read: true,
        });
    }

    /// One that a tool mends.
    pub fn differs_until_run(&mut self, task: String, words: &[&str]) {
        let words: Vec<String> = words.iter().map(|word| (*word).to_owned()).collect();
        self.differs(task, move |context| {
            context.run_tool(&words, Sink::Spool).map(drop)
        });
    }

    /// Of the last difference: the node cannot show what it has, so every run does it once.
    pub fn cannot_be_read(&mut self) {
        if let Some(last) = self.differences.last_mut() {
            last.can_be_read = false;
        }
    }

    /// For the step's message.
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn is_same(&self) -> bool {
        self.differences.is_empty()
    }

    /// Makes one difference of all of `inner`'s. `fix` must mend those.
    pub fn wrap(
        &mut self,
        inner: Self,
        fix: impl FnOnce(&mut Context, Self) -> Result<(), Verdict> + 'static,
    ) {
        inner.notes.iter().for_each(|note| self.note(note));
        let tasks: Vec<&str> = inner
            .differences
            .iter()
            .map(|it| it.task.as_str())
            .collect();
        if !tasks.is_empty() {
            self.differs(tasks.join(", and "), |context| fix(context, inner));
        }
    }

    /// Only for use inside another difference's fix, whose own comparison reads the result back.
    pub fn mend(self, context: &mut Context) -> Result<(), Verdict> {
        self.differences
            .into_iter()
            .try_for_each(|it| (it.fix)(context))
    }
}

pub fn ensure<A>(
    context: &mut Context,
    action: &A,
    compare: fn(&mut Context, &A, &mut Comparison) -> Result<(), Verdict>,
) -> Result<Verdict, Verdict> {
    let mut compare =
        |context: &mut Context, found: &mut Comparison| compare(context, action, found);
    match context.is_preview() {
        true => report(context, &mut compare),
        false => mend(context, &mut compare),
    }
}

type Compare<'a> = dyn FnMut(&mut Context, &mut Comparison) -> Result<(), Verdict> + 'a;

fn report(context: &mut Context, compare: &mut Compare) -> Result<Verdict, Verdict> {
    let mut found = Comparison::default();
    compare(context, &mut found)?;
    let drift = match found.differences.iter().map(|it| it.can_be_read).max() {
        None => Drift::Same,
        Some(true) => Drift::Differs,
        Some(false) => Drift::NoWayToTell,
    };
    let tasks = found
        .differences
        .iter()
        .map(|it| format!("would {}", it.task));
    let mut tasks: Vec<String> = tasks.collect();
    if tasks.len() > 1 && tasks.concat().len() > MAX_LISTED_BYTES {
        context.executor.print((tasks.join("\n") + "\n").as_bytes());
        let rest = tasks.split_off(1);
        tasks.push(format!("and {} more", rest.len()));
    }
    Ok(Verdict {
        drift: Some(drift),
        ..succeeded(
            drift != Drift::Same,
            [tasks, found.notes].concat().join("; "),
        )
    })
}

fn mend(context: &mut Context, compare: &mut Compare) -> Result<Verdict, Verdict> {
    let mut done: Vec<String> = Vec::new();
    let mut found = Comparison::default();
    let mut rounds = || {
        for round in 1.. {
            compare(context, &mut found)?;
            let mut left = std::mem::take(&mut found.differences);
            left.retain(|it| it.can_be_read || !done.contains(&it.task));
            let has_failed = |it: &&Difference| round > MAX_ROUNDS || done.contains(&it.task);
            if let Some(Difference { task, .. }) = left.iter().find(has_failed) {
                return Err(failed(format!(
                    "the change was made without an error, but did not hold: a new run would still {task}"
                )));
            }
            if left.is_empty() {
                break;
            }
            for Difference { task, fix, .. } in left {
                fix(context)?;
                done.push(task);
            }
        }
        Ok(())
    };
    match rounds() {
        Ok(()) => Ok(succeeded(!done.is_empty(), found.notes.join("; "))),
        Err(verdict) => Err(Verdict {
            changed: verdict.changed || !done.is_empty(),
            ..verdict
        }),
    }
}
