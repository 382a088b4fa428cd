//! What the server does. Each service loads, lets the domain decide, and commits; it holds only what it uses.

mod absent_nodes;
mod access;
mod admission;
mod audit;
mod boot_documents;
mod bundled_files;
mod caller;
mod clock_mark;
mod confinement;
mod connections;
mod database;
mod delegator;
mod deliveries;
mod drift;
mod error;
mod files;
mod inheritance;
pub mod inventory;
mod lookup;
mod nodes;
mod offline_dry_runs;
mod paging;
mod peers;
mod picks;
mod random;
mod refusals;
mod removal;
mod rendering;
mod retention;
mod retirement;
mod retries;
mod rollout;
mod rounds;
mod runs;
mod schedules;
mod secrets;
mod settings;
mod signals;
mod streams;
mod stuck_jobs;
mod tokens;
mod webhook_events;
mod why;

use std::sync::Arc;
use std::time::Duration;

pub use access::{Callback, SignedIn, new_api_key};
pub use audit::AuditEvent;
pub use caller::Caller;
pub use clock_mark::{MARK_CLOCK_EVERY, mark_clock, resume_clock};
pub use connections::{Connection, Outbound};
pub use deliveries::Deliveries;
pub use error::{Error, Result};
pub use files::Files;
pub use paging::Paging;
pub use random::random;
pub use refusals::Refusals;
pub use rounds::FLOODED;
pub use runs::NodeFilter;
pub use settings::{Retention, Settings};
pub use signals::FleetChanges;
pub use webhook_events::Event;

pub use crate::domain::joining::Origin;
use crate::oidc::Provider;
use crate::seal::Seal;
use crate::store::Store;
pub use crate::store::audit::Filter as AuditFilter;
pub use crate::store::deliveries::Delivery;

/// For storing the ends of connections, and then for closing the database.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

/// For the ways in to pick from. No service can reach this.
pub struct Services {
    pub settings: Arc<Settings>,
    pub database: Arc<database::Database>,
    pub connections: Arc<connections::Connections>,

    // For operators.
    pub access: access::Access,
    pub tokens: tokens::Tokens,
    pub nodes: nodes::Nodes,
    pub runs: Arc<runs::Runs>,
    pub schedules: schedules::Schedules,
    pub secrets: secrets::Secrets,
    pub files: Files,
    pub streams: streams::Streams,
    pub diagnoses: why::Diagnoses,
    pub inventory: inventory::Inventory,

    // For agents and other servers.
    pub admission: admission::Admission,
    pub refusals: Arc<Refusals>,
    pub rounds: Arc<rounds::Rounds>,
    pub peers: Arc<peers::Peers>,

    // For background tasks.
    pub rollout: rollout::Rollout,
    pub offline_dry_runs: offline_dry_runs::OfflineDryRuns,
    pub delegator: delegator::Delegator,
    pub absent_nodes: absent_nodes::AbsentNodes,
    pub pruner: retention::Pruner,
    pub deliveries: Deliveries,
}

impl Services {
    pub fn new(store: Store, seal: Seal, settings: Settings) -> Self {
        let limits = settings.limits.clone();
        let settings = Arc::new(settings);
        let connections = Arc::new(connections::Connections::default());
        let database = Arc::new(database::Database::new(
            store,
            seal,
            connections.clone(),
            settings.clone(),
        ));
        let renderer = Arc::new(rendering::Renderer::new(database.clone(), limits.clone()));
        let runs = Arc::new(runs::Runs::new(
            database.clone(),
            renderer.clone(),
            limits.clone(),
        ));
        let refusals = Arc::new(Refusals::new(database.clone()));
        let peers = Arc::new(peers::Peers {
            database: database.clone(),
            connections: connections.clone(),
            settings: settings.clone(),
        });
        Self {
            access: access::Access {
                database: database.clone(),
                pin: settings.pin,
                exchanges: Default::default(),
                provider: settings
                    .oidc
                    .clone()
                    .map(|oidc| Provider::new(oidc, settings.pin)),
            },
            tokens: tokens::Tokens {
                database: database.clone(),
                settings: settings.clone(),
            },
            nodes: nodes::Nodes {
                database: database.clone(),
            },
            schedules: schedules::Schedules {
                database: database.clone(),
                runs: runs.clone(),
            },
            runs,
            secrets: secrets::Secrets {
                database: database.clone(),
            },
            files: Files {
                database: database.clone(),
                max_size: limits.file,
                bundled: Default::default(),
            },
            streams: streams::Streams {
                database: database.clone(),
                connections: connections.clone(),
            },
            diagnoses: why::Diagnoses {
                database: database.clone(),
                connections: connections.clone(),
                peers: peers.clone(),
                settings: settings.clone(),
            },
            inventory: inventory::Inventory::new(database.clone()),
            admission: admission::Admission {
                database: database.clone(),
                connections: connections.clone(),
                peers: peers.clone(),
                refusals: refusals.clone(),
                settings: settings.clone(),
            },
            rounds: Arc::new(rounds::Rounds::new(
                database.clone(),
                connections.clone(),
                renderer.clone(),
                settings.clone(),
            )),
            rollout: rollout::Rollout {
                database: database.clone(),
                reader_patience: limits.reader_patience,
            },
            delegator: delegator::Delegator {
                database: database.clone(),
                renderer: renderer.clone(),
            },
            offline_dry_runs: offline_dry_runs::OfflineDryRuns {
                database: database.clone(),
                renderer,
            },
            absent_nodes: absent_nodes::AbsentNodes {
                database: database.clone(),
                connections: connections.clone(),
                settings: settings.clone(),
                offline_since: Default::default(),
            },
            pruner: retention::Pruner {
                database: database.clone(),
                retention: settings.retention,
            },
            deliveries: Deliveries {
                database: database.clone(),
            },
            refusals,
            peers,
            connections,
            database,
            settings,
        }
    }

    /// Lets the write in progress finish, and closes the database.
    pub async fn shut_down(&self) {
        self.database.signals.stop();
        self.connections.end_all();
        let leave = async {
            self.connections.until_all_are_closed().await;
            let _ = self.refusals.record_left_out_refusals().await;
            let _ = mark_clock(&self.database).await;
            if self.database.store.is_shared() {
                let _ = self.peers.leave().await;
            }
        };
        let _ = tokio::time::timeout(SHUTDOWN_PATIENCE, leave).await;
        let _ = tokio::time::timeout(SHUTDOWN_PATIENCE, self.database.store.close()).await;
    }
}
