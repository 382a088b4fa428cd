//! Why a command ends early, and with which exit code.

use std::io::{self, ErrorKind};

use dialhome_shared::diagnostic::Diagnostic;

pub const WORK_FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const NO_ACCESS: u8 = 3;
pub const DRIFT_FOUND: u8 = 4;
pub const TIMED_OUT: u8 = 124;
pub const CTRL_C: u8 = 130;
/// Keeps dialhome's own failures apart from the codes of a command that it passes through.
pub const OWN_FAILURE: u8 = 255;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    pub code: u8,
    /// Empty when all has been said already.
    pub message: String,
    pub diagnostics: Vec<Diagnostic>,
}

impl Failure {
    pub fn new(code: u8, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            diagnostics: Vec::new(),
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(BAD_USAGE, message)
    }

    pub fn silent(code: u8) -> Self {
        Self::new(code, "")
    }

    pub fn in_file(diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            diagnostics,
            ..Self::silent(BAD_USAGE)
        }
    }
}

pub fn file_cause(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "no such file".to_owned(),
        ErrorKind::IsADirectory => "it is a folder".to_owned(),
        _ => error.to_string(),
    }
}
