//! The errors that hooks and filters give.

use minijinja::{Error, ErrorKind, State, Value};

pub fn invalid(detail: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, detail.into())
}

/// Only the engine's own error can name a value that is undefined.
pub fn require_defined(state: &State, value: &Value) -> Result<(), Error> {
    if value.is_undefined() {
        minijinja::filters::string(state, value).map(drop)
    } else {
        Ok(())
    }
}
