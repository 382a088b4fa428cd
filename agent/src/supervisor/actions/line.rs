//! `line`.

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::Presence;
use dialhome_shared::step::actions::line::Line;
use dialhome_shared::text::count;

use crate::supervisor::changes::text_file::{Edit, Lines, Place};
use crate::supervisor::changes::{Comparison, Context};

pub fn compare(context: &mut Context, line: &Line, found: &mut Comparison) -> Result<(), Verdict> {
    let path = context.path(&line.path);
    let task = match line.state {
        Presence::Present => format!("set the line in {}", path.display()),
        Presence::Absent => format!("remove the line from {}", path.display()),
    };
    let edit = Edit {
        validate: line.validate.clone(),
        needs_its_folder: true,
        ..Edit::new(path, task)
    };
    edit.compare(context, found, &mut |lines| apply(line, lines))
}

fn apply(line: &Line, lines: &mut Lines) -> Result<(), String> {
    let Line {
        path: _,
        text,
        r#match,
        after,
        before,
        state,
        validate: _,
    } = line;
    let same = lines.find(|own| Some(own.trim_end()) == text.as_deref().map(str::trim_end));
    // The line itself counts as a match, or each run would replace one more.
    let matching = r#match
        .as_ref()
        .map_or(Ok(Vec::new()), |pattern| lines.matching(pattern))?;
    let is_meant = |index: &usize| {
        [&matching, &same]
            .iter()
            .any(|it| it.binary_search(index).is_ok())
    };
    let meant: Vec<usize> = (0..lines.iter().len()).filter(is_meant).collect();
    let Some(text) = text.as_ref().filter(|_| *state == Presence::Present) else {
        lines.remove(&meant);
        return Ok(());
    };
    let earlier = meant
        .iter()
        .rev()
        .skip(1)
        .filter(|index| same.binary_search(index).is_err());
    if let others @ 1.. = earlier.count() {
        lines.notes.push(format!(
            "`match` also fits {}, left alone",
            count(others, "earlier line")
        ));
    }
    let place = Place {
        after: after.as_deref(),
        before: before.as_deref(),
    };
    lines.set(&meant, text, place)
}
