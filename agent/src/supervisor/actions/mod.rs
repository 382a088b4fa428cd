//! What each action does on the node. An `Err` is a verdict too: the early end of the step.

mod account;
mod block;
mod directory;
mod download;
mod fetch;
mod file;
mod folder;
mod group;
mod guards;
mod hostname;
mod http;
mod kernel_module;
mod line;
mod link;
mod mount;
mod package;
mod reboot;
mod remove;
mod repository;
mod require;
mod run;
mod script;
mod service;
mod settle;
mod swap;
mod sysctl;
mod timezone;
mod unpack;
mod upgrade;
mod wait;

use dialhome_shared::step::{Action, Drift, Status, Verdict};

use super::attempt_spec::AttemptSpec;
use super::changes::{Context, Mode, ensure};
use super::executor::Executor;
use super::launch::Launcher;
use super::verdict::{failed, succeeded};

/// Also says whether the step got past its guards, and how its commands were started.
pub fn perform(
    attempt: &AttemptSpec,
    executor: &mut Executor,
) -> (Verdict, bool, Option<Launcher>) {
    let (mode, action) = match &attempt.step.action {
        Action::Preview {
            shown,
            action,
            drift_check,
        } => {
            executor.print(shown.as_bytes());
            (
                drift_check.map_or(Mode::DryRun, Mode::Drift),
                action.as_deref(),
            )
        }
        action => (Mode::Run, Some(action)),
    };
    let mut is_past_guards = false;
    let mut used = None;
    let ended = Launcher::new(attempt, executor).and_then(|launcher| {
        let context = used.insert(Context {
            attempt,
            executor,
            launcher,
            mode,
        });
        if !attempt.past_guards {
            guards::check(context)?;
        }
        is_past_guards = true;
        match action {
            Some(action) => act(context, action),
            None => Ok(guards::foretell(context)),
        }
    });
    let verdict = ended.unwrap_or_else(|early| early);
    let launcher = used.map(|context| context.launcher);
    (
        conclude(mode, verdict, is_past_guards),
        is_past_guards,
        launcher,
    )
}

fn act(context: &mut Context, action: &Action) -> Result<Verdict, Verdict> {
    match action {
        Action::Account(account) => ensure(context, account, account::compare),
        Action::Block(block) => ensure(context, block, block::compare),
        Action::Directory(directory) => ensure(context, directory, directory::compare),
        Action::Download(download) => ensure(context, download, download::compare),
        Action::File(file) => ensure(context, file, file::compare),
        Action::Folder(folder) => ensure(context, &folder::Task::new(folder), folder::compare),
        Action::Group(group) => ensure(context, group, group::compare),
        Action::Hostname(hostname) => ensure(context, hostname, hostname::compare),
        Action::KernelModule(modules) => ensure(context, modules, kernel_module::compare),
        Action::Line(line) => ensure(context, line, line::compare),
        Action::Link(link) => ensure(context, link, link::compare),
        Action::Mount(mount) => ensure(context, mount, mount::compare),
        Action::Package(package) => ensure(context, &package::Task::new(package), package::compare),
        Action::Remove(remove) => ensure(context, remove, remove::compare),
        Action::Repository(repository) => ensure(context, repository, repository::compare),
        Action::Service(service) => ensure(context, &service::Task::new(service), service::compare),
        Action::Swap(swap) => ensure(context, swap, swap::compare),
        Action::Sysctl(sysctl) => ensure(context, sysctl, sysctl::compare),
        Action::Timezone(timezone) => ensure(context, timezone, timezone::compare),
        Action::Unpack(unpack) => ensure(context, &unpack::Task::new(unpack), unpack::compare),

        Action::Fetch(fetch) => carry_out(context, |context| fetch::send(context, fetch)),
        Action::Http(http) => carry_out(context, |context| http::request(context, http)),
        Action::Reboot(reboot) => carry_out(context, |context| reboot::reboot(context, reboot)),
        Action::Run(run) => carry_out(context, |context| run::run(context, run)),
        Action::Script(script) => carry_out(context, |context| script::run(context, script)),
        Action::Wait(wait) => carry_out(context, |context| wait::until(context, &wait.until)),
        Action::Require { requirement } => {
            carry_out(context, |context| require::check(context, requirement))
        }
        Action::Settle { plan, watch } => carry_out(context, |context| match watch {
            None => settle::note_health(context, plan),
            Some(time) => settle::watch(context, plan, *time),
        }),
        Action::Upgrade { agent, within } => carry_out(context, |context| {
            upgrade::upgrade(context, *agent, *within)
        }),
        // Only a drift check sends one this far.
        Action::Decided { status, message } => Ok(Verdict::new(*status, message)),
        Action::Preview { .. } | Action::Unknown => {
            Err(failed("this agent is too old for the action; upgrade it"))
        }
    }
}

/// For an action that compares nothing. A preview is sent one only if it changes nothing.
fn carry_out(
    context: &mut Context,
    work: impl FnOnce(&mut Context) -> Result<Verdict, Verdict>,
) -> Result<Verdict, Verdict> {
    match context.mode {
        Mode::Run => work(context),
        Mode::Drift(check) if context.attempt.step.policy.read_only => {
            let verdict = work(context).unwrap_or_else(|early| early);
            let drift = match verdict.status {
                Status::Failed if !check.may_fail => Some(Drift::Differs),
                Status::Failed | Status::Succeeded => Some(Drift::Same),
                _ => None,
            };
            Ok(Verdict { drift, ..verdict })
        }
        Mode::DryRun | Mode::Drift(_) => Ok(succeeded(false, "")),
    }
}

fn conclude(mode: Mode, verdict: Verdict, is_past_guards: bool) -> Verdict {
    match (mode, verdict.status) {
        (Mode::Drift(_), Status::Skipped) => Verdict {
            drift: Some(Drift::Same),
            ..verdict
        },
        (Mode::Drift(_), _) => verdict,
        // An earlier step may make the user, the unit or the folder.
        (Mode::DryRun, Status::Failed) if is_past_guards => {
            succeeded(true, format!("cannot tell yet: {}", verdict.message))
        }
        (Mode::Run | Mode::DryRun, _) => Verdict {
            drift: None,
            ..verdict
        },
    }
}
