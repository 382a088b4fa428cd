//! One suspect as a probe gets it, and the answers that a probe can give.

use std::path::PathBuf;

use dialhome_shared::causes::{Observation, Problem, Suspect, subjects};

use crate::inspection::scene::{MASK, Scene};

/// An error rules the suspect out, and says what is so instead.
pub type Probed = Result<Observation, String>;

pub struct Case<'a> {
    pub scene: &'a Scene,
    pub suspect: &'a Suspect,
}

pub fn confirmed(problem: Problem, subject: &str, evidence: String) -> Probed {
    Ok(Observation::new(problem, subject, true, evidence))
}

pub fn suspected(problem: Problem, subject: &str, evidence: String) -> Probed {
    Ok(Observation::new(problem, subject, false, evidence))
}

impl Case<'_> {
    pub fn subject(&self) -> &str {
        &self.suspect.subject
    }

    pub fn confirmed(&self, evidence: String) -> Probed {
        confirmed(self.suspect.problem, self.subject(), evidence)
    }

    pub fn unconfirmed(&self, evidence: &str) -> Probed {
        suspected(self.suspect.problem, self.subject(), evidence.to_owned())
    }

    /// `words` are in lower case.
    pub fn says(&self, words: &str) -> bool {
        self.suspect.line.to_ascii_lowercase().contains(words)
    }

    /// The lines round the suspect's: those before it, the nearest first, and then a few after it.
    pub fn neighbours(&self) -> Vec<&str> {
        let lines = &self.scene.request.transcript.lines;
        let place = self.suspect.place.unwrap_or(lines.len()).min(lines.len());
        let before = lines[..place].iter().rev().take(12);
        let after = lines[place..].iter().skip(1).take(4);
        before.chain(after).map(|line| &*line.text).collect()
    }

    /// The paths that its line speaks of, as they are written there.
    pub fn written_paths(&self) -> Vec<&str> {
        let mut written = match self.subject() {
            "" => subjects::paths(&self.suspect.line),
            subject => vec![subject],
        };
        written.retain(|path| {
            !path.contains(MASK) && (self.suspect.place.is_some() || !path.contains('$'))
        });
        written
    }

    /// Each from the folder in which it exists, or else from the likeliest.
    pub fn paths(&self) -> Vec<PathBuf> {
        let resolve = |written: &&str| {
            let mut places = self.scene.places(written);
            let found = places
                .iter()
                .position(|path| path.symlink_metadata().is_ok());
            places.swap_remove(found.unwrap_or(0))
        };
        self.written_paths().iter().map(resolve).collect()
    }
}
