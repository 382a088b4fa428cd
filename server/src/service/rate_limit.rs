//! Cuts off a node that does what no agent would.

use std::time::{Duration, Instant};

use super::audit::AuditEvent;
use super::{Connection, Result, Service};
use crate::clock;
use crate::store::nodes;

/// A whole backlog of samples fits, and then far more than an agent sends.
const BURST: f64 = 10_000.0;
const PER_SECOND: f64 = 50.0;
pub(super) const BAN: Duration = Duration::from_secs(60);

/// For the messages that nobody asked for. Results and output that move work on are free.
pub struct RateLimit(f64, Instant);

impl Default for RateLimit {
    fn default() -> Self {
        Self(BURST, Instant::now())
    }
}

impl RateLimit {
    /// False once it is used up.
    pub fn spend(&mut self, messages: usize) -> bool {
        let earned = std::mem::replace(&mut self.1, Instant::now()).elapsed().as_secs_f64() * PER_SECOND;
        self.0 = (self.0 + earned).min(BURST) - messages as f64;
        self.0 >= 0.0
    }
}

impl Service {
    pub async fn cut_off(&self, session: &Connection, offence: &str) -> Result<()> {
        self.hub.ban(&session.node);
        // Ending the session cancels whoever has called, so that comes last.
        let noted = self.note_offence(session, offence).await;
        self.hub.end(session);
        noted
    }

    async fn note_offence(&self, session: &Connection, offence: &str) -> Result<()> {
        let mut db = self.store.write().await?;
        let Some(mut node) = nodes::find(&mut db, &session.node).await? else { return Ok(()) };
        tracing::warn!(node = node.name, "cut a node off for a minute: {offence}");
        node.set_warning(
            crate::domain::node::CUT_OFF,
            Some(format!("it was cut off at {}: {offence}; it may be compromised", clock::wall())),
        );
        nodes::save(&mut db, &node).await?;
        AuditEvent::new("node.cut_off", offence)
            .on(Some(&node.name))
            .record_from(&mut db, node.remote_address.as_deref().unwrap_or_default())
            .await?;
        Ok(db.commit().await?)
    }
}
