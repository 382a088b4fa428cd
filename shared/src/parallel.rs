//! Shares work on many files between a few threads.

use std::thread::{Builder, scope};

/// They mostly wait, for a disk or a server, so the number of cores does not decide.
const MAX_THREADS: usize = 8;

/// Cuts `items` into parts of at least `least`, and gives what `work` makes of each, in their order.
/// `work` is also told where its part starts. Of several errors, the earliest part's counts.
pub fn in_parts<T: Sync, R: Send, E: Send>(
    items: &[T],
    least: usize,
    work: impl Fn(usize, &[T]) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let threads = (items.len() / least.max(1)).clamp(1, MAX_THREADS);
    let length = items.len().div_ceil(threads).max(1);
    let work = |(number, part): (usize, &[T])| work(number * length, part);
    scope(|scope| {
        let start = |part: (usize, _)| {
            let thread =
                (part.0 > 0).then(|| Builder::new().spawn_scoped(scope, move || work(part)));
            (part, thread.and_then(Result::ok))
        };
        let started: Vec<_> = items.chunks(length).enumerate().map(start).collect();
        let mut all = Vec::new();
        for (part, thread) in started {
            all.push(match thread.map(|thread| thread.join()) {
                Some(Ok(done)) => done?,
                Some(Err(panic)) => std::panic::resume_unwind(panic),
                None => work(part)?,
            });
        }
        Ok(all)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_one_thread_would() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let items: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..40)).collect();
            let work = |start: usize, part: &[u8]| -> Result<Vec<(usize, u8)>, usize> {
                let one = |(index, item): (usize, &u8)| {
                    (*item > 0).then_some((index, *item)).ok_or(index)
                };
                (start..).zip(part).map(one).collect()
            };
            let parts = in_parts(&items, random.usize(..12), work);
            assert_eq!(parts.map(|parts| parts.concat()), work(0, &items));
        }
    }
}
