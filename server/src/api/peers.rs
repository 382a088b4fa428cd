//! Between servers: a probe of a node's link, a question for `why`, and a stream to a node that is connected elsewhere.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json, Router, routing};
use dialhome_shared::causes::Inspection;
use dialhome_shared::id::JobId;
use serde::Deserialize;

use super::Shared;
use super::extract::Query;
use crate::domain::access::Need;
use crate::listener::Slot;
use crate::peer;
use crate::service::{Error, Result, Services};

pub fn router(services: Arc<Services>) -> Router {
    Router::new()
        .route(peer::PROBE_PATH, routing::get(probe))
        .route(peer::STREAM_PATH, routing::get(stream))
        .route(peer::INSPECT_PATH, routing::get(inspect))
        .with_state(services)
}

fn sealed_request(headers: &HeaderMap) -> &[u8] {
    headers
        .get(peer::REQUEST_HEADER)
        .map_or(&[], |value| value.as_bytes())
}

async fn probe(State(services): Shared, headers: HeaderMap) -> Result<StatusCode> {
    let is_alive = services
        .peers
        .probe(&services.peers.open_request(sealed_request(&headers))?.node)
        .await;
    Ok(if is_alive {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::GONE
    })
}

#[derive(Deserialize)]
struct InspectQuery {
    job: Option<JobId>,
}

async fn inspect(
    State(services): Shared,
    Query(query): Query<InspectQuery>,
    headers: HeaderMap,
) -> Result<Json<Option<Inspection>>> {
    let asked = services.peers.open_request(sealed_request(&headers))?;
    Ok(Json(
        services
            .diagnoses
            .inspect_here(&asked.node, query.job)
            .await,
    ))
}

async fn stream(
    State(services): Shared,
    Extension(slot): Extension<Arc<Slot>>,
    request: Request,
) -> Result<Response> {
    let asked = services
        .peers
        .open_request(sealed_request(request.headers()))?;
    slot.release();
    let (key_hash, address) = asked.caller.ok_or_else(Error::no_key)?;
    let caller = services.access.authenticate(key_hash, address).await?;
    caller.needs(Need::Operate)?;
    let node = services
        .streams
        .node_for_stream(&caller, &asked.node)
        .await?;
    super::streams::accept(services, caller, node, request)
}
