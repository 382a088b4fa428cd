//! The one writer of rounds. It takes those that wait as a group: it loads for all, has the
//! [domain](crate::domain::round::round) decide for each, stores for all, commits, and then answers.

mod group_size;
mod load;
mod store;

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dialhome_shared::units::Time;
use dialhome_shared::wire::{self, Refusal, RefusalCode, ToAgent};
use futures_util::FutureExt;

use super::audit::AuditEvent;
use super::connections::{Connection, Connections, Lane, PendingRound};
use super::database::{Database, Transaction};
use super::error::{Error, Result};
use super::rendering::Renderer;
use super::settings::Settings;
use crate::clock::{self, now};
use crate::domain::job::Job;
use crate::domain::node::CUT_OFF;
use crate::domain::round::{self, Context, Inbound, Outcome};
use crate::lock;
use crate::store::nodes;
use group_size::{GroupSize, MAX_BYTES};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// For a node whose row another server holds.
const LOCKED_PAUSE: Duration = Duration::from_millis(50);

pub const FLOODED: &str = "it flooded the server";

pub struct Rounds {
    database: Arc<Database>,
    connections: Arc<Connections>,
    renderer: Arc<Renderer>,
    settings: Arc<Settings>,
    started_at: Time,
}

enum Decision {
    Decided(Box<Outcome>),
    Locked,
    /// The group had no room for it.
    Left,
}

impl Rounds {
    pub fn new(
        database: Arc<Database>,
        connections: Arc<Connections>,
        renderer: Arc<Renderer>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            database,
            connections,
            renderer,
            settings,
            started_at: now(),
        }
    }

    pub async fn run(self: Arc<Self>) {
        let mut size = GroupSize::default();
        loop {
            let mut group = vec![self.connections.queue.next().await];
            // The group is filled only now, so that it has all that came while the database was busy.
            let transaction = self.database.write_nodes().await;
            self.fill(&mut group, size.nodes);
            size.note_lanes(group.iter().map(|pending| pending.lane), Instant::now());
            match transaction {
                Ok(transaction) => {
                    size.note_served(self.run_group(transaction, group, size.rows).await)
                }
                Err(error) => group
                    .into_iter()
                    .for_each(|pending| self.fail(pending, &error)),
            }
        }
    }

    fn fill(&self, group: &mut Vec<PendingRound>, size: usize) {
        let queue = &self.connections.queue;
        let mut nodes: HashSet<String> = group
            .iter()
            .map(|pending| pending.connection.node.clone())
            .collect();
        let mut bytes: usize = group.iter().map(|pending| pending.taken.bytes).sum();
        while group.len() < size
            && bytes < MAX_BYTES
            && let Some(pending) = queue.try_next()
        {
            // A node's last connection and its next one each need the other's result.
            if !nodes.insert(pending.connection.node.clone()) {
                return queue.put_back(pending, None);
            }
            bytes += pending.taken.bytes;
            group.push(pending);
        }
    }

    /// Gives the number of rounds that it had room for, if that was not all. After a failure each half is tried
    /// alone, so that one node's trouble stays its own.
    async fn run_group(
        self: &Arc<Self>,
        transaction: Transaction<'_>,
        group: Vec<PendingRound>,
        max_rows: usize,
    ) -> Option<usize> {
        let mut transaction = Some(transaction);
        let mut groups = vec![group];
        let mut room = None;
        while let Some(mut group) = groups.pop() {
            let begun = match transaction.take() {
                Some(transaction) => Ok(transaction),
                None => self.database.write_nodes().await,
            };
            let decided = match begun {
                Ok(transaction) => {
                    AssertUnwindSafe(self.decide(transaction, &group, max_rows))
                        .catch_unwind()
                        .await
                }
                Err(error) => {
                    groups
                        .into_iter()
                        .flatten()
                        .chain(group)
                        .for_each(|pending| self.fail(pending, &error));
                    return None;
                }
            };
            match decided.unwrap_or_else(|_| {
                Err(Error::Unavailable(
                    "the server failed while handling this".to_owned(),
                ))
            }) {
                Ok(decisions) => {
                    room = decisions
                        .iter()
                        .position(|decision| matches!(decision, Decision::Left));
                    self.conclude(group, decisions);
                }
                Err(error) if group.len() == 1 || matches!(error, Error::StorageFull) => {
                    group
                        .into_iter()
                        .for_each(|pending| self.fail(pending, &error));
                }
                Err(_) => groups.extend([group.split_off(group.len() / 2), group]),
            }
        }
        room
    }

    async fn decide(
        &self,
        mut transaction: Transaction<'_>,
        group: &[PendingRound],
        max_rows: usize,
    ) -> Result<Vec<Decision>> {
        let all_loaded =
            load::load(&mut transaction, &self.database.seal, &self.renderer, group).await?;
        let context = Context {
            now: now(),
            ahead: clock::ahead(),
            server: self.database.store.server,
            server_started: self.started_at,
            limits: &self.settings.limits,
        };
        let mut rows = 0;
        let mut decisions = Vec::new();
        for (PendingRound { taken, .. }, loaded) in group.iter().zip(all_loaded) {
            decisions.push(match loaded {
                None => Decision::Locked,
                Some(_) if rows > max_rows => Decision::Left,
                Some(loaded) => {
                    let outcome =
                        round::round(&taken.state, &taken.inbox, taken.is_woken, loaded, &context);
                    rows += outcome.writes.cost();
                    Decision::Decided(Box::new(outcome))
                }
            });
        }
        let decided = group
            .iter()
            .zip(&mut decisions)
            .filter_map(|(pending, decision)| match decision {
                Decision::Decided(outcome) => Some((&pending.connection.node, &mut **outcome)),
                _ => None,
            });
        let decided = decided.collect();
        store::store(&mut transaction, &self.database.seal, decided).await?;
        transaction.commit().await?;
        Ok(decisions)
    }

    fn conclude(self: &Arc<Self>, group: Vec<PendingRound>, decisions: Vec<Decision>) {
        let queue = &self.connections.queue;
        let mut left = Vec::new();
        for (pending, decision) in group.into_iter().zip(decisions) {
            match decision {
                Decision::Decided(outcome) => self.answer(pending, *outcome),
                Decision::Locked => queue.put_back(pending, Some(LOCKED_PAUSE)),
                Decision::Left => left.push(pending),
            }
        }
        left.into_iter()
            .rev()
            .for_each(|pending| queue.put_back(pending, None));
    }

    fn answer(
        self: &Arc<Self>,
        PendingRound {
            connection, taken, ..
        }: PendingRound,
        outcome: Outcome,
    ) {
        for warning in &outcome.warnings {
            tracing::warn!(node = connection.node, "{warning}");
        }
        let is_flooding = outcome.idle_messages > 0 && !connection.may_send(outcome.idle_messages);
        if let Some(offence) = outcome.offence.or(is_flooding.then_some(FLOODED)) {
            let rounds = Arc::clone(self);
            let connection = Arc::clone(&connection);
            self.connections.ban(&connection.node);
            tokio::spawn(async move { rounds.cut_off(&connection, offence).await });
        }

        let answers = outcome.answers.iter().map(wire::to_json).collect();
        let due = outcome.due.as_deref();
        let to_render: Vec<&Job> = self.connections.queue.update(&connection, |mailbox| {
            mailbox.finish(outcome.state, answers, outcome.is_last);
            if let Some(due) = due {
                mailbox.keep_for(due, outcome.is_unfinished);
            }
            if is_closing(&taken.inbox) {
                mailbox.close();
                return Vec::new();
            }
            if let Some(admitted) = mailbox.admitted.take() {
                let _ = admitted.send(
                    outcome
                        .writes
                        .node
                        .ok_or_else(|| refusal_among(&outcome.answers)),
                );
            }
            if mailbox.is_sending() {
                connection.has_output.notify_one();
            }
            let wanted = due
                .into_iter()
                .flatten()
                .filter(|job| outcome.to_render.contains(&job.id));
            wanted.filter(|job| mailbox.begin_draft(job.id)).collect()
        });
        for job in to_render {
            tokio::spawn(Arc::clone(self).render(Arc::clone(&connection), job.clone()));
        }
    }

    /// What a node has sent is tried again for as long as it stays connected. The rest it sends again.
    fn fail(&self, pending: PendingRound, error: &Error) {
        let mut mailbox = lock(&pending.connection.mailbox);
        if let Some(admitted) = mailbox.admitted.take() {
            let _ = admitted.send(Err(Refusal {
                code: RefusalCode::Unavailable,
                message: error.to_string(),
            }));
            return mailbox.close();
        }
        if is_closing(&pending.taken.inbox) {
            return mailbox.close();
        }
        drop(mailbox);
        if pending.connection.note_failure() && !self.database.signals.is_stopping() {
            tracing::error!(
                node = pending.connection.node,
                "cannot store what a node sent, and will keep trying: {error}"
            );
        }
        self.connections.queue.put_back(pending, Some(RETRY_PAUSE));
    }

    /// Has a job's next steps rendered, and then gives its node a round to store them.
    async fn render(self: Arc<Self>, connection: Arc<Connection>, job: Job) {
        let drafted = tokio::select! {
            drafted = self.renderer.draft(&job) => drafted,
            () = connection.until_it_ends() => return,
        };
        if let Err(error) = &drafted {
            tracing::error!(
                run = job.run,
                "cannot render a step, and will keep trying: {error}"
            );
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        lock(&connection.mailbox).end_draft(job.id, drafted.ok());
        self.connections.queue.wake(&connection, Lane::of(&job.run));
    }

    /// For a node that does what no agent would.
    pub async fn cut_off(&self, connection: &Connection, offence: &str) -> Result<()> {
        self.connections.ban(&connection.node);
        // Ending the connection cancels whoever has called, so that comes last.
        let noted = self.note_offence(&connection.node, offence).await;
        self.connections.end(connection);
        noted
    }

    async fn note_offence(&self, node: &str, offence: &str) -> Result<()> {
        let mut db = self.database.write().await?;
        let Some(mut node) = nodes::find(&mut db, node).await? else {
            return Ok(());
        };
        tracing::warn!(node = node.name, "cut a node off for a minute: {offence}");
        node.set_warning(
            CUT_OFF,
            Some(format!(
                "it was cut off at {}: {offence}; it may be compromised",
                clock::wall()
            )),
        );
        nodes::save(&mut db, &node).await?;
        let address = node.remote_address.as_deref().unwrap_or_default();
        AuditEvent::new("node.cut_off", offence)
            .on(Some(&node.name))
            .record_from(&mut db, address)
            .await?;
        db.commit().await
    }
}

fn is_closing(inbox: &[Inbound]) -> bool {
    matches!(inbox.last(), Some(Inbound::Disconnected { .. }))
}

fn refusal_among(answers: &[ToAgent]) -> Refusal {
    match answers.first() {
        Some(ToAgent::Refused(refusal)) => refusal.clone(),
        _ => Refusal {
            code: RefusalCode::Unavailable,
            message: "the server could not store the connection".to_owned(),
        },
    }
}
