//! Routes for schedules.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{NewSchedule, Page, Schedule, ScheduleKind};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, PageQuery, Path, Query};
use super::{By, Shared};
use crate::clock::shown;
use crate::service::Result;

/// Schedules, by name.
#[utoipa::path(get, path = "/v1/schedules", params(PageQuery), responses((status = 200, body = Page<Schedule>)))]
pub async fn list_schedules(
    State(services): Shared,
    Extension(caller): By,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<Schedule>>> {
    services
        .schedules
        .page(&caller, &page.paging()?)
        .await
        .map(shown)
        .map(Json)
}

/// Create a schedule that applies a plan or checks it for drift, with the caller's permissions. Upload the plan's files first.
#[utoipa::path(post, path = "/v1/schedules", request_body = NewSchedule, responses((status = 200, body = Schedule)))]
pub async fn create_schedule(
    State(services): Shared,
    Extension(caller): By,
    Body(new): Body<NewSchedule>,
) -> Result<Json<Schedule>> {
    services
        .schedules
        .create_schedule(&caller, new)
        .await
        .map(shown)
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct KindQuery {
    /// `apply` or `drift`. Default: both.
    #[param(value_type = Option<String>)]
    kind: Option<ScheduleKind>,
}

/// Remove a plan's schedules, and return them. A run that has already started continues.
#[utoipa::path(delete, path = "/v1/schedules/{name}", params(KindQuery), responses((status = 200, body = Vec<Schedule>)))]
pub async fn remove_schedules(
    State(services): Shared,
    Extension(caller): By,
    Path(name): Path<String>,
    Query(query): Query<KindQuery>,
) -> Result<Json<Vec<Schedule>>> {
    services
        .schedules
        .remove_schedules(&caller, &name, query.kind)
        .await
        .map(shown)
        .map(Json)
}
