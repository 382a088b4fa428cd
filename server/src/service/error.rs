//! Why a request failed, in words for the operator.

use std::sync::atomic::{AtomicI64, Ordering};

use dialhome_shared::diagnostic::Diagnostic;

use crate::store;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadRequest(String),
    #[error("{}", .0.first().map(|first| format!("{}:{}:{}: {}", first.file, first.line, first.column, first.message)).unwrap_or_default())]
    BadPlan(Vec<Diagnostic>),
    #[error("{0}")]
    NoMatch(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(
        "the server's disk is full, so this was not stored; free some space there and try again"
    )]
    StorageFull,
    #[error("{0}")]
    Unavailable(String),
}

impl From<serde_json::Error> for Error {
    fn from(_: serde_json::Error) -> Self {
        Self::Unavailable("a value in the database is damaged".to_owned())
    }
}

impl From<crate::seal::Error> for Error {
    fn from(error: crate::seal::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Error {
    pub fn no_key() -> Self {
        Self::Unauthorized("the API key is missing or not valid here; use this server's admin.toml, or ask an admin for a key".to_owned())
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        /// In an outage every node's connection fails alike, so the log gets one line a second.
        static LOGGED_AT: AtomicI64 = AtomicI64::new(0);
        match error {
            store::Error::Full => Self::StorageFull,
            store::Error::ReadOnly => Self::Unavailable(
                "the server's database is read-only, as a standby is, so this was not stored"
                    .to_owned(),
            ),
            store::Error::Closed => {
                Self::Unavailable("the server is stopping; try again when it is back".to_owned())
            }
            store::Error::Failed(cause) => {
                let second = crate::clock::now().0 / 1000;
                if LOGGED_AT.swap(second, Ordering::Relaxed) != second {
                    tracing::error!("the database failed: {cause}");
                }
                Self::Unavailable("the server's database failed; its log has the cause".to_owned())
            }
        }
    }
}
