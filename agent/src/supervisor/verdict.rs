//! The verdicts that actions give.

use dialhome_shared::step::{Status, Verdict};

use super::executor::Exit;

pub fn failed(message: impl AsRef<str>) -> Verdict {
    Verdict::new(Status::Failed, message)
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
