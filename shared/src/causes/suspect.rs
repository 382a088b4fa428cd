//! A problem that a step may have had, and how much speaks for it.

use super::problem::Problem;

#[derive(Clone, Debug, PartialEq)]
pub struct Suspect {
    pub problem: Problem,
    /// Empty if the signature gives none.
    pub subject: String,
    /// Its line's place, where one past the last is the step's message. `None` for a program that printed nothing.
    pub place: Option<usize>,
    /// The line, or else the command that is suspected.
    pub line: String,
    /// As much of that as is shown.
    pub quotation: String,
    /// The step ended on this error. If not, it may have, and it stays a suspicion whatever a probe finds.
    pub is_last_word: bool,
    /// An action of the agent's saw it, or the program's exit code says the same as its words.
    pub is_witnessed: bool,
    /// It is too weak to be shown unless a probe bears it out, as when the step's own text has these very words.
    pub needs_proof: bool,
}

impl Suspect {
    /// For what an action knows without reading any output.
    pub fn witnessed(problem: Problem, subject: &str, message: &str) -> Self {
        Self {
            problem,
            subject: subject.to_owned(),
            place: None,
            line: message.to_owned(),
            quotation: message.to_owned(),
            is_last_word: true,
            is_witnessed: true,
            needs_proof: false,
        }
    }
}
