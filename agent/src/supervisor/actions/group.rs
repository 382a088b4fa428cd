//! `group`.

use std::path::Path;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::Presence;
use dialhome_shared::step::actions::group::Group;

use crate::supervisor::changes::{Comparison, Context, accounts, text_file};
use crate::supervisor::verdict::unmet;

pub fn compare(
    context: &mut Context,
    group: &Group,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Group {
        name,
        gid,
        system,
        state,
    } = group;
    let own = accounts::named(context, "group", name)?.and_then(|fields| fields.into_iter().nth(2));
    let number = gid.map(|gid| gid.to_string());
    let mut words = Vec::new();
    let task = match (state, &own) {
        (Presence::Absent, None) => return Ok(()),
        (Presence::Absent, Some(own)) => {
            check_is_nobodys_own(context, name, own)?;
            return accounts::differs(
                context,
                found,
                format!("remove the group {name}"),
                &["groupdel", name],
            );
        }
        (Presence::Present, None) => {
            words.push("groupadd");
            words.extend(system.then_some("--system"));
            format!("add the group {name}")
        }
        (Presence::Present, Some(own)) => {
            let Some(number) = number.as_ref().filter(|number| *number != own) else {
                return Ok(());
            };
            words.push("groupmod");
            format!("give the group {name} the gid {number} in place of {own}")
        }
    };
    gid.iter()
        .try_for_each(|gid| accounts::check_is_free(context, "group", *gid))?;
    words.extend(number.iter().flat_map(|number| ["--gid", number]));
    words.push(name);
    accounts::differs(context, found, task, &words)
}

fn check_is_nobodys_own(context: &mut Context, name: &str, gid: &str) -> Result<(), Verdict> {
    let users = text_file::read_lines(context, Path::new("/etc/passwd"))?;
    match users
        .iter()
        .find(|line| line.split(':').nth(3) == Some(gid))
    {
        Some(line) => Err(unmet(format!(
            "`{name}` is the primary group of `{}`; change or remove that account first",
            line.split(':').next().unwrap_or_default()
        ))),
        None => Ok(()),
    }
}
