//! Asks an online node what it sees now: of its units, or of a step that is running.

use std::time::Duration;

use axum::http::Request;
use dialhome_shared::causes::Inspection;
use dialhome_shared::id::JobId;
use dialhome_shared::stream::{self, Packet};
use tokio::time::timeout;

use super::Diagnoses;
use crate::domain::node::Node;
use crate::peer;
use crate::service::streams::NodeStream;

/// A little longer than the node gives its inspector.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// The first whose agents can be asked.
const PROTOCOL: u32 = 2;

impl Diagnoses {
    /// `None` if it cannot be asked, or does not answer in time. `why` then goes by what is stored.
    pub(super) async fn inspect(&self, node: &Node, job: Option<JobId>) -> Option<Inspection> {
        if !node.online || node.protocol < Some(PROTOCOL) {
            return None;
        }
        let ask = async {
            if !self.peers.is_elsewhere(node) {
                return self.inspect_here(&node.id, job).await;
            }
            let query = job.map(|job| format!("?job={job}")).unwrap_or_default();
            let request = Request::get(format!("{}{query}", peer::INSPECT_PATH));
            let answer = self.peers.ask_holder(node, None, request).await.ok()?;
            let body = axum::body::to_bytes(answer.into_body(), Inspection::MAX_BYTES)
                .await
                .ok()?;
            serde_json::from_slice(&body).ok()?
        };
        timeout(PATIENCE, ask).await.ok()?
    }

    /// For a node whose link this server holds.
    pub async fn inspect_here(&self, node: &str, job: Option<JobId>) -> Option<Inspection> {
        let ask = async {
            let connection = self.connections.of_node(node)?;
            let (_stream, mut packets) =
                NodeStream::open(connection, stream::Request::Inspect { job }).await?;
            let Packet::Data(json) = Packet::decode(&packets.recv().await?.0) else {
                return None;
            };
            serde_json::from_slice::<Inspection>(&json).ok()
        };
        let mut found = timeout(PATIENCE, ask).await.ok()??;
        found.bound();
        Some(found)
    }
}
