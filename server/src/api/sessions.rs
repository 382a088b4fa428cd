//! Routes for the console's sessions.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use dialhome_shared::api::{ConsoleLink, OperatorInfo, SignIn};
use dialhome_shared::id::Sha256;

use super::cookies::{self, OWN_PAGE_HEADER, SESSION};
use super::extract::Body;
use super::{By, Shared};
use crate::clock::now;
use crate::clock::shown;
use crate::listener::Slot;
use crate::service::{Error, Origin, Result};

/// Create a link that signs in to the console once, within ten minutes. It needs a key, not a session.
#[utoipa::path(post, path = "/v1/console/links", responses((status = 200, body = ConsoleLink)))]
pub async fn create_link(
    State(services): Shared,
    Extension(caller): By,
    headers: HeaderMap,
) -> Result<Json<ConsoleLink>> {
    if cookies::session(&headers).is_some() {
        return Err(Error::Forbidden(
            "a console session cannot create a sign-in link, which would outlast it; use an API key".to_owned(),
        ));
    }
    services.access.make_link(&caller).await.map(|code| {
        Json(ConsoleLink {
            path: format!("/#/link/{code}"),
        })
    })
}

/// Exchange an API key or a sign-in link's code for a session cookie. This request and all that use the cookie need the header `Dialhome-Console`.
#[utoipa::path(post, path = "/v1/console/sign-in", security(()), request_body = SignIn, responses((status = 200, body = OperatorInfo)))]
pub async fn sign_in(
    State(services): Shared,
    Extension(origin): Extension<Origin>,
    Extension(slot): Extension<Arc<Slot>>,
    headers: HeaderMap,
    Body(asked): Body<SignIn>,
) -> Result<impl IntoResponse> {
    if !headers.contains_key(OWN_PAGE_HEADER) {
        return Err(Error::BadRequest(
            "signing in needs the header Dialhome-Console".to_owned(),
        ));
    }
    let key_hash = Sha256::of(asked.key.as_deref().unwrap_or_default().trim().as_bytes());
    let signed_in = services.access.sign_in(asked, origin.address).await;
    if let Err(refusal @ (Error::Unauthorized(_) | Error::Forbidden(_))) = &signed_in {
        let detail = format!("signing in to the console: {refusal}");
        services
            .refusals
            .note_refused_key(origin.address, key_hash, &detail)
            .await;
    }
    let (caller, cookie) = signed_in?;
    slot.release();
    Ok((
        [SESSION.set(&cookie)],
        Json(shown(caller.operator.info(now()))),
    ))
}

/// End the session.
#[utoipa::path(post, path = "/v1/console/sign-out", responses((status = 204)))]
pub async fn sign_out(
    State(services): Shared,
    Extension(caller): By,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    services
        .access
        .sign_out(&caller, cookies::session(&headers).unwrap_or_default())
        .await?;
    Ok((StatusCode::NO_CONTENT, [SESSION.clear()]))
}
