//! Lays out untrusted text in columns.

use std::time::SystemTime;

use console::measure_text_width;
use dialhome_shared::name::Labels;
use dialhome_shared::text::harmless;
use dialhome_shared::units::{Span, Time};

/// A longer cell pushes its own row to the right, rather than every row.
const MAX_COLUMN: usize = 64;

struct Cell {
    text: String,
    width: usize,
}

impl Cell {
    fn new(text: String) -> Self {
        let text = if text.is_empty() {
            "-".to_owned()
        } else {
            text
        };
        // Nearly every cell is plain ASCII, and a table may have a hundred thousand.
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Self {
                width: text.len(),
                text,
            };
        }
        let text = harmless(&text).replace('\t', " ");
        Self {
            width: measure_text_width(&text),
            text,
        }
    }
}

pub fn render<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    align(std::iter::once(header.map(str::to_owned)).chain(rows))
}

pub fn align<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[Cell; N]> = rows.into_iter().map(|row| row.map(Cell::new)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].width)
            .max()
            .unwrap_or(0)
            .min(MAX_COLUMN)
    });
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            text += &cell.text;
            text.extend(std::iter::repeat_n(
                ' ',
                width.saturating_sub(cell.width) + 2,
            ));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn labels(labels: &Labels) -> String {
    let mut text = String::new();
    for (key, value) in labels {
        text.extend([if text.is_empty() { "" } else { "," }, key, "=", value]);
    }
    text
}

pub fn now() -> Time {
    Time::from_system(SystemTime::now())
}

pub fn ago(time: Time) -> String {
    format!("{} ago", Span(now().since(time).0 / 1000 * 1000).rounded())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_start_a_row_of_its_own() {
        let table = render(["NAME", "OS"], [["a\nb\x1b".into(), String::new()]]);
        assert_eq!(table, "NAME      OS\na\\nb\\x1b  -\n");
    }

    #[test]
    fn a_column_is_as_wide_as_its_text_looks() {
        let rows = [["日本語".into(), "a".into()], ["é\t".into(), "b".into()]];
        assert_eq!(
            render(["NAME", "OS"], rows),
            "NAME    OS\n日本語  a\né       b\n"
        );
    }
}
