//! Turns a step into what a dry run shows of it.

use serde_json::json;

use super::render::{self, Rendered, Renderer};
use super::step_template::StepTemplate;
use super::{Reads, RenderInputs};
use crate::limits::Limits;
use crate::step::{Action, Command, Content, Probe, Process, Status, Step};
use crate::text;
use crate::units::Size;

const MAX_SHOWN_CHARACTERS: usize = 8000;

pub fn step(
    step_template: &StepTemplate,
    reads: &Reads,
    inputs: &RenderInputs,
    is_online: bool,
    limits: &Limits,
) -> Rendered {
    let needs_a_real_run = !reads.outputs.is_empty();
    let gave_up = |renderer: &Renderer, message: String| match needs_a_real_run {
        true => render::decided(
            step_template,
            Status::Skipped,
            "cannot be shown: it uses a value that only a real run captures",
        ),
        false => render::decided(
            step_template,
            Status::Failed,
            &renderer.hide_secrets(&message),
        ),
    };
    let mut real = Renderer::new(step_template, reads, inputs, limits);
    let mut lines = Vec::new();
    for condition in &step_template.conditions {
        match real.holds(condition) {
            Ok(true) => {}
            Ok(false) if !condition.text.source.contains("outputs") => {
                return render::skipped(step_template, condition);
            }
            Err(message) if !needs_a_real_run => return gave_up(&real, message),
            _ => lines.push(format!("if: {}", condition.text.source)),
        }
    }

    let shown_scope = inputs.with_stand_ins(reads);
    let shown = match Renderer::new(step_template, reads, &shown_scope, limits).step() {
        Ok(rendered) => rendered,
        Err(message) if needs_a_real_run || !reads.is_secret => return gave_up(&real, message),
        Err(_) => match real.step() {
            Ok(_) => {
                return render::decided(
                    step_template,
                    Status::Skipped,
                    "cannot be shown without its secret",
                );
            }
            Err(message) => return gave_up(&real, message),
        },
    };
    lines.extend(describe(&shown, !is_online || reads.is_secret));
    lines.extend(shown.restarts.reason);
    let Step {
        action,
        process,
        policy,
        ..
    } = shown.step;
    let (action, secret_parts) = match action {
        // Only the real content can be compared with the node's.
        Action::File { .. } if reads.is_secret && !needs_a_real_run => match real.step() {
            Ok(rendered) => (Some(rendered.step.action), rendered.secret_parts),
            Err(message) => return gave_up(&real, message),
        },
        Action::File { .. } if reads.is_secret => Default::default(),
        Action::File { .. }
        | Action::Folder { .. }
        | Action::Package { .. }
        | Action::Service { .. }
        | Action::Wait { .. }
        | Action::Fetch { .. } => (Some(action), Default::default()),
        _ => Default::default(),
    };
    let shown = text::shorten(&lines.join("\n"), MAX_SHOWN_CHARACTERS) + "\n";
    let step = Step {
        process: Process {
            cwd: process.cwd,
            creates: process.creates,
            ..Process::default()
        },
        policy: crate::step::Policy {
            retries: 0,
            ..policy
        },
        has_secret: reads.is_secret,
        ..Step::new(Action::Preview {
            shown,
            action: action.map(Box::new),
        })
    };
    Rendered {
        secret_parts,
        ..step.into()
    }
}

fn describe(Rendered { step, product, .. }: &Rendered, with_content: bool) -> Vec<String> {
    let words = |command: &Command| match command {
        Command::Shell(text) => text.trim_end().replace('\n', "\n  "),
        Command::Argv(words) => json!(words).to_string(),
    };
    let rights = |mode: &Option<u32>, owner: &Option<String>, group: &Option<String>| {
        let all = [
            mode.map(|mode| format!("mode {mode:04o}")),
            owner.as_ref().map(|owner| format!("owner {owner}")),
            group.as_ref().map(|group| format!("group {group}")),
        ];
        all.into_iter()
            .flatten()
            .flat_map(|right| [", ".to_owned(), right])
            .collect::<String>()
    };
    let mut lines = vec![match &step.action {
        Action::Run { command } => format!("run: {}", words(command)),
        Action::Script { .. } => format!(
            "script of {}",
            Size(step.blob().map_or(0, |blob| blob.size))
        ),
        Action::File {
            path,
            mode,
            owner,
            group,
            ..
        } => {
            format!("file: {path}{}", rights(mode, owner, group))
        }
        Action::Folder {
            path,
            mode,
            owner,
            group,
            ..
        } => {
            format!("folder: {path}{}", rights(mode, owner, group))
        }
        Action::Fetch { path, .. } => format!("fetch: {path}"),
        Action::Package { names, present } => {
            format!(
                "package: {}{}",
                names.join(" "),
                if *present { "" } else { ", absent" }
            )
        }
        Action::Service {
            name,
            state,
            enabled,
        } => {
            let state = state
                .map(|state| format!(", {state:?}").to_lowercase())
                .unwrap_or_default();
            format!(
                "service: {name}{state}{}",
                enabled.map_or("", |enabled| if enabled {
                    ", enabled"
                } else {
                    ", disabled"
                })
            )
        }
        Action::Wait { until } => match until {
            Probe::Tcp(subject) | Probe::Http(subject) | Probe::Path(subject) => {
                format!("wait: {subject}")
            }
            Probe::Command(command) => format!("wait: {}", words(command)),
            other => format!("wait: {}", json!(other)),
        },
        Action::Reboot { command } => format!(
            "reboot{}",
            command
                .as_ref()
                .map(|command| format!(": {}", words(command)))
                .unwrap_or_default()
        ),
        other => json!(other).to_string(),
    }];
    if let Action::File {
        content: Content::Text(text),
        ..
    } = &step.action
        && with_content
    {
        lines.extend(text.lines().map(|line| format!("  {line}")));
    }
    let Process {
        env,
        user,
        cwd,
        shell,
        creates,
        unless,
    } = &step.process;
    lines.extend(
        env.iter()
            .map(|(name, value)| format!("env: {name}={value}")),
    );
    let unless = unless
        .as_ref()
        .map(|command| words(command) + " (not tried)");
    let to = product.as_ref().and_then(|product| match product {
        render::Product::File { to } => Some(to.clone()),
        render::Product::Value { .. } => None,
    });
    for (key, value) in [
        ("to", &to),
        ("user", user),
        ("cwd", cwd),
        ("shell", shell),
        ("creates", creates),
        ("unless", &unless),
    ] {
        lines.extend(value.iter().map(|value| format!("{key}: {value}")));
    }
    lines
}
