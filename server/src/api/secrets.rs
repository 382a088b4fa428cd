//! Routes for secrets, and for captured values, which may be secret.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{Captured, NewSecret, Page, SecretInfo, SecretValue};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, PageQuery, Path, Query, RunId, paging};
use super::{By, Shared};
use crate::clock::shown;
use crate::service::Result;

/// Secrets by name, without their values.
#[utoipa::path(get, path = "/v1/secrets", params(PageQuery), responses((status = 200, body = Page<SecretInfo>)))]
pub async fn list_secrets(
    State(services): Shared,
    Extension(caller): By,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<SecretInfo>>> {
    services
        .secrets
        .secrets(&caller, &page.paging()?)
        .await
        .map(shown)
        .map(Json)
}

/// Set a secret. Steps that are rendered from now on get this value.
#[utoipa::path(put, path = "/v1/secrets/{name}", request_body = NewSecret, responses((status = 200, body = SecretInfo)))]
pub async fn set_secret(
    State(services): Shared,
    Extension(caller): By,
    Path(name): Path<String>,
    Body(new): Body<NewSecret>,
) -> Result<Json<SecretInfo>> {
    services
        .secrets
        .set_secret(&caller, &name, new)
        .await
        .map(shown)
        .map(Json)
}

/// Remove a secret.
#[utoipa::path(delete, path = "/v1/secrets/{name}", responses((status = 200, body = SecretInfo)))]
pub async fn remove_secret(
    State(services): Shared,
    Extension(caller): By,
    Path(name): Path<String>,
) -> Result<Json<SecretInfo>> {
    services
        .secrets
        .remove_secret(&caller, &name)
        .await
        .map(shown)
        .map(Json)
}

/// Read a secret's value. This is recorded in the audit log.
#[utoipa::path(post, path = "/v1/secrets/{name}/reveal", responses((status = 200, body = SecretValue)))]
pub async fn reveal_secret(
    State(services): Shared,
    Extension(caller): By,
    Path(name): Path<String>,
) -> Result<Json<SecretValue>> {
    services
        .secrets
        .reveal_secret(&caller, &name)
        .await
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OutputsQuery {
    /// Include secret values. This is recorded in the audit log.
    reveal: Option<bool>,
    after: Option<String>,
    limit: Option<usize>,
}

/// What a run's steps have captured, by step.
#[utoipa::path(get, path = "/v1/runs/{run}/outputs", params(RunId, OutputsQuery), responses((status = 200, body = Page<Captured>)))]
pub async fn list_outputs(
    State(services): Shared,
    Extension(caller): By,
    Extension(RunId(run)): Extension<RunId>,
    Query(query): Query<OutputsQuery>,
) -> Result<Json<Page<Captured>>> {
    services
        .runs
        .outputs(
            &caller,
            &run,
            query.reveal == Some(true),
            &paging(query.after, query.limit)?,
        )
        .await
        .map(Json)
}
