//! Routes for nodes. `{node}` is a name or an ID.

use std::cell::Cell;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use dialhome_shared::api::{Node, NodeChange, Page, Retire, Retirement};
use dialhome_shared::selector::Selector;
use dialhome_shared::units::Time;
use dialhome_shared::wire::to_json;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::IntoParams;

use super::extract::{Body, IdempotencyKey, Path, Query, paging};
use super::{By, Shared};
use crate::clock::{now, shown};
use crate::domain;
use crate::service::Result;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct NodesQuery {
    #[param(value_type = Option<String>)]
    pub selector: Option<Selector>,
    pub after: Option<String>,
    pub limit: Option<usize>,
}

/// Nodes, by name.
#[utoipa::path(get, path = "/v1/nodes", params(NodesQuery), responses((status = 200, body = Page<Node>)))]
pub async fn list_nodes(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<NodesQuery>,
) -> Result<impl IntoResponse> {
    let paging = paging(query.after, query.limit)?;
    let Page { items, next } = services
        .nodes
        .nodes(&caller, query.selector.as_ref(), &paging)
        .await?;
    let now = now();
    let items = items
        .into_iter()
        .map(|node| LazyView {
            node: Some(node).into(),
            now,
        })
        .collect();
    // `Json` writes through a slower buffer, which shows in a megabyte.
    Ok((
        [(CONTENT_TYPE, "application/json")],
        to_json(&Page { items, next }),
    ))
}

/// A node's view is made only as it is written, so that a large fleet's list stays in the CPU's cache.
struct LazyView {
    node: Cell<Option<domain::node::Node>>,
    now: Time,
}

impl Serialize for LazyView {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.node
            .take()
            .map(|node| shown(node.view_with(self.now, |json| json)))
            .serialize(serializer)
    }
}

/// One node, by name or ID.
#[utoipa::path(get, path = "/v1/nodes/{node}", responses((status = 200, body = Node)))]
pub async fn get_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Node>> {
    services
        .nodes
        .node(&caller, &node)
        .await
        .map(shown)
        .map(Json)
}

/// Rename or label a node.
#[utoipa::path(patch, path = "/v1/nodes/{node}", request_body = NodeChange, responses((status = 200, body = Node)))]
pub async fn change_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
    Body(change): Body<NodeChange>,
) -> Result<Json<Node>> {
    services
        .nodes
        .change_node(&caller, &node, change)
        .await
        .map(shown)
        .map(Json)
}

/// Remove a node and its metrics, and end its unfinished work. With a valid token it can join again.
#[utoipa::path(delete, path = "/v1/nodes/{node}", responses((status = 200, body = Node)))]
pub async fn remove_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Node>> {
    services
        .nodes
        .remove_node(&caller, &node)
        .await
        .map(shown)
        .map(Json)
}

/// Run a node's `on_leave` steps, and remove it if they succeed. Follow the run, and then each `next_run`.
#[utoipa::path(
    post,
    path = "/v1/nodes/{node}/retire",
    params(("Idempotency-Key" = Option<String>, Header, description = "Repeating the request with the same key returns the same run")),
    request_body = Retire,
    responses((status = 200, body = Retirement))
)]
pub async fn retire_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
    IdempotencyKey(key): IdempotencyKey,
    Body(retire): Body<Retire>,
) -> Result<Json<Retirement>> {
    let retirement = services
        .runs
        .retire_node(&caller, &node, retire, key)
        .await?;
    Ok(Json(Retirement {
        run: retirement.run.map(shown),
        ..retirement
    }))
}

/// Approve a node so that it can be given work, and clear its name and clone warnings.
#[utoipa::path(post, path = "/v1/nodes/{node}/approve", responses((status = 200, body = Node)))]
pub async fn approve_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Node>> {
    services
        .nodes
        .approve_node(&caller, &node)
        .await
        .map(shown)
        .map(Json)
}

/// Disconnect a node, refuse its key from now on, and end its unfinished work.
#[utoipa::path(post, path = "/v1/nodes/{node}/revoke", responses((status = 200, body = Node)))]
pub async fn revoke_node(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Node>> {
    services
        .nodes
        .revoke_node(&caller, &node)
        .await
        .map(shown)
        .map(Json)
}

/// Have a node replace its key, now or when it next connects.
#[utoipa::path(post, path = "/v1/nodes/{node}/rotate-key", responses((status = 200, body = Node)))]
pub async fn rotate_node_key(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Node>> {
    services
        .nodes
        .rotate_node_key(&caller, &node)
        .await
        .map(shown)
        .map(Json)
}
