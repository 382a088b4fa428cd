//! Routes about the server itself.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{Health, Info, Page, Refused};

use super::extract::{PageQuery, Query};
use super::{By, Shared};
use crate::clock::shown;
use crate::service::{Error, Result};

/// Whether the server can write to its database. If not, the answer is 503 with the cause.
#[utoipa::path(get, path = "/health", security(()), responses((status = 200, body = Health)))]
pub async fn health(State(services): Shared) -> Result<Json<Health>> {
    services
        .database
        .store
        .check_health()
        .await
        .map_err(|cause| Error::Unavailable(cause.to_string()))?;
    Ok(Json(Health {
        status: "ok".to_owned(),
    }))
}

/// The server's version, URLs, agents and limits.
#[utoipa::path(get, path = "/v1/info", responses((status = 200, body = Info)))]
pub async fn info(State(services): Shared) -> Result<Json<Info>> {
    Ok(Json(
        services
            .settings
            .info(services.files.latest_agents().await?),
    ))
}

/// Machines that the server refused, newest first.
#[utoipa::path(get, path = "/v1/refusals", params(PageQuery), responses((status = 200, body = Page<Refused>)))]
pub async fn list_refusals(
    State(services): Shared,
    Extension(caller): By,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<Refused>>> {
    services
        .refusals
        .list(&caller, &page.paging()?)
        .await
        .map(shown)
        .map(Json)
}
