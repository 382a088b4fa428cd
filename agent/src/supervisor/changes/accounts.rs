//! What `account` and `group` share: the system's lists, and its tools to change them.

use dialhome_shared::step::Verdict;

use super::context::Context;
use super::ensure::Comparison;
use crate::supervisor::users;
use crate::supervisor::verdict::unmet;

/// The fields of the entry with exactly this name in `passwd` or `group`.
pub fn named(
    context: &mut Context,
    database: &str,
    name: &str,
) -> Result<Option<Vec<String>>, Verdict> {
    let entry = users::entry(context.executor, database, name)?;
    Ok(entry.filter(|fields| fields.first().is_some_and(|own| own == name)))
}

pub fn check_is_free(context: &mut Context, database: &str, number: u32) -> Result<(), Verdict> {
    let what = if database == "group" { "gid" } else { "uid" };
    match users::entry(context.executor, database, &number.to_string())?.as_deref() {
        Some([other, ..]) => Err(unmet(format!(
            "the {what} {number} belongs to `{other}`; choose another"
        ))),
        _ => Ok(()),
    }
}

/// A difference that one of shadow's tools mends.
pub fn differs(
    context: &Context,
    found: &mut Comparison,
    task: String,
    words: &[&str],
) -> Result<(), Verdict> {
    context.need_tool(
        words.first().unwrap_or(&""),
        "passwd, shadow or shadow-utils",
    )?;
    found.differs_until_run(task, words);
    Ok(())
}
