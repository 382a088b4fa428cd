//! An error at a byte offset, before it is known in which file and line that is.

#[derive(Debug)]
pub struct Problem {
    pub offset: usize,
    pub message: String,
}

impl Problem {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self {
            offset,
            message: message.into(),
        }
    }
}
