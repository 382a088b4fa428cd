//! What happens because time passes. Each looks on a reader first, so an idle server writes nothing.

use dialhome_shared::units::{Span, Time};

use super::audit::Actor;
use super::{Result, Service, now, removal};
use crate::clock::shown;
use crate::domain::series;
use crate::store::{Db, blobs, expiry, failures, jobs, metrics, nodes, servers};

const UNUSED_UPLOAD_LIFE: Span = Span::seconds(24 * 3600);
const COARSE_STEP: Span = Span::seconds(300);

/// How long things are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    pub detail: Span,
    pub metrics: Span,
    pub runs: Span,
    pub audit: Span,
}

impl Service {
    pub async fn enforce_deadlines(&self) -> Result<()> {
        let now = now();
        // A reader cannot be blamed for the time that this server was down.
        let held_before =
            Some(now.minus(self.settings.limits.reader_patience)).filter(|time| *time > self.started_at);
        if self.hub.is_stopping()
            || jobs::overdue(&mut self.store.read().await?, now, held_before).await?.is_empty()
        {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        let mut overdue = jobs::overdue(&mut db, now, held_before).await?;
        for job in &mut overdue {
            let changes = job.expire(now);
            job.drop_reader();
            jobs::save(&mut db, job, changes, now).await?;
        }
        self.commit(db, overdue.into_iter().map(|job| job.node).collect()).await
    }

    pub async fn remove_ephemeral_nodes(&self) -> Result<()> {
        if self.hub.is_stopping()
            || nodes::overdue(&mut self.store.read().await?, self.started_at, now()).await?.is_empty()
        {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        let overdue = nodes::overdue(&mut db, self.started_at, now()).await?;
        for node in &overdue {
            let cause = "removed, being ephemeral and offline";
            removal::remove_node(&mut db, node, Actor::Server, Some(cause)).await?;
        }
        self.commit(db, Vec::new()).await?;
        overdue.iter().for_each(|node| self.announce(node, "removed: it was ephemeral and stayed offline"));
        Ok(())
    }

    /// Marks nodes offline whose connection or server is gone, and ends connections that no longer speak for theirs.
    pub async fn forget_dead_sessions(&self) -> Result<()> {
        let mut db = self.store.read().await?;
        let (mut dead, living) = (nodes::connected(&mut db).await?, servers::all(&mut db).await?);
        drop(db);
        let mut held = self.hub.held();
        dead.retain(|found| {
            let is_here = held.get(&found.node) == Some(&found.connection);
            if is_here && !found.must_be_told {
                held.remove(&found.node);
            }
            !is_here
                && (found.server == self.store.server
                    || living.iter().all(|server| server.id != found.server))
        });
        held.keys().for_each(|node| self.hub.wake_here(node));
        if dead.is_empty() {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        for nodes::Connected { node, connection: session, .. } in dead {
            nodes::forget_session(&mut db, &node, session).await?;
        }
        Ok(db.commit().await?)
    }

    /// In many short transactions, between which other writers have their turn.
    pub async fn prune(&self) -> Result<()> {
        let (Retention { detail, metrics: coarse, runs, audit }, now) = (self.settings.retention, now());
        // A node is taken up once it has enough for a block of peaks.
        while let due @ [_, ..] = &metrics::with_detail_before(
            &mut self.store.read().await?,
            now.minus(Span(detail.0 + detail.0 / 12)),
        )
        .await?[..]
        {
            let mut db = self.store.write().await?;
            for node in due {
                thin(&mut db, node, now.minus(detail)).await?;
            }
            db.commit().await?;
        }
        let mut has_more = true;
        while has_more && !self.hub.is_stopping() {
            let mut db = self.store.write().await?;
            has_more = metrics::prune(&mut db, now.minus(coarse)).await?
                || expiry::delete_runs(&mut db, now.minus(runs)).await?
                || expiry::delete_blob(&mut db, now.minus(runs.min(UNUSED_UPLOAD_LIFE))).await?;
            if !has_more {
                expiry::delete_standing_output(&mut db, now.minus(runs)).await?;
                crate::store::audit::prune(&mut db, shown(now).minus(audit)).await?;
                blobs::discard_unfinished(&mut db, now.minus(UNUSED_UPLOAD_LIFE)).await?;
            }
            db.commit().await?;
        }
        Ok(())
    }
}

/// Replaces a node's detail from before then with its peaks.
pub(super) async fn thin(db: &mut Db, node: &str, before: Time) -> Result<()> {
    while let detail @ [_, ..] = &metrics::take_detail(db, node, before).await?[..] {
        failures::keep(db, node, detail).await?;
        metrics::add_coarse(db, node, &series::peaks(detail, COARSE_STEP)).await?;
    }
    Ok(())
}
