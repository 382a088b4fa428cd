//! Advice for the slips that people make when they type or paste YAML.

use serde_json::{Map, Value};

use super::problem::Problem;

pub const CURLY_QUOTES: [char; 4] = ['“', '”', '‘', '’'];

/// The line that holds `offset`, and where it starts.
fn line_at(source: &str, offset: usize) -> (usize, &str) {
    let offset = source.floor_char_boundary(offset);
    let start = source[..offset]
        .rfind('\n')
        .map_or(0, |newline| newline + 1);
    (
        start,
        source[start..].split('\n').next().unwrap_or_default(),
    )
}

/// The parser's complaint, or a likelier cause where the line shows one.
pub fn syntax_error(source: &str, offset: usize, complaint: &str) -> Problem {
    let (start, line) = line_at(source, offset);
    // The parser notices these only on a later line.
    let read = &source[..start + line.len()];
    if let Some(colon) = read.find(":\u{A0}") {
        return Problem::new(colon + 1, "a key's colon must be followed by a plain space");
    }
    if source.trim_start().starts_with("//") {
        return Problem::new(
            0,
            "a plan cannot have `//` comments; start a comment with `#`",
        );
    }
    if line.starts_with("```") {
        return Problem::new(
            start,
            "this is a Markdown fence, not part of the plan; delete the line",
        );
    }
    let indent = &line[..line.len() - line.trim_start().len()];
    let is_json = source.trim_start().starts_with('{');
    if let Some(tab) = indent.find('\t').filter(|_| !is_json) {
        return Problem::new(
            start + tab,
            "YAML does not allow a tab as indentation; use spaces",
        );
    }
    if let Some(template) = bare_template_in_flow(line) {
        let message = "inside `{ }` or `[ ]`, a value with a template needs quotes: \"${{ … }}\"";
        return Problem::new(start + template, message);
    }
    let advice = if line.contains(": {{") || line.contains("- {{") {
        "; a template is written `${{ … }}`, and text that starts with `{` needs quotes"
    } else if complaint.contains("mapping values") {
        "; check the indentation, and put a value that holds `: ` in quotes or in a `|` block"
    } else if complaint.contains("escape") {
        "; inside double quotes write a backslash as `\\\\`, or use single quotes"
    } else {
        ""
    };
    Problem::new(offset, format!("bad YAML: {complaint}{advice}"))
}

/// Finds a `${{` that is inside brackets and outside quotes.
fn bare_template_in_flow(line: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let mut quote = None;
    for (offset, character) in line.char_indices() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, '{' | '[') => depth += 1,
            (None, '}' | ']') => depth = depth.saturating_sub(1),
            (None, '$') if depth > 0 && line[offset..].starts_with("${{") => return Some(offset),
            _ => {}
        }
    }
    None
}

/// The first thing that was surely meant as a template but is plain text, and what to do about it.
pub fn plain_template(source: &str, vars: &Map<String, Value>) -> Option<(usize, String)> {
    source.match_indices('{').find_map(|(offset, _)| {
        let (before, rest) = source.split_at(offset);
        let (open, ours) = match rest.as_bytes() {
            _ if before.ends_with('{') => return None,
            [_, b'{' | b'%', ..] if before.ends_with('$') => return None,
            [_, b'{', ..] => (2, "${{ … }}"),
            [_, b'%', ..] => (2, "${% … %}"),
            _ if before.ends_with('$') => (1, "${{ … }}"),
            _ => return None,
        };
        let inside = &rest[open..rest.floor_char_boundary(200)];
        let inside = inside.split(['}', '\n']).next().unwrap_or_default().trim_matches(['-', '%', ' ']);
        let is_path_character = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '.' | '[');
        let is_ours = |word: &str| {
            let root = word.split_once(['.', '[']).map(|(root, _)| root);
            root.is_some_and(|root| ["vars", "node", "secrets", "params", "steps", "stages"].contains(&root))
                // `${item}` and `${port}` are shell variables.
                || open == 2 && (root.unwrap_or(word) == "item" || vars.contains_key(root.unwrap_or(word)))
        };
        let unquoted = inside.split(['"', '\'']).step_by(2);
        let words = unquoted.flat_map(|part| part.split(|it| !is_path_character(it)));
        let mut words = words.filter(|word| !word.is_empty());
        let is_meant = match rest.starts_with("{%") {
            true => words.any(is_ours),
            false if open == 1 => words.next().is_some_and(|word| is_ours(word) && word.contains('.')),
            false => {
                words.next().is_some_and(is_ours) || words.any(|word| is_ours(word) && word.contains('.'))
            }
        };
        is_meant.then(|| (offset, format!("this is kept literally; a template is written `{ours}`")))
    })
}

/// Advice to add to any error on a line with characters that only look right.
pub fn look_alikes(source: &str, offset: usize) -> &'static str {
    let (_, line) = line_at(source, offset);
    if line.contains(['\u{A0}', '\u{202F}']) {
        " (this line has a no-break space; replace it with a plain one)"
    } else if line.contains(CURLY_QUOTES) {
        " (this line has curly quotes; replace them with \" or ')"
    } else {
        ""
    }
}
