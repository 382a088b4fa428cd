//! Orders versions as rpm does. Pure.

use std::cmp::Ordering;

use super::compare::{Package, Request};

/// In their order: `~` comes before a version's end, and `^` after it but before anything else.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece<'a> {
    Tilde,
    End,
    Caret,
    Letters(&'a str),
    /// With how many digits it has.
    Number(usize, &'a str),
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let is_same_kind = |one: &u8, next: &u8| {
        one.is_ascii_digit() && next.is_ascii_digit()
            || one.is_ascii_alphabetic() && next.is_ascii_alphabetic()
    };
    let runs = text
        .as_bytes()
        .chunk_by(is_same_kind)
        .flat_map(str::from_utf8);
    let piece = |run| match str::as_bytes(run) {
        b"~" => Some(Piece::Tilde),
        b"^" => Some(Piece::Caret),
        [b'0'..=b'9', ..] => Some(Piece::Number(
            run.trim_start_matches('0').len(),
            run.trim_start_matches('0'),
        )),
        [first, ..] => first.is_ascii_alphabetic().then_some(Piece::Letters(run)),
        [] => None,
    };
    runs.filter_map(piece).chain([Piece::End]).collect()
}

/// Of `[EPOCH:]VERSION-RELEASE`.
pub fn order(one: &str, other: &str) -> Ordering {
    let [one, other] = [one, other].map(|whole| {
        let (epoch, rest) = whole.split_once(':').unwrap_or(("0", whole));
        let (version, release) = rest.rsplit_once('-').unwrap_or((rest, ""));
        [epoch, version, release].map(pieces)
    });
    one.cmp(&other)
}

/// The newest on offer for what is installed, if that is newer.
pub fn newer(request: &Request, offered: &[Package]) -> Option<String> {
    let own = request
        .current()
        .max_by(|one, other| order(&one.version, &other.version))?;
    let fits = |package: &&Package| {
        package.name == own.name
            && (package.arch == own.arch
                || [&package.arch, &own.arch]
                    .iter()
                    .any(|arch| *arch == "noarch"))
    };
    let newest = offered
        .iter()
        .filter(fits)
        .max_by(|one, other| order(&one.version, &other.version))?;
    order(&newest.version, &own.version)
        .is_gt()
        .then(|| newest.version.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_in_rpms_order() {
        let rising = [
            "1.0~rc1-1",
            "1.0-1",
            "1.0-1.el9",
            "1.0-2",
            "1.0^git1-1",
            "1.0a-1",
            "1.0.1-1",
            "1.9-1",
            "1.010-1",
            "1:0.1-1",
        ];
        for pair in rising.windows(2) {
            assert!(order(pair[0], pair[1]).is_lt(), "{pair:?}");
        }
        assert!(order("0:1.01_2-1", "1.1.2-1").is_eq());
    }
}
