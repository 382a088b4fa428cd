//! Why the database did not do what was asked.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the database's disk is full")]
    Full,
    #[error("the database is read-only")]
    ReadOnly,
    #[error("the database is closed")]
    Closed,
    #[error("{0}")]
    Failed(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The error's own text could quote a secret.
        Self::Failed(format!(
            "a stored value is damaged, at column {}",
            error.column()
        ))
    }
}

impl From<crate::seal::Error> for Error {
    fn from(error: crate::seal::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
