//! The patterns of the signatures.
//!
//! A pattern is lower-case text that a line must hold. `*` is any text, `{}` is the subject, and `^` and `$` are the line's
//! ends. There is no backtracking, so hundreds of them cost less than compiling one regular expression.

use std::ops::Range;

pub struct Match {
    pub start: usize,
    /// Empty if the pattern has none.
    pub subject: Range<usize>,
}

/// `line` is in ASCII lower case.
pub fn find(pattern: &str, line: &str) -> Option<Match> {
    let mut pattern = pattern;
    let mut found = Match {
        start: usize::MAX,
        subject: 0..0,
    };
    let mut at = 0;
    let mut is_anchored = take(&mut pattern, "^");
    let mut is_subject_due = false;
    while !pattern.is_empty() {
        if take(&mut pattern, "{}") {
            is_subject_due = true;
        } else if take(&mut pattern, "*") {
            if std::mem::take(&mut is_subject_due) {
                found.subject = first_word(line, at)?;
            }
            is_anchored = false;
        } else {
            let end = pattern.find(['*', '{']).filter(|end| *end > 0);
            let (literal, rest) = pattern.split_at(end.unwrap_or(pattern.len()));
            let start = match literal.strip_suffix('$') {
                Some(last) => Some(line.strip_suffix(last)?.len()).filter(|start| *start >= at)?,
                None => at + line[at..].find(literal)?,
            };
            match (std::mem::take(&mut is_subject_due), is_anchored) {
                (true, true) => found.subject = at..start,
                (true, false) => found.subject = last_word(line, at..start),
                (false, true) if start > at => return None,
                (false, _) => {}
            }
            found.start = found.start.min(start);
            at = line.len().min(start + literal.len());
            is_anchored = true;
            pattern = rest;
        }
    }
    if is_subject_due {
        found.subject = first_word(line, at)?;
    }
    found.start = found.start.min(line.len());
    Some(found)
}

fn take(pattern: &mut &str, start: &str) -> bool {
    let rest = pattern.strip_prefix(start);
    *pattern = rest.unwrap_or(pattern);
    rest.is_some()
}

fn first_word(line: &str, from: usize) -> Option<Range<usize>> {
    let start = line.len() - line[from..].trim_start_matches(' ').len();
    let length = line[start..].split(' ').next()?.len();
    (length > 0).then_some(start..start + length)
}

fn last_word(line: &str, within: Range<usize>) -> Range<usize> {
    let space = line[within.clone()].rfind(' ');
    space.map_or(within.start, |space| within.start + space + 1)..within.end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn subject<'a>(pattern: &str, line: &'a str) -> Option<&'a str> {
        find(pattern, line).map(|found| &line[found.subject])
    }

    #[test]
    fn the_subject_is_a_word_at_an_open_end_and_any_text_between_two_closed_ones() {
        assert_eq!(subject("host: {}", "no host: a b"), Some("a"));
        assert_eq!(subject("{}: gone", "sh: 1: a: gone"), Some("a"));
        assert_eq!(subject("sh: *{}: gone$", "sh: 1: a: gone"), Some("a"));
        assert_eq!(
            subject("open '{}' failed", "open 'a b' failed"),
            Some("a b")
        );
        assert_eq!(subject("unit {}*masked", "unit a is masked"), Some("a"));
        assert_eq!(subject("host: {}", "no host: "), None);
    }

    #[test]
    fn anchors_hold() {
        assert_eq!(subject("^e: ", "e: a"), Some(""));
        assert_eq!(subject("^e: ", "file: a"), None);
        assert_eq!(subject("found$", "found, not found"), Some(""));
        assert_eq!(subject("found$", "found it"), None);
        assert_eq!(subject("b*a", "a b"), None);
    }

    proptest! {
        #[test]
        fn no_line_breaks_a_pattern(pattern in "\\^?([aé ]|\\*|\\{\\}){0,6}\\$?", line in "[aé ]{0,12}") {
            if let Some(found) = find(&pattern, &line) {
                prop_assert!(line.get(found.subject).is_some() && line.is_char_boundary(found.start));
            }
        }
    }
}
