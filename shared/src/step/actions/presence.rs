//! The `state` of the actions that can also take away what they make.

use crate::step::syntax::choices;

choices! {
    pub enum Presence {
        Present = "present",
        Absent = "absent",
    }
}
