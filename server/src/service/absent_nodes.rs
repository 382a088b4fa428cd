//! What happens to nodes because they stay away. Each looks on a reader first, so an idle server writes nothing.

use std::collections::HashMap;
use std::sync::Arc;

use dialhome_shared::units::Time;

use super::audit::Actor;
use super::connections::{Connections, Lane};
use super::database::Database;
use super::error::Result;
use super::settings::Settings;
use super::{removal, webhook_events};
use crate::clock::now;
use crate::store::{nodes, servers};

const FORGOTTEN_AT_ONCE: usize = 2000;

pub struct AbsentNodes {
    pub(super) database: Arc<Database>,
    pub(super) connections: Arc<Connections>,
    pub(super) settings: Arc<Settings>,
    pub(super) started_at: Time,
}

impl AbsentNodes {
    pub async fn remove_ephemeral(&self) -> Result<()> {
        let overdue =
            nodes::overdue(&mut self.database.read().await?, self.started_at, now()).await?;
        for found in overdue
            .iter()
            .take_while(|_| !self.database.signals.is_stopping())
        {
            let mut db = self.database.write().await?;
            // It may have come back meanwhile.
            if nodes::find(&mut db, &found.id).await?.as_ref() == Some(found) {
                removal::remove_node(
                    &mut db,
                    found,
                    Actor::Server,
                    Some("removed, being ephemeral and offline"),
                )
                .await?;
                db.commit().await?;
                removal::log(found, "removed: it was ephemeral and stayed offline");
            }
        }
        Ok(())
    }

    /// Tells webhooks. The time for which this server was down does not count.
    pub async fn report_silent(&self) -> Result<()> {
        let since = now().minus(self.settings.silent_after);
        if self.settings.webhooks.is_empty()
            || since < self.started_at
            || nodes::silent(&mut self.database.read().await?, since)
                .await?
                .is_empty()
        {
            return Ok(());
        }
        let mut db = self.database.write().await?;
        let mut silent = nodes::silent(&mut db, since).await?;
        silent
            .iter_mut()
            .for_each(|node| node.is_silence_reported = true);
        nodes::save_all(&mut db, silent.iter()).await?;
        for node in silent {
            db.emit(webhook_events::node_silent(node)).await?;
        }
        db.commit().await
    }

    /// Marks nodes offline whose connection or server is gone, and ends connections that no longer speak for theirs.
    pub async fn forget_dead_connections(&self) -> Result<()> {
        let mut db = self.database.read().await?;
        let mut dead = nodes::connected(&mut db).await?;
        let living = servers::all(&mut db).await?;
        drop(db);
        let mut held: HashMap<i64, _> = self
            .connections
            .all()
            .into_iter()
            .map(|connection| (connection.id, connection))
            .collect();
        let is_elsewhere = |server: i64| {
            server != self.database.store.server && living.iter().any(|other| other.id == server)
        };
        dead.retain(|found| {
            held.remove(&found.connection).is_none() && !is_elsewhere(found.server)
        });
        held.values()
            .for_each(|connection| self.connections.queue.wake(connection, Lane::general()));
        for some in dead.chunks(FORGOTTEN_AT_ONCE) {
            let mut db = self.database.write().await?;
            nodes::forget_connections(&mut db, some).await?;
            some.iter()
                .for_each(|dead| db.note_fleet_change(&dead.node));
            db.commit().await?;
        }
        Ok(())
    }
}
