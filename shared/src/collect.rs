//! Collects into a `BTreeMap` or a `BTreeSet` without std's sort, which adds about 5 kB to the agent for each type.

pub trait Insert: Iterator + Sized {
    /// As `collect`, an item at a time.
    fn inserted<C: Default + Extend<Self::Item>>(self) -> C {
        let mut all = C::default();
        all.extend(self);
        all
    }
}

impl<I: Iterator> Insert for I {}
