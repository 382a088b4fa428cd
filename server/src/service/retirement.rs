//! Retires a node: runs its `on_leave` steps, one plan's after another's, and then removes it.
//!
//! Each run ends in the transaction that makes the next or removes the node, so a crash leaves nothing in between.

use dialhome_shared::api::{DEFAULT_START_WITHIN, RunKind};
use dialhome_shared::id::Sha256;
use dialhome_shared::step::Status;

use super::audit::{Actor, AuditEvent};
use super::database::Transaction;
use super::error::{Error, Result};
use super::random::new_id;
use super::{clock_mark, lookup, removal, retries, webhook_events};
use crate::domain::job_update::JobUpdate;
use crate::domain::node::{Departure, Node, Retirement};
use crate::domain::retirement::{self, KeptLeave};
use crate::domain::run::Run;
use crate::domain::stage_selection::Member;
use crate::store::runs::Request;
use crate::store::{jobs, kept_leaves, members, nodes, runs};

/// For a machine that the server itself has given up on.
pub(super) fn of_gone(name: &str, cause: Departure) -> Retirement {
    Retirement {
        name: name.to_owned(),
        cause,
        is_gone: true,
        scope: None,
        start_within: DEFAULT_START_WITHIN,
        run: None,
        is_open: true,
    }
}

pub(super) fn by_server() -> Request {
    Request {
        key: None,
        hash: Sha256::of(b""),
        operator: None,
    }
}

/// Gives the run that retires the node, or `None` if it had nothing to run and has been removed.
pub(super) async fn begin(
    db: &mut Transaction<'_>,
    node: &mut Node,
    retirement: Retirement,
    actor: Actor<'_>,
    request: &Request,
) -> Result<Option<String>> {
    let cause = retirement.cause;
    let run = start(db, node, retirement, actor, request).await?;
    if run.is_none() {
        removal::remove_node(db, node, actor, cause).await?;
    }
    Ok(run)
}

/// `holder` has just lost `name` to `successor`, which is yet to be saved. With nothing to run, it stays listed as revoked.
pub(super) async fn begin_for_replaced(
    db: &mut Transaction<'_>,
    holder: &mut Node,
    successor: &mut Node,
    actor: Actor<'_>,
) -> Result<()> {
    let retirement = of_gone(&successor.name, Departure::Replaced);
    if start(db, holder, retirement.clone(), actor, &by_server())
        .await?
        .is_some()
    {
        successor.predecessor = Some(holder.id.clone());
        return Ok(());
    }
    successor.predecessor = holder.predecessor.take();
    holder.retirement = Some(Box::new(Retirement {
        is_open: false,
        ..retirement
    }));
    nodes::save(db, holder).await?;
    db.emit(webhook_events::node_removed(holder, Departure::Replaced))
        .await
}

async fn start(
    db: &mut Transaction<'_>,
    node: &mut Node,
    mut retirement: Retirement,
    actor: Actor<'_>,
    request: &Request,
) -> Result<Option<String>> {
    let open = node
        .retirement
        .as_ref()
        .filter(|old| old.is_open)
        .and_then(|old| old.run.clone());
    if let Some(run) = open.as_ref().filter(|_| retirement.is_gone) {
        go_on_without_node(db, run, node).await?;
    }
    // Its successor is no member of those runs, so they must not succeed.
    if retirement.cause != Departure::Replaced {
        leave_later_batches(db, node).await?;
    }
    if retirement.is_gone {
        let how = match retirement.cause {
            Departure::Replaced => "replaced by a rebuilt machine",
            Departure::Expired => "removed, being ephemeral and offline",
            _ => "retired as gone",
        };
        removal::end_work(db, node, how).await?;
    }
    retirement.run = match open {
        Some(run) => Some(run),
        None => next_run(db, node, &retirement, request).await?,
    };
    let Some(run) = retirement.run.clone() else {
        return Ok(None);
    };
    let detail = if retirement.is_gone { "as gone" } else { "" };
    AuditEvent::new("node.retire", detail)
        .on(Some(&retirement.name))
        .in_run(&run)
        .record_by(db, actor)
        .await?;
    node.retirement = Some(Box::new(retirement));
    nodes::save(db, node).await?;
    db.note_node_change(node);
    Ok(Some(run))
}

/// Else it would be set up again after it has left, or its removal would halt the rollout.
async fn leave_later_batches(db: &mut Transaction<'_>, node: &Node) -> Result<()> {
    for job in jobs::open_on(db, &node.id).await? {
        if job.is_plan && job.released_at.is_none() {
            let mut change = db.change_run(&job.run).await?;
            if change.run.sets_nodes_up() {
                change.leave_out(job);
            }
            db.apply(change).await?;
        }
    }
    Ok(())
}

/// For a machine that has died in mid-retirement.
async fn go_on_without_node(db: &mut Transaction<'_>, id: &str, node: &Node) -> Result<()> {
    let mut run = lookup::run(db, id).await?;
    if let Some(retires) = &mut run.options.retires {
        retires.is_gone = true;
    }
    runs::update_options(db, &run).await?;
    let mut updates = Vec::new();
    for mut job in jobs::of_member(db, id, &node.id).await? {
        job.is_node_gone = true;
        job.offered = true;
        updates.push(JobUpdate::new(job));
    }
    db.update_jobs(updates).await
}

/// Stores the run that does the node's next `on_leave` steps, if it has any left.
async fn next_run(
    db: &mut Transaction<'_>,
    node: &Node,
    retirement: &Retirement,
    request: &Request,
) -> Result<Option<String>> {
    let leaves = retirement::next_leaves(kept_leaves::of_node(db, &node.id).await?);
    let Some(KeptLeave { run: source, .. }) = leaves.first() else {
        return Ok(None);
    };
    let source = lookup::run(db, source).await?;
    let earlier = match retirement::tried_in(&leaves) {
        Some(id) => Some(lookup::run(db, id).await?),
        None => None,
    };
    // A node that is there after all still owes its own steps, and those that were left out for a dead one.
    let was_gone = |run: &Run| run.options.retires.as_ref().is_some_and(|old| old.is_gone);
    let earlier = earlier.filter(|earlier| retirement.is_gone || !was_gone(earlier));
    let stages = match &earlier {
        Some(earlier) => retries::stages(earlier),
        None => {
            let target = retirement.name.parse().map_err(Error::BadRequest)?;
            retirement::stages(&source, &leaves, &target)
        }
    };
    let options = retirement::options(&source, &node.id, retirement);
    let run = Run {
        created_at: clock_mark::time_of_issue(db).await?,
        retry_of: earlier.map(|earlier| earlier.id),
        ..Run::new(
            new_id(dialhome_shared::name::RUN_ID_PREFIX)?,
            source.name.clone(),
            RunKind::Plan,
            stages,
            options,
        )
    };
    runs::insert(db, &run, request).await?;
    if let Some(earlier) = &run.retry_of {
        let members = members::of_run(db, earlier).await?;
        retries::inherit(db, earlier, &run, members).await?;
    } else {
        runs::copy_plan(db, &source.id, &run.id).await?;
        let member = |stage| Member {
            name: retirement.name.clone(),
            ..Member::new(stage, node)
        };
        let members: Vec<Member> = (0..run.stages.len() as u32).map(member).collect();
        members::save(db, members.iter().map(|member| (&run.id, member))).await?;
    }
    kept_leaves::note_tried(db, &leaves, &run.id).await?;
    db.start_later(&run.id).await?;
    Ok(Some(run.id))
}

/// Ends one of a retirement's runs, and goes on from it.
pub(super) async fn finish_run(
    db: &mut Transaction<'_>,
    id: &str,
    mut status: Status,
) -> Result<()> {
    let mut change = db.change_run(id).await?;
    let node = match &change.run.options.retires {
        Some(retires) => nodes::find(db, &retires.node).await?,
        None => None,
    };
    if status == Status::Succeeded {
        kept_leaves::delete_done(db, id).await?;
        if change.run.status == Status::Cancelling {
            status = Status::Cancelled;
        }
    }
    if let Some(mut node) = node
        && let Some(mut retirement) = node.retirement.clone()
    {
        retirement.is_open = status == Status::Succeeded;
        // By its present name: a node that has been replaced has left the old one to its successor.
        if !retirement.is_open {
            change.run.message = format!(
                "the node stays, and `{}` resumes from here",
                retirement.command(&node.name)
            );
        }
        if retirement.is_open {
            let request = Request {
                operator: change.run.operator.clone(),
                ..by_server()
            };
            change.run.next_run = next_run(db, &node, &retirement, &request).await?;
        }
        if retirement.is_open && change.run.next_run.is_none() {
            removal::remove_node(db, &node, Actor::Server, retirement.cause).await?;
        } else {
            retirement.run = change.run.next_run.clone().or(retirement.run);
            node.retirement = Some(retirement);
            nodes::save(db, &node).await?;
            db.note_node_change(&node);
        }
    }
    change.finish(status);
    db.apply(change).await.map(drop)
}
