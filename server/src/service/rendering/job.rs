//! Renders the steps of one job, one after another, with all that their templates read.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use dialhome_shared::api::RunKind;
use dialhome_shared::limits::Limits;
use dialhome_shared::plan::{Peer, PlannedStep, Reads, RenderInputs, Rendered, StageNodes};

use super::cache::{CachedRun, PlanCache, SharedStep};
use super::slots::RenderQueue;
use crate::domain::job::Job;
use crate::domain::node::Node;
use crate::domain::{dispatch, round};
use crate::service::database::Database;
use crate::service::error::{Error, Result};
use crate::service::secrets;
use crate::store::{Db, members, nodes, products, restarts, steps};

pub struct JobRenderer<'a> {
    pub database: &'a Database,
    pub cache: &'a PlanCache,
    pub limits: &'a Limits,
    pub queue: &'a RenderQueue,
    pub run: Arc<CachedRun>,
    /// What was read of other nodes after this is as good as reading it now.
    pub asked_at: Instant,
    pub is_online: bool,
    /// Read when a step first needs it.
    pub node: Option<Node>,
    pub inputs: RenderInputs,
}

pub fn render(
    run: &CachedRun,
    planned: &PlannedStep,
    inputs: &RenderInputs,
    is_online: bool,
    limits: &Limits,
) -> Rendered {
    match run.run.kind {
        _ if run.run.options.checks_drift => planned.drift_check(inputs, limits),
        RunKind::DryRun => planned.preview(inputs, is_online, limits),
        _ => planned.render(inputs, limits),
    }
}

impl JobRenderer<'_> {
    /// `None` if the step waits for a result. No connection to the database is held while it renders.
    pub async fn render(&mut self, job: &Job, number: u32) -> Result<Option<Arc<Rendered>>> {
        let place = job.first_place + number;
        let planned = self
            .cache
            .load_planned(self.database, &self.run, place)
            .await?;
        if dispatch::rendered_from(place, &planned.reads) > job.next_place() {
            return Ok(None);
        }
        let shared = self.cache.shared(&self.run, place, self.is_online);
        if let Some(shared) =
            shared.filter(|shared| shared.as_of.is_none_or(|time| time >= self.asked_at))
        {
            return Ok(Some(shared.rendered));
        }
        if !planned.is_same_for_all_nodes()
            && let Some(refusal) = self.read_node(job, place, &planned).await?
        {
            return Ok(Some(Arc::new(refusal)));
        }
        let as_of = self.read_stages(job, &planned.reads).await?;

        let render = || {
            render(
                &self.run,
                &planned,
                &self.inputs,
                self.is_online,
                self.limits,
            )
        };
        let rendered = Arc::new(if planned.has_templates() {
            tokio::task::block_in_place(render)
        } else {
            render()
        });
        if planned.is_same_for_all_nodes() {
            self.cache.add_shared(
                &self.run,
                place,
                self.is_online,
                SharedStep {
                    rendered: Arc::clone(&rendered),
                    as_of,
                },
            );
        }
        Ok(Some(rendered))
    }

    /// Gives what stands in for the step if the run may no longer reach the node.
    async fn read_node(
        &mut self,
        job: &Job,
        place: u32,
        planned: &PlannedStep,
    ) -> Result<Option<Rendered>> {
        let Self {
            database,
            run,
            inputs,
            ..
        } = self;
        let run = &run.run;
        let reads = &planned.reads;
        let mut db = database.read().await?;
        if self.node.is_none() {
            self.node = nodes::find(&mut db, &job.node).await?;
        }
        let node = self
            .node
            .as_ref()
            .ok_or_else(|| Error::NotFound("the node has been removed".to_owned()))?;
        if let Some(refusal) = round::out_of_scope(run.options.scope.as_ref(), node) {
            return Ok(Some(refusal));
        }

        if reads.node || inputs.node.name.is_empty() {
            let captured = 0..if reads.node { u32::MAX } else { 0 };
            let own = peers(
                &mut db,
                database,
                &run.id,
                std::slice::from_ref(node),
                captured,
            )
            .await?;
            inputs.node = own.into_iter().next().unwrap_or_default();
        }
        let lacking: Vec<u32> = reads
            .places
            .iter()
            .copied()
            .filter(|place| !inputs.steps.contains_key(place))
            .collect();
        inputs
            .steps
            .extend(steps::verdicts(&mut db, job, &lacking).await?);
        inputs.secrets.clear();
        for name in &reads.secrets {
            let generated = run.options.generated.get(name);
            let found = secrets::for_node(
                &mut db,
                &database.seal,
                generated.unwrap_or(name),
                node,
                run.options.scope.as_ref(),
            );
            let value = match found.await? {
                Err(_) if generated.is_some() && run.kind == RunKind::DryRun => {
                    Ok("a secret that is yet to be generated".to_owned())
                }
                value => value,
            };
            inputs.secrets.insert(name.clone(), value);
        }
        inputs.owed = if planned.watches_steps() {
            restarts::owed(&mut db, job, place).await?
        } else {
            Vec::new()
        };
        Ok(None)
    }

    /// One reading of a stage serves all the jobs that were waiting when it began. Gives the time of the oldest.
    async fn read_stages(&mut self, job: &Job, reads: &Reads) -> Result<Option<Instant>> {
        let run = &self.run.run;
        let mut times = Vec::new();
        self.inputs.stages.clear();
        for (index, stage) in (0..)
            .zip(&run.stages)
            .filter(|(_, stage)| reads.stages.contains(&stage.plan.name))
        {
            let is_own = index == job.stage;
            let mut stages = self.queue.stages.lock().await;
            let (time, nodes) = match stages
                .get(&(index, is_own))
                .filter(|(time, _)| *time >= self.asked_at)
            {
                Some(known) => known.clone(),
                None => {
                    let time = Instant::now();
                    let mut db = self.database.read().await?;
                    let members = members::peers(&mut db, &run.id, index, is_own).await?;
                    let captured = if is_own {
                        0..0
                    } else {
                        stage.plan.steps.clone()
                    };
                    let nodes = Arc::new(StageNodes::new(
                        peers(&mut db, self.database, &run.id, &members, captured).await?,
                    ));
                    stages.insert((index, is_own), (time, Arc::clone(&nodes)));
                    (time, nodes)
                }
            };
            self.inputs.stages.insert(stage.plan.name.clone(), nodes);
            times.push(time);
        }
        Ok(times.into_iter().min())
    }
}

/// With what each has captured at these places.
async fn peers(
    db: &mut Db,
    database: &Database,
    run: &str,
    nodes: &[Node],
    captured: Range<u32>,
) -> Result<Vec<Peer>> {
    let ids: Vec<&str> = nodes
        .iter()
        .map(|node| node.id.as_str())
        .filter(|_| !captured.is_empty())
        .collect();
    let stored = products::of_nodes(db, run, &ids, captured).await?;
    let mut values = products::values(db, &database.seal, &stored)
        .await?
        .into_iter()
        .peekable();
    let peer = |node: &Node| {
        let own = std::iter::from_fn(|| values.next_if(|(stored, ..)| stored.node == node.id));
        let outputs = own.map(|(_, name, output)| (name, output)).collect();
        Peer {
            name: node.name.clone(),
            labels: node.labels.clone(),
            facts: node.facts.parse(),
            outputs,
        }
    };
    Ok(nodes.iter().map(peer).collect())
}
