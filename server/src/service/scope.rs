//! Gathers what a step's templates read.

use std::ops::Range;

use dialhome_shared::api::RunKind;
use dialhome_shared::plan::{Peer, Reads, Scope, StageNodes};

use super::{Result, Service};
use crate::domain::job::Job;
use crate::domain::node::Node;
use crate::domain::run::Run;
use crate::store::{Db, members, products, steps};

impl Service {
    /// `scope` is that of the job's step before, or new.
    pub(super) async fn fill_scope(
        &self,
        db: &mut Db,
        scope: &mut Scope,
        reads: &Reads,
        run: &Run,
        job: &Job,
        node: &Node,
    ) -> Result<()> {
        scope.node = self.peer(db, run, node.clone(), 0..if reads.node { u32::MAX } else { 0 }).await?;
        for place in &reads.places {
            if !scope.steps.contains_key(place) {
                scope.steps.insert(*place, steps::verdict(db, job, *place).await?);
            }
        }
        scope.stages.retain(|name, _| reads.stages.contains(name));
        for (index, stage) in (0..).zip(&run.stages) {
            let (name, is_own) = (&stage.plan.name, index == job.stage);
            if reads.stages.contains(name) && !scope.stages.contains_key(name) {
                let mut peers = Vec::new();
                for peer in members::peers(db, &run.id, index, is_own).await? {
                    peers.push(
                        self.peer(db, run, peer, if is_own { 0..0 } else { stage.plan.steps.clone() })
                            .await?,
                    );
                }
                scope.stages.insert(name.clone(), StageNodes::new(peers).into());
            }
        }
        scope.secrets.clear();
        for name in &reads.secrets {
            let generated = run.terms.generated.get(name);
            let value =
                match self.secret_for(db, generated.unwrap_or(name), node, run.terms.scope.as_ref()).await? {
                    Err(_) if generated.is_some() && run.kind == RunKind::DryRun => {
                        Ok("a secret that is yet to be generated".to_owned())
                    }
                    value => value,
                };
            scope.secrets.insert(name.clone(), value);
        }
        Ok(())
    }

    /// With what it captured at these places.
    async fn peer(&self, db: &mut Db, run: &Run, node: Node, places: Range<u32>) -> Result<Peer> {
        let mut peer = Peer { name: node.name, labels: node.labels, facts: node.facts, ..Peer::default() };
        if !places.is_empty() {
            for stored in products::of_node(db, &run.id, &node.id, places).await? {
                peer.outputs.extend(self.output_of(db, &stored).await?);
            }
        }
        Ok(peer)
    }
}
