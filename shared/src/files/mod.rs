//! Reading and writing files as root, on paths that other users can change meanwhile.

mod attributes;
mod draft;
mod handle;
mod in_place;
mod links;
mod location;

pub use attributes::{Rights, copy_flags, give_all};
pub use draft::Draft;
pub use handle::Handle;
pub use in_place::InPlace;
pub use location::Location;
