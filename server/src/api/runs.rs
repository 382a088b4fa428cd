//! Routes for runs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use dialhome_shared::api::{
    Feed, NewRun, Output, Page, PastStep, ReadProgress, Retry, Run, RunState, RunType, StepResult,
};
use dialhome_shared::units::Span;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, IdempotencyKey, PageQuery, Path, Query, RunId, paging};
use super::{By, Shared};
use crate::clock::shown;
use crate::domain::run_filter::RunFilter;
use crate::service::{Error, Result};

const MAX_WAIT: Span = Span::seconds(60);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct RunsQuery {
    /// Only the plans that are standing now.
    standing: Option<bool>,
    /// Part of the name or the ID, ignoring case.
    search: Option<String>,
    #[param(inline)]
    status: Option<RunState>,
    #[param(inline)]
    kind: Option<RunType>,
    /// Only the runs that have had work for this node: a name or an ID.
    node: Option<String>,
    /// Only the runs that this operator started.
    operator: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

/// Runs, newest first. With a filter, a page may be short or empty and still have a `next`.
#[utoipa::path(get, path = "/v1/runs", params(RunsQuery), responses((status = 200, body = Page<Run>)))]
pub async fn list_runs(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<RunsQuery>,
) -> Result<Json<Page<Run>>> {
    let filter = RunFilter {
        search: query.search.filter(|text| !text.is_empty()),
        state: query.status,
        kind: query.kind,
        node: query.node,
        former_node: None,
        operator: query.operator,
        only_standing: query.standing == Some(true),
    };
    services
        .runs
        .runs(&caller, filter, &paging(query.after, query.limit)?)
        .await
        .map(shown)
        .map(Json)
}

/// Start a run of a plan, a command or an upgrade. The response is sent once the run is stored.
#[utoipa::path(
    post,
    path = "/v1/runs",
    params(("Idempotency-Key" = Option<String>, Header, description = "Repeating the request with the same key returns the same run")),
    request_body = NewRun,
    responses((status = 200, body = Run))
)]
pub async fn create_run(
    State(services): Shared,
    Extension(caller): By,
    IdempotencyKey(key): IdempotencyKey,
    Body(new): Body<NewRun>,
) -> Result<Json<Run>> {
    services
        .runs
        .create_run(&caller, new, key)
        .await
        .map(shown)
        .map(Json)
}

/// One run.
#[utoipa::path(get, path = "/v1/runs/{run}", params(RunId), responses((status = 200, body = Run)))]
pub async fn get_run(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
) -> Result<Json<Run>> {
    services.runs.run(&run).await.map(shown).map(Json)
}

/// Cancel a run. It is `cancelling` until every node that had it confirms.
#[utoipa::path(post, path = "/v1/runs/{run}/cancel", params(RunId), responses((status = 200, body = Run)))]
pub async fn cancel_run(
    State(services): Shared,
    Extension(caller): By,
    Extension(RunId(run)): Extension<RunId>,
) -> Result<Json<Run>> {
    services
        .runs
        .cancel_run(&caller, &run)
        .await
        .map(shown)
        .map(Json)
}

/// Start a new run in which each failed node resumes at its failed step.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/retry",
    params(RunId, ("Idempotency-Key" = Option<String>, Header, description = "Repeating the request with the same key returns the same run")),
    request_body = Retry,
    responses((status = 200, body = Run))
)]
pub async fn retry_run(
    State(services): Shared,
    Extension(caller): By,
    Extension(RunId(run)): Extension<RunId>,
    IdempotencyKey(key): IdempotencyKey,
    Body(retry): Body<Retry>,
) -> Result<Json<Run>> {
    services
        .runs
        .retry_run(&caller, &run, retry, key)
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct StepsQuery {
    node: Option<String>,
    /// A name, or a number from 1.
    step: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

/// A run's steps, node by node, in the order in which the nodes entered the run.
#[utoipa::path(get, path = "/v1/runs/{run}/steps", params(RunId, StepsQuery), responses((status = 200, body = Page<StepResult>)))]
pub async fn list_steps(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<StepsQuery>,
) -> Result<Json<Page<StepResult>>> {
    services
        .runs
        .steps(
            &run,
            query.node.as_deref(),
            query.step.as_deref(),
            &paging(query.after, query.limit)?,
        )
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OutputQuery {
    node: String,
    /// The step's number, from 1.
    step: u32,
    /// Return the chunks that end after this offset.
    after: Option<u64>,
    /// The maximum number of chunks; a page also ends at about 1 MiB.
    limit: Option<usize>,
}

/// One step's stored output.
#[utoipa::path(get, path = "/v1/runs/{run}/output", params(RunId, OutputQuery), responses((status = 200, body = Page<Output>)))]
pub async fn list_output(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<OutputQuery>,
) -> Result<Json<Page<Output>>> {
    let limit = paging(None, query.limit)?.limit;
    services
        .runs
        .output(
            &run,
            &query.node,
            query.step,
            query.after.unwrap_or(0),
            limit,
        )
        .await
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct FeedQuery {
    /// The `cursor` of the previous response; 0 replays the run.
    after: Option<u64>,
    /// How long to wait for an event, up to `60s`.
    #[param(value_type = Option<String>)]
    wait: Option<Span>,
    /// `false` leaves output out.
    output: Option<bool>,
}

/// Follow a run. It is over when its status is final and the feed has caught up.
#[utoipa::path(get, path = "/v1/runs/{run}/feed", params(RunId, FeedQuery), responses((status = 200, body = Feed)))]
pub async fn follow_run(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<FeedQuery>,
) -> Result<Json<Feed>> {
    let wait = query.wait.unwrap_or(Span(0));
    if wait > MAX_WAIT {
        return Err(Error::BadRequest(format!(
            "`wait` may be at most {MAX_WAIT}"
        )));
    }
    services
        .runs
        .feed(
            &run,
            query.after.unwrap_or(0),
            wait,
            query.output != Some(false),
        )
        .await
        .map(shown)
        .map(Json)
}

/// Acknowledge the pass-through output that has been delivered, at least once for each MiB.
#[utoipa::path(post, path = "/v1/runs/{run}/read", params(RunId), request_body = ReadProgress, responses((status = 204)))]
pub async fn report_reading(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Body(read): Body<ReadProgress>,
) -> Result<StatusCode> {
    services
        .runs
        .reader_reached(&run, read.offset)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// The steps that have started on a node, newest first.
#[utoipa::path(get, path = "/v1/nodes/{node}/steps", params(PageQuery), responses((status = 200, body = Page<PastStep>)))]
pub async fn list_past_steps(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<PastStep>>> {
    services
        .runs
        .history(&caller, &node, &page.paging()?)
        .await
        .map(shown)
        .map(Json)
}
