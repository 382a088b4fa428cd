//! Routes for metrics and findings.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{
    Diagnosis, DriftOverview, Metric, NodeSummary, Order, Overview, Page, Reach,
};
use dialhome_shared::selector::Selector;
use dialhome_shared::units::Span;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Path, Query, RunId, paging};
use super::nodes::NodesQuery;
use super::{By, Shared};
use crate::clock::shown;
use crate::service::Result;

/// Nodes by name, each with its latest metrics sample.
#[utoipa::path(get, path = "/v1/fleet", operation_id = "list_glances", params(NodesQuery), responses((status = 200, body = Page<NodeSummary>)))]
pub async fn list_summaries(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<NodesQuery>,
) -> Result<Json<Page<NodeSummary>>> {
    services
        .nodes
        .summaries(
            &caller,
            query.selector.as_ref(),
            &paging(query.after, query.limit)?,
        )
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct MetricsQuery {
    /// Default `1h`.
    #[param(value_type = Option<String>)]
    since: Option<Span>,
    /// Return one sample for each interval of this length, with the interval's peak values.
    #[param(value_type = Option<String>)]
    step: Option<Span>,
    after: Option<String>,
    limit: Option<usize>,
}

/// A node's metrics samples, oldest first.
#[utoipa::path(get, path = "/v1/nodes/{node}/metrics", params(MetricsQuery), responses((status = 200, body = Page<Metric>)))]
pub async fn list_metrics(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
    Query(query): Query<MetricsQuery>,
) -> Result<Json<Page<Metric>>> {
    let since = query.since.unwrap_or(Span::seconds(3600));
    services
        .nodes
        .metrics(
            &caller,
            &node,
            since,
            query.step,
            &paging(query.after, query.limit)?,
        )
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct StepQuery {
    node: String,
    /// The step's number, from 1.
    step: u32,
}

/// The metrics samples around one step. A failed step's samples are kept as long as its run.
#[utoipa::path(get, path = "/v1/runs/{run}/metrics", params(RunId, StepQuery), responses((status = 200, body = Page<Metric>)))]
pub async fn list_step_metrics(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<StepQuery>,
) -> Result<Json<Page<Metric>>> {
    services
        .nodes
        .step_metrics(&run, &query.node, query.step)
        .await
        .map(shown)
        .map(Json)
}

/// What is wrong with the server itself.
#[utoipa::path(get, path = "/v1/why", responses((status = 200, body = Diagnosis)))]
pub async fn explain_server(
    State(services): Shared,
    Extension(caller): By,
) -> Result<Json<Diagnosis>> {
    services.diagnoses.why_server(&caller).await.map(Json)
}

/// Why a node is absent or unhealthy.
#[utoipa::path(get, path = "/v1/nodes/{node}/why", responses((status = 200, body = Diagnosis)))]
pub async fn explain_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Diagnosis>> {
    services.diagnoses.why_node(&caller, &node).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
pub struct WhyQuery {
    /// Explain only the steps of this node.
    node: Option<String>,
}

/// Why a run has failed, or does not end.
#[utoipa::path(get, path = "/v1/runs/{run}/why", params(RunId, WhyQuery), responses((status = 200, body = Diagnosis)))]
pub async fn explain_run(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<WhyQuery>,
) -> Result<Json<Diagnosis>> {
    services
        .diagnoses
        .why_run(&run, query.node.as_deref())
        .await
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OverviewQuery {
    #[param(value_type = Option<String>)]
    selector: Option<Selector>,
    /// Default: nodes with problems first, then by name.
    #[param(inline)]
    order: Option<Order>,
    limit: Option<usize>,
}

/// How many nodes are online and how many have problems, and the first nodes in the chosen order.
#[utoipa::path(get, path = "/v1/overview", params(OverviewQuery), responses((status = 200, body = Overview)))]
pub async fn overview(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<OverviewQuery>,
) -> Result<Json<Overview>> {
    services
        .nodes
        .overview(
            &caller,
            query.selector.as_ref(),
            query.order,
            paging(None, query.limit)?.limit,
        )
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct ReachQuery {
    #[param(value_type = String)]
    selector: Selector,
    /// As for a run: leave out nodes that are not online now.
    online: Option<bool>,
}

/// Which nodes a command with this target would run on, and which matching nodes it would leave out.
#[utoipa::path(get, path = "/v1/reach", params(ReachQuery), responses((status = 200, body = Reach)))]
pub async fn reach(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<ReachQuery>,
) -> Result<Json<Reach>> {
    let only_online = query.online == Some(true);
    services
        .nodes
        .reach(&caller, &query.selector, only_online)
        .await
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct DriftQuery {
    #[param(value_type = Option<String>)]
    selector: Option<Selector>,
    limit: Option<usize>,
}

/// The latest drift check results, counted for each plan, and the first nodes that differ.
#[utoipa::path(get, path = "/v1/drift", params(DriftQuery), responses((status = 200, body = DriftOverview)))]
pub async fn drift_overview(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<DriftQuery>,
) -> Result<Json<DriftOverview>> {
    let limit = paging(None, query.limit)?.limit;
    services
        .nodes
        .drift(&caller, query.selector.as_ref(), limit)
        .await
        .map(shown)
        .map(Json)
}
