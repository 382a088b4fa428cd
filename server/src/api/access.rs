//! Routes for operators and the audit log.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{AuditEntry, NewOperator, OperatorInfo, Page};
use dialhome_shared::units::Span;

use super::extract::{Body, PageQuery, Path, Query, paging};
use super::{By, Shared};
use crate::clock::now;
use crate::clock::{self, shown};
use crate::service::{AuditFilter, Result};

/// The operator whose key this is.
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, body = OperatorInfo)))]
pub async fn whoami(Extension(caller): By) -> Json<OperatorInfo> {
    Json(shown(caller.operator.info(now())))
}

/// Operators, by name.
#[utoipa::path(get, path = "/v1/operators", params(PageQuery), responses((status = 200, body = Page<OperatorInfo>)))]
pub async fn list_operators(
    State(services): Shared,
    Extension(caller): By,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<OperatorInfo>>> {
    services
        .access
        .operators(&caller, &page.paging()?)
        .await
        .map(shown)
        .map(Json)
}

/// Create an operator. The API key appears only in this response.
#[utoipa::path(post, path = "/v1/operators", request_body = NewOperator, responses((status = 200, body = OperatorInfo)))]
pub async fn create_operator(
    State(services): Shared,
    Extension(caller): By,
    Body(new): Body<NewOperator>,
) -> Result<Json<OperatorInfo>> {
    services
        .access
        .create_operator(&caller, new)
        .await
        .map(shown)
        .map(Json)
}

/// Revoke an operator's key, and end its sessions. The runs that it started continue.
#[utoipa::path(post, path = "/v1/operators/{name}/revoke", responses((status = 200, body = OperatorInfo)))]
pub async fn revoke_operator(
    State(services): Shared,
    Extension(caller): By,
    Path(name): Path<String>,
) -> Result<Json<OperatorInfo>> {
    services
        .access
        .revoke_operator(&caller, &name)
        .await
        .map(shown)
        .map(Json)
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    operator: Option<String>,
    /// An action such as `secret.read`, or a kind of action such as `secret`.
    action: Option<String>,
    /// A node's name. It also matches the runs that included the node.
    node: Option<String>,
    /// Part of the entry's `summary`, in either case, or a run's ID. A page may then be short or empty and still have a next.
    search: Option<String>,
    #[param(value_type = Option<String>)]
    since: Option<Span>,
    after: Option<String>,
    limit: Option<usize>,
}

/// The audit log, newest first.
#[utoipa::path(get, path = "/v1/audit", params(AuditQuery), responses((status = 200, body = Page<AuditEntry>)))]
pub async fn list_audit(
    State(services): Shared,
    Extension(caller): By,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Page<AuditEntry>>> {
    let AuditQuery {
        operator,
        action,
        node,
        search,
        since,
        after,
        limit,
    } = query;
    let filter = AuditFilter {
        operator,
        action,
        node,
        search: search.map(|text| text.to_lowercase()),
        since: since
            .map(|span| clock::wall().minus(span))
            .unwrap_or_default(),
    };
    services
        .access
        .audit_log(&caller, &filter, &paging(after, limit)?)
        .await
        .map(Json)
}
