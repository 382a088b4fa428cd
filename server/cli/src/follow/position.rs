//! Keeps a reader's place in a step's output, so that no byte comes twice and no cut goes unnoticed.

use dialhome_shared::api::Output;

#[derive(Default)]
pub struct Position(pub u64);

impl Position {
    /// Gives the number of bytes missing before `output`, and those of its bytes that are new.
    pub fn advance<'a>(&mut self, output: &'a Output) -> (u64, &'a [u8]) {
        let cut = output.offset.saturating_sub(self.0);
        let seen = usize::try_from(self.0.saturating_sub(output.offset)).unwrap_or(usize::MAX);
        self.0 = self
            .0
            .max(output.offset.saturating_add(output.data.len() as u64));
        (cut, output.data.get(seen..).unwrap_or_default())
    }

    /// The number of bytes missing at the end of an output of `total` bytes.
    pub fn finish(&mut self, total: u64) -> u64 {
        let cut = total.saturating_sub(self.0);
        self.0 += cut;
        cut
    }
}

pub fn cut_mark(bytes: u64) -> String {
    format!("[dialhome: {bytes} bytes of output were cut here]")
}

#[cfg(test)]
mod tests {
    use dialhome_shared::step::Stream;

    use super::*;

    #[test]
    fn overlaps_are_dropped_and_gaps_are_counted() {
        let chunk = |offset, data: &str| Output {
            stream: Stream::Stdout,
            offset,
            data: data.into(),
        };
        let mut position = Position::default();
        assert_eq!(position.advance(&chunk(0, "abc")), (0, &b"abc"[..]));
        assert_eq!(position.advance(&chunk(1, "bcd")), (0, &b"d"[..]));
        assert_eq!(position.advance(&chunk(0, "a")), (0, &b""[..]));
        assert_eq!(position.advance(&chunk(9, "j")), (5, &b"j"[..]));
        assert_eq!((position.finish(12), position.finish(12)), (2, 0));
    }
}
