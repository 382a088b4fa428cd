//! The plan language, through its public interface.

#![cfg(feature = "plan")]
#![cfg(test)]

mod actions;
mod errors;
mod expressions;
mod fixture;
mod hints;
mod limits;
mod masks;
mod properties;
mod published;
mod rendering;
mod reuse;
mod sameness;
mod stages;
mod truth;
mod work;
