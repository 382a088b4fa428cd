//! Pages of the API's lists.

use dialhome_shared::api::Page;
use dialhome_shared::selector::Selector;

use super::caller::Caller;
use super::error::{Error, Result};

/// Which page of a list is wanted.
pub struct Paging {
    pub after: Option<String>,
    pub limit: usize,
}

impl Paging {
    /// The key, for lists that go by a number.
    pub(super) fn number<T: std::str::FromStr>(&self, start: T) -> Result<T> {
        self.after.as_ref().map_or(Ok(start), |after| {
            after.parse().map_err(|_| Self::bad_key())
        })
    }

    /// The key, for lists that go by two things.
    pub(super) fn pair<A: std::str::FromStr + Default, B: std::str::FromStr + Default>(
        &self,
    ) -> Result<(A, B)> {
        let Some(key) = &self.after else {
            return Ok(Default::default());
        };
        let pair = key
            .split_once(':')
            .and_then(|(first, second)| first.parse().ok().zip(second.parse().ok()));
        pair.ok_or_else(Self::bad_key)
    }

    fn bad_key() -> Error {
        Error::BadRequest("`after` must be the `next` of an earlier page".to_owned())
    }

    /// How many rows to fetch for [`Self::page_of_seen`].
    pub(super) fn reach(&self, caller: &Caller) -> usize {
        self.reach_for(caller.scope().is_some())
    }

    /// How many rows to fetch for [`Self::page_of`].
    pub(super) fn reach_for(&self, leaves_some_out: bool) -> usize {
        self.limit + if leaves_some_out { 2000 } else { 1 }
    }

    /// A page of the rows that lie within the caller's scope.
    pub(super) fn page_of_seen<T>(
        &self,
        caller: &Caller,
        rows: Vec<(i64, T)>,
        scope: impl Fn(&T) -> Option<&Selector>,
    ) -> Page<T> {
        self.page_of(rows, self.reach(caller), |row| {
            caller.operator.covers(scope(row))
        })
    }

    /// A page of the rows that are wanted, of up to `reach` that were fetched. It may be short, and still have a next.
    pub(super) fn page_of<T>(
        &self,
        rows: Vec<(i64, T)>,
        reach: usize,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Page<T> {
        let last = rows.get(reach - 1).map(|(key, _)| key.to_string());
        let page = self.page(rows.into_iter().filter(|(_, row)| is_wanted(row)));
        Page {
            next: page.next.or(last),
            ..page
        }
    }

    /// `rows` were fetched with a limit one above the page's.
    pub(super) fn page<K: ToString, T>(&self, rows: impl IntoIterator<Item = (K, T)>) -> Page<T> {
        let mut rows: Vec<(K, T)> = rows.into_iter().collect();
        let has_more = rows.len() > self.limit;
        rows.truncate(self.limit);
        let next = rows
            .last()
            .filter(|_| has_more)
            .map(|(key, _)| key.to_string());
        Page {
            items: rows.into_iter().map(|(_, item)| item).collect(),
            next,
        }
    }
}
