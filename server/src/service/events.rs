//! Events for webhooks. Each is stored in the transaction that gives rise to it, so none is lost.

use dialhome_shared::units::{Span, Time};
use serde_json::{Value, json};

use super::{Result, Service, new_id, now};
use crate::clock::{self, shown};
use crate::domain::node::Node;
use crate::domain::run::Run;
use crate::store::deliveries::{self, Delivery};
use crate::store::{Db, nodes};

/// Longer than a call may take.
const HELD: Span = Span::seconds(30);
const GIVE_UP_AFTER: Span = Span::seconds(24 * 3600);

#[derive(Clone, Copy, PartialEq, serde::Deserialize, serde::Serialize)]
pub enum Event {
    #[serde(rename = "run.failed")]
    RunFailed,
    #[serde(rename = "node.joined")]
    NodeJoined,
    #[serde(rename = "node.silent")]
    NodeSilent,
}

impl Service {
    async fn emit(&self, db: &mut Db, event: Event, text: String, data: Value) -> Result<()> {
        let body = json!({ "type": event, "timestamp": clock::wall(), "text": dialhome_shared::text::harmless(&text), "data": data }).to_string();
        for (hook, _) in self.settings.webhooks.iter().filter(|(_, events)| events.contains(&event)) {
            let delivery = Delivery {
                id: new_id("msg_")?,
                hook: hook.clone(),
                body: body.clone(),
                attempts: 0,
                created_at: now(),
            };
            deliveries::insert(db, &delivery).await?;
        }
        Ok(())
    }

    /// `late_joiner` is the node that has failed under a standing plan.
    pub(super) async fn emit_run_failed(
        &self,
        db: &mut Db,
        run: &Run,
        late_joiner: Option<&str>,
    ) -> Result<()> {
        let place = late_joiner.map(|node| format!(" on {node}")).unwrap_or_default();
        let text = format!("{} failed{place}; see `dialhome why {}`", run.name, run.id);
        self.emit(db, Event::RunFailed, text, json!({ "run": shown(run.view()), "late_joiner": late_joiner }))
            .await
    }

    pub(super) async fn emit_node_joined(&self, db: &mut Db, node: &Node) -> Result<()> {
        self.emit(
            db,
            Event::NodeJoined,
            format!("{} has joined", node.name),
            json!({ "node": shown(node.clone().view(now())) }),
        )
        .await
    }

    /// The time for which this server was down does not count.
    pub async fn report_silent_nodes(&self) -> Result<()> {
        let since = now().minus(self.settings.silent_after);
        if self.settings.webhooks.is_empty()
            || since < self.started_at
            || nodes::silent(&mut self.store.read().await?, since).await?.is_empty()
        {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        for mut node in nodes::silent(&mut db, since).await? {
            node.is_silence_reported = true;
            nodes::save(&mut db, &node).await?;
            let is_clean = node.history.disconnect.as_ref().map(|disconnect| disconnect.is_clean);
            let text = format!("{0} has gone silent; see `dialhome why {0}`", node.name);
            self.emit(
                &mut db,
                Event::NodeSilent,
                text,
                json!({ "node": shown(node.view(now())), "shut_down_cleanly": is_clean }),
            )
            .await?;
        }
        Ok(db.commit().await?)
    }

    pub async fn claim_deliveries(&self) -> Result<Vec<Delivery>> {
        if deliveries::count(&mut self.store.read().await?, now()).await? == 0 {
            return Ok(Vec::new());
        }
        let mut db = self.store.write().await?;
        let claimed = deliveries::claim(&mut db, now(), now().plus(HELD)).await?;
        Ok(db.commit().await.map(|()| claimed)?)
    }

    /// Gives the time of the next attempt, if there is to be one.
    pub async fn settle_delivery(&self, delivery: &Delivery, is_done: bool) -> Result<Option<Time>> {
        let pause = (500u64 << delivery.attempts.min(13)).min(3_600_000);
        let again = now().plus(Span(fastrand::u64(pause / 2..=pause)));
        let again = Some(again).filter(|time| !is_done && time.since(delivery.created_at) < GIVE_UP_AFTER);
        let mut db = self.store.write().await?;
        deliveries::put_off(&mut db, &delivery.id, again).await?;
        Ok(db.commit().await.map(|()| again)?)
    }
}
