//! What the actions share: the one way from a comparison to a change, and the comparisons of files, folders and
//! lines that most of them are made of.

pub mod accounts;
mod context;
mod ensure;
pub mod files;
pub mod folders;
pub mod fstab;
mod ownership;
pub mod text_file;
pub mod tree;

pub use context::{Context, Mode};
pub use ensure::{Comparison, ensure};
pub use ownership::Ownership;
