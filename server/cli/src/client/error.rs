//! The ways a request fails, and which of them are worth another try.

use std::fmt;

use dialhome_shared::api::ErrorBody;
use http::StatusCode;

use crate::failure::{BAD_USAGE, Failure, NO_ACCESS, WORK_FAILED};

#[derive(Debug)]
pub enum Error {
    /// Nothing was sent.
    Unreachable(String),
    /// The server may or may not have acted.
    Lost(String),
    /// What answers is not our server, or not in a way that we understand.
    Stranger(String),
    /// The request could not be made on this machine.
    Local(String),
    Refused(StatusCode, ErrorBody),
}

impl Error {
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Lost(_) => true,
            Self::Refused(status, _) => matches!(status.as_u16(), 502..=504),
            Self::Stranger(_) | Self::Local(_) => false,
        }
    }

    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Refused(_, body) if body.code == code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause)
            | Self::Lost(cause)
            | Self::Stranger(cause)
            | Self::Local(cause) => f.write_str(cause),
            Self::Refused(StatusCode::UNAUTHORIZED, body) => {
                write!(
                    f,
                    "the server refused the key in the config: {}",
                    body.message
                )
            }
            Self::Refused(_, body) => f.write_str(&body.message),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Unreachable(_) | Error::Lost(_) | Error::Stranger(_) => NO_ACCESS,
            Error::Local(_) => WORK_FAILED,
            Error::Refused(status, _) => match status.as_u16() {
                401 | 403 | 502..=504 => NO_ACCESS,
                409 | 500.. => WORK_FAILED,
                _ => BAD_USAGE,
            },
        };
        match error {
            Error::Refused(_, body) if !body.diagnostics.is_empty() => {
                Self::in_file(body.diagnostics)
            }
            _ => Self::new(code, error.to_string()),
        }
    }
}
