//! `account`. The system's own tools make the changes, so their locks, defaults and hooks all hold.

mod ssh_keys;
mod sudo;

use std::path::Path;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::Presence;
use dialhome_shared::step::actions::account::{Account, Sudo};
use dialhome_shared::text::some_names;

use crate::os::process_tree;
use crate::supervisor::changes::{Comparison, Context, Ownership, accounts, folders};
use crate::supervisor::users::{self, User};
use crate::supervisor::verdict::unmet;

const NO_LOGIN: [&str; 3] = ["/usr/sbin/nologin", "/sbin/nologin", "/bin/false"];

pub fn compare(
    context: &mut Context,
    account: &Account,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let name = &account.name;
    let user = match accounts::named(context, "passwd", name)? {
        Some(_) => Some(users::user(context.executor, name)?),
        None => None,
    };
    if account.state == Presence::Absent {
        return compare_absent(context, name, user.as_ref(), found);
    }
    // All that can refuse comes before any change.
    if let Some(shell) = account
        .shell
        .as_ref()
        .filter(|shell| !Path::new(shell).is_file())
    {
        return Err(unmet(format!(
            "the shell {shell} does not exist; install it in an earlier step"
        )));
    }
    if matches!(account.sudo, Some(Sudo::Rule(_))) {
        sudo::check_is_usable(context)?;
    }
    let Some(user) = user else {
        return add(context, account, found);
    };
    compare_fields(context, account, &user, found)?;
    // The rest is found by the account's number and home, so it waits until those are right.
    if !found.is_same() && !context.is_preview() {
        return Ok(());
    }
    if account.home.is_some() && !user.home.exists() {
        let ownership = own(context, &user, &user.home, 0o750)?;
        folders::compare(context, &user.home, &ownership, found)?;
    }
    if let Some(keys) = &account.ssh_keys {
        ssh_keys::compare(context, &user, keys, found)?;
    }
    account
        .sudo
        .as_ref()
        .map_or(Ok(()), |wanted| sudo::compare(context, name, wanted, found))
}

/// For what belongs to the user.
fn own(context: &mut Context, user: &User, path: &Path, mode: u32) -> Result<Ownership, Verdict> {
    let [owner, group] = [user.name.clone(), user.gid.to_string()].map(Some);
    Ownership::find(context, path, Some(mode), &owner, &group)
}

fn add(context: &mut Context, account: &Account, found: &mut Comparison) -> Result<(), Verdict> {
    let Account {
        name,
        uid,
        group,
        groups,
        shell,
        home,
        system,
        ssh_keys,
        sudo,
        state: _,
    } = account;
    uid.iter()
        .try_for_each(|uid| accounts::check_is_free(context, "passwd", *uid))?;
    let has_own_group = accounts::named(context, "group", name)?.is_some();
    let group = group.as_ref().unwrap_or(name);
    let makes_group = group == name && !has_own_group;
    let others: Vec<&str> = groups
        .iter()
        .map(String::as_str)
        .filter(|other| other != group)
        .collect();
    for group in others
        .iter()
        .copied()
        .chain((!makes_group).then_some(group.as_str()))
    {
        users::group(context.executor, group)?;
    }
    let usual_shells: &[&str] = if *system {
        &NO_LOGIN
    } else {
        &["/bin/bash", "/bin/sh"]
    };
    let shell = shell.as_deref().or(usual_shells
        .iter()
        .copied()
        .find(|shell| Path::new(shell).is_file()));
    let has_home = !system || home.is_some() || ssh_keys.is_some();
    let uid = uid.map(|uid| uid.to_string());
    let others = others.join(",");

    // With `!` in place of `*`, sshd would take the account for locked, and refuse its keys.
    let mut words = vec!["useradd", "--password", "*"];
    words.push(if has_home {
        "--create-home"
    } else {
        "--no-create-home"
    });
    words.extend(system.then_some("--system"));
    words.extend(makes_group.then_some("--user-group"));
    for (flag, value) in [
        ("--uid", uid.as_deref()),
        ("--gid", (!makes_group).then_some(group.as_str())),
        (
            "--groups",
            Some(others.as_str()).filter(|others| !others.is_empty()),
        ),
        ("--shell", shell),
        ("--home-dir", home.as_deref()),
    ] {
        words.extend(value.into_iter().flat_map(|value| [flag, value]));
    }
    words.push(name);
    let more = [
        ssh_keys.as_ref().map(|_| ", with its SSH keys"),
        sudo.as_ref().map(|_| ", and set its sudo rights"),
    ];
    let task = format!(
        "add the account {name}{}",
        String::from_iter(more.into_iter().flatten())
    );
    accounts::differs(context, found, task, &words)
}

fn compare_fields(
    context: &mut Context,
    account: &Account,
    user: &User,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let name = &account.name;
    if let Some(uid) = account.uid.filter(|uid| *uid != user.uid.as_raw()) {
        accounts::check_is_free(context, "passwd", uid)?;
    }
    let gid = account
        .group
        .as_ref()
        .map(|group| users::group(context.executor, group))
        .transpose()?;
    let home = account
        .home
        .clone()
        .filter(|home| Path::new(home) != user.home);
    for (what, flag, wanted, own) in [
        (
            "uid",
            "--uid",
            account.uid.map(|uid| uid.to_string()),
            user.uid.to_string(),
        ),
        (
            "gid",
            "--gid",
            gid.map(|gid| gid.to_string()),
            user.gid.to_string(),
        ),
        (
            "shell",
            "--shell",
            account.shell.clone(),
            user.shell.clone(),
        ),
        ("home", "--home", home, user.home.display().to_string()),
    ] {
        if let Some(wanted) = wanted.filter(|wanted| *wanted != own) {
            let task = format!("give {name} the {what} {wanted} in place of {own}");
            accounts::differs(context, found, task, &["usermod", flag, &wanted, name])?;
        }
    }
    let own_groups = users::groups_of(context.executor, user)?;
    for group in &account.groups {
        if !own_groups.contains(&users::group(context.executor, group)?) {
            let task = format!("add {name} to the group {group}");
            accounts::differs(
                context,
                found,
                task,
                &["usermod", "--append", "--groups", group, name],
            )?;
        }
    }
    Ok(())
}

fn compare_absent(
    context: &mut Context,
    name: &str,
    user: Option<&User>,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    if let Some(user) = user {
        if user.uid.is_root() {
            return Err(unmet(format!(
                "`{name}` has the uid 0, and is never removed"
            )));
        }
        let processes = process_tree::of_user(user.uid);
        if !processes.is_empty() {
            return Err(unmet(format!(
                "`{name}` is logged in, or has processes that still run: {}; end them first",
                some_names(&processes)
            )));
        }
        accounts::differs(
            context,
            found,
            format!("remove the account {name}"),
            &["userdel", name],
        )?;
    }
    // A later account of that name must not find them.
    sudo::compare_absent(context, name, found)
}
