//! What an action is defined with: its keys, the kinds of their values, and the two traits through which the plan
//! language reads and renders them. The agent calls none of it.

mod declare;
mod definition;
pub mod keys;
pub mod kinds;
mod rules;
mod template;

pub(crate) use declare::{action_keys, choices};
pub use definition::{
    Definition, Details, Effect, Form, Properties, Reader, Renderer, StepKey, TextRule, Texts,
};
pub use rules::{Rule, check_url};
pub use template::{Entries, Text, Words};
