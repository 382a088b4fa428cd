//! Routes that show a run at a glance.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{NodeState, RunProgress, StepCommand};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use super::extract::{Query, RunId, paging};
use crate::clock::shown;
use crate::service::{NodeFilter, Result};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct ProgressQuery {
    /// Only the nodes in this state.
    #[param(inline)]
    status: Option<NodeState>,
    /// Part of a node's name, ignoring case.
    search: Option<String>,
    /// The maximum number of nodes for each stage, from 1 to 1000; default 200. A stage with many steps gives fewer.
    limit: Option<usize>,
}

/// How many nodes of each stage are in each state, and the progress of the first of those nodes.
#[utoipa::path(get, path = "/v1/runs/{run}/progress", params(RunId, ProgressQuery), responses((status = 200, body = RunProgress)))]
pub async fn get_progress(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<ProgressQuery>,
) -> Result<Json<RunProgress>> {
    let filter = NodeFilter {
        state: query.status,
        search: query.search.unwrap_or_default().to_lowercase(),
        limit: paging(None, query.limit)?.limit,
    };
    services
        .runs
        .progress(&run, &filter)
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct CommandQuery {
    /// The step's number, from 1.
    step: u32,
}

/// The whole command of a step. It may hold more than a viewer should read, so it needs the role `operator`.
#[utoipa::path(get, path = "/v1/runs/{run}/command", params(RunId, CommandQuery), responses((status = 200, body = StepCommand)))]
pub async fn get_command(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<CommandQuery>,
) -> Result<Json<StepCommand>> {
    services.runs.command(&run, query.step).await.map(Json)
}
