//! The verdicts that actions give.

use std::io;
use std::path::Path;

use dialhome_shared::step::{Drift, Status, Verdict};

use super::executor::Exit;

pub fn failed(message: impl AsRef<str>) -> Verdict {
    Verdict::new(Status::Failed, message)
}

/// The node is not as asked, and the step cannot make it so. Any other failure says nothing of the node.
pub fn unmet(message: impl AsRef<str>) -> Verdict {
    Verdict {
        drift: Some(Drift::Differs),
        ..failed(message)
    }
}

/// What is at a path cannot be made what is asked. [`cannot`] makes it [`unmet`].
pub fn wrong_kind(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

pub fn cannot(verb: &str, path: &Path, error: &io::Error) -> Verdict {
    let message = format!("cannot {verb} {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::NotADirectory => unmet(message),
        _ => failed(message),
    }
}

pub fn succeeded(changed: bool, message: impl AsRef<str>) -> Verdict {
    Verdict {
        changed,
        ..Verdict::new(Status::Succeeded, message)
    }
}

/// The failure of a tool that an action ran, with its last line.
pub fn tool_failed(what: &str, exit: &Exit) -> Verdict {
    let message = format!(
        "{what} failed with exit code {}: {}",
        exit.code,
        last_line(&exit.output)
    );
    Verdict {
        exit_code: Some(exit.code),
        ..failed(message)
    }
}

pub fn last_line(output: &str) -> &str {
    output
        .lines()
        .map(str::trim)
        .rfind(|line| !line.is_empty())
        .unwrap_or("it printed nothing")
}
