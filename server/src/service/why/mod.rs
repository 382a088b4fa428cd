//! Gathers the evidence for `why`.

mod difference;
mod live;
mod run;
mod server;
pub(super) mod stored;
pub(super) mod waits;

use std::sync::Arc;

use dialhome_shared::api::{Diagnosis, Finding, Metric};

use super::caller::Caller;
use super::connections::Connections;
use super::database::Database;
use super::error::{Error, Result};
use super::lookup;
use super::peers::Peers;
use super::settings::Settings;
use crate::clock;
use crate::domain::findings::{self, machine};
use crate::domain::node::{Membership, Node};
use crate::store::{self, Db, tokens};

pub struct Diagnoses {
    pub(super) database: Arc<Database>,
    pub(super) connections: Arc<Connections>,
    pub(super) peers: Arc<Peers>,
    pub(super) settings: Arc<Settings>,
}

impl Diagnoses {
    pub async fn why_node(&self, caller: &Caller, name_or_id: &str) -> Result<Diagnosis> {
        let mut db = self.database.read().await?;
        let node = match lookup::node(&mut db, caller, name_or_id).await {
            // A machine that was turned away is no node, but it gave a name.
            Err(Error::NotFound(why)) => {
                let refusal = store::latest_refusals(&mut db, [name_or_id].iter())
                    .await?
                    .remove(name_or_id)
                    .ok_or(Error::NotFound(why))?;
                let refused = Finding {
                    nodes: vec![name_or_id.to_owned()],
                    ..findings::node::turned_away(&refusal, clock::ahead())
                };
                return Ok(Diagnosis {
                    summary: format!("{name_or_id} has not joined"),
                    findings: vec![refused],
                    ..Diagnosis::default()
                });
            }
            found => found?,
        };
        let (mut found, latest) = diagnose_node(&mut db, &node).await?;
        let stalled = waits::plans_with_lost_picks(&mut db, caller).await?;
        found.extend(waits::of_node(&mut db, &stalled, &node).await?);
        // No reader of the database waits for a node.
        drop(db);
        let (stoppages, seen) = tokio::join!(self.stoppages(), self.inspect(&node, None));
        found.extend(stoppages);
        let name = &node.name;
        let units = seen.iter().flat_map(|seen| &seen.observations);
        found.extend(findings::about(
            name,
            None,
            units.filter_map(findings::observed),
        ));
        let status = node.status().as_str();
        let summary = match latest {
            _ if node.membership == Membership::Unapproved => {
                format!("{name} gets no work until `dialhome node approve {name}`")
            }
            Some(latest) if found.is_empty() && node.online => {
                let state = if machine::has_room(&latest.sample) {
                    "healthy"
                } else {
                    "heavily used"
                };
                format!(
                    "{name} is {status} and {state}: {}",
                    machine::figures(&latest.sample)
                )
            }
            _ => format!("{name} is {status}"),
        };
        Ok(Diagnosis {
            summary,
            findings: findings::sort_and_merge(found),
            ..Diagnosis::default()
        })
    }
}

/// The findings, and the latest sample.
async fn diagnose_node(db: &mut Db, node: &Node) -> Result<(Vec<Finding>, Option<Metric>)> {
    let latest = stored::latest(db, node).await?;
    let token = tokens::for_name(db, &node.name).await?.pop();
    let subject = stored::Subject {
        node,
        latest: latest.as_ref(),
        token: token.as_ref(),
    };
    Ok((stored::findings(db, &[subject]).await?.concat(), latest))
}
