//! Routes for the inventory and the timeline.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{InventoryPage, MAX_INVENTORY_PAGE, Page, Phase};
use dialhome_shared::inventory::Kind;
use dialhome_shared::selector::Selector;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Path, Query};
use super::{By, Shared};
use crate::clock::shown;
use crate::service::{Error, Paging, Result};

const DEFAULT_PAGE: usize = 1000;
const MAX_GLOB_BYTES: usize = 200;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct InventoryQuery {
    #[param(value_type = Option<String>)]
    selector: Option<Selector>,
    /// A glob with `*` and `?`. A service also matches by its name without `.service`, and a port by its number.
    name: Option<String>,
    after: Option<String>,
    /// Up to 20,000.
    limit: Option<usize>,
}

/// The packages, services or listening ports of nodes, including offline nodes.
#[utoipa::path(get, path = "/v1/inventory/{kind}", params(("kind" = inline(Kind), Path), InventoryQuery), responses((status = 200, body = InventoryPage)))]
pub async fn list_inventory(
    State(services): Shared,
    Extension(caller): By,
    Path(kind): Path<String>,
    Query(query): Query<InventoryQuery>,
) -> Result<Json<InventoryPage>> {
    let kind = Kind::named(&kind).ok_or_else(|| {
        Error::NotFound("the inventory has packages, services and ports".to_owned())
    })?;
    let paging = Paging {
        after: query.after.filter(|key| !key.is_empty()),
        limit: query.limit.unwrap_or(DEFAULT_PAGE),
    };
    if !(1..=MAX_INVENTORY_PAGE).contains(&paging.limit) {
        return Err(Error::BadRequest(format!(
            "`limit` must be from 1 to {MAX_INVENTORY_PAGE}"
        )));
    }
    if query
        .name
        .as_ref()
        .is_some_and(|name| name.is_empty() || name.len() > MAX_GLOB_BYTES)
    {
        return Err(Error::BadRequest(format!(
            "`name` must have from 1 to {MAX_GLOB_BYTES} bytes"
        )));
    }
    let found = services.inventory.look_up(
        &caller,
        kind,
        query.selector.as_ref(),
        query.name.as_deref(),
        &paging,
    );
    found.await.map(Json)
}

/// How long each phase of a node's setup took, from its join token to the end of its first plan.
#[utoipa::path(get, path = "/v1/nodes/{node}/timeline", responses((status = 200, body = Page<Phase>)))]
pub async fn get_timeline(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
) -> Result<Json<Page<Phase>>> {
    let runs_kept = services.settings.retention.runs;
    services
        .nodes
        .timeline(&caller, &node, runs_kept)
        .await
        .map(shown)
        .map(Json)
}
