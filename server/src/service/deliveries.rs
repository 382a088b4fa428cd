//! Hands out the webhook calls that are due, and notes how they went.

use std::sync::Arc;

use dialhome_shared::units::{Span, Time};

use super::database::Database;
use super::error::Result;
use crate::clock::now;
use crate::store::deliveries::{self, Delivery};

/// Longer than a call may take.
const HELD: Span = Span::seconds(30);
const GIVE_UP_AFTER: Span = Span::seconds(24 * 3600);

pub struct Deliveries {
    pub(super) database: Arc<Database>,
}

impl Deliveries {
    pub async fn claim_deliveries(&self) -> Result<Vec<Delivery>> {
        if deliveries::count(&mut self.database.read().await?, now()).await? == 0 {
            return Ok(Vec::new());
        }
        let mut db = self.database.write().await?;
        let claimed = deliveries::claim(&mut db, now(), now().plus(HELD)).await?;
        db.commit().await.map(|()| claimed)
    }

    /// Gives the time of the next attempt, if there is to be one. With no `failure`, it is done.
    pub async fn settle_delivery(
        &self,
        delivery: &Delivery,
        failure: Option<&str>,
    ) -> Result<Option<Time>> {
        let pause = (500u64 << delivery.attempts.min(13)).min(3_600_000);
        let again = now().plus(Span(fastrand::u64(pause / 2..=pause)));
        let again = Some(again)
            .filter(|time| failure.is_some() && time.since(delivery.created_at) < GIVE_UP_AFTER);
        let mut db = self.database.write().await?;
        deliveries::put_off(&mut db, &delivery.id, again, failure).await?;
        db.commit().await.map(|()| again)
    }
}
