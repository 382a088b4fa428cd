//! Routes for join tokens.

use axum::extract::State;
use axum::{Extension, Json};
use dialhome_shared::api::{BootDocument, NewBootDocument, NewToken, Page, TokenInfo};

use super::extract::{Body, PageQuery, Path, Query};
use super::{By, Shared};
use crate::clock::shown;
use crate::service::Result;

/// Join tokens, newest first.
#[utoipa::path(get, path = "/v1/tokens", params(PageQuery), responses((status = 200, body = Page<TokenInfo>)))]
pub async fn list_tokens(
    State(services): Shared,
    Extension(caller): By,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<TokenInfo>>> {
    services
        .tokens
        .tokens(&caller, &page.paging()?)
        .await
        .map(shown)
        .map(Json)
}

/// Create a join token. The token appears only in this response.
#[utoipa::path(post, path = "/v1/tokens", request_body = NewToken, responses((status = 200, body = TokenInfo)))]
pub async fn create_token(
    State(services): Shared,
    Extension(caller): By,
    Body(terms): Body<NewToken>,
) -> Result<Json<TokenInfo>> {
    services
        .tokens
        .create_token(&caller, terms)
        .await
        .map(shown)
        .map(Json)
}

/// One join token, and what revoking it would remove.
#[utoipa::path(get, path = "/v1/tokens/{id}", responses((status = 200, body = TokenInfo)))]
pub async fn get_token(
    State(services): Shared,
    Extension(caller): By,
    Path(id): Path<String>,
) -> Result<Json<TokenInfo>> {
    services
        .tokens
        .token(&caller, &id)
        .await
        .map(shown)
        .map(Json)
}

/// Revoke a join token. Nodes that joined with it stay. An expected node that has no other token is removed, and its work is cancelled.
#[utoipa::path(post, path = "/v1/tokens/{id}/revoke", responses((status = 200, body = TokenInfo)))]
pub async fn revoke_token(
    State(services): Shared,
    Extension(caller): By,
    Path(id): Path<String>,
) -> Result<Json<TokenInfo>> {
    services
        .tokens
        .revoke_token(&caller, &id)
        .await
        .map(shown)
        .map(Json)
}

/// Create a join token, and a boot document that makes a new machine join with it.
#[utoipa::path(post, path = "/v1/boot-documents", request_body = NewBootDocument, responses((status = 200, body = BootDocument)))]
pub async fn create_boot_document(
    State(services): Shared,
    Extension(caller): By,
    Body(new): Body<NewBootDocument>,
) -> Result<Json<BootDocument>> {
    services
        .tokens
        .create_boot_document(&caller, new)
        .await
        .map(Json)
}
