//! Lets a request through: its key, its role, and the scope of the node or run in its path.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{MatchedPath, RawPathParams, Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::Response;
use dialhome_shared::id::Sha256;

use super::Shared;
use super::extract::RunId;
use crate::domain::access::Need;
use crate::listener::Slot;
use crate::service::{AuditEvent, Caller, Error, Origin, Result, Services};

/// A route that is not here is refused to everyone.
fn need(method: &Method, route: &str) -> Option<Need> {
    Some(
        match (
            if method == Method::HEAD {
                "GET"
            } else {
                method.as_str()
            },
            route.strip_prefix("/v1").unwrap_or(route),
        ) {
            ("GET", "/info" | "/whoami") | ("POST", "/console/links" | "/console/sign-out") => {
                Need::Nothing
            }
            ("POST", "/tokens" | "/boot-documents") => Need::Provision,

            (
                "GET",
                "/metrics"
                | "/refusals"
                | "/fleet"
                | "/overview"
                | "/reach"
                | "/drift"
                | "/why"
                | "/inventory/{kind}"
                | "/nodes/{node}/timeline"
                | "/nodes/{node}/steps"
                | "/nodes"
                | "/nodes/{node}"
                | "/nodes/{node}/metrics"
                | "/nodes/{node}/why",
            )
            | (
                "GET",
                "/runs"
                | "/runs/{run}"
                | "/runs/{run}/progress"
                | "/runs/{run}/steps"
                | "/runs/{run}/output"
                | "/runs/{run}/outputs",
            )
            | (
                "GET",
                "/runs/{run}/feed"
                | "/runs/{run}/files"
                | "/runs/{run}/metrics"
                | "/runs/{run}/why"
                | "/schedules",
            ) => Need::View,
            (
                "GET",
                "/tokens"
                | "/tokens/{id}"
                | "/runs/{run}/command"
                | "/secrets"
                | "/uploads/{sha256}"
                | "/nodes/{node}/stream"
                | "/runs/{run}/files/{node_id}/{number}",
            )
            | ("GET" | "PUT", "/blobs/{sha256}")
            | ("PATCH" | "DELETE", "/nodes/{node}")
            | ("PUT" | "DELETE", "/secrets/{name}")
            | ("POST", "/schedules")
            | ("DELETE", "/schedules/{name}")
            | (
                "POST",
                "/tokens/{id}/revoke"
                | "/nodes/{node}/approve"
                | "/nodes/{node}/revoke"
                | "/nodes/{node}/retire"
                | "/nodes/{node}/rotate-key",
            )
            | (
                "POST",
                "/runs"
                | "/runs/{run}/cancel"
                | "/runs/{run}/retry"
                | "/runs/{run}/read"
                | "/secrets/{name}/reveal",
            ) => Need::Operate,
            ("GET", "/operators" | "/audit")
            | ("POST", "/operators" | "/operators/{name}/revoke") => Need::Administer,
            _ => return None,
        },
    )
}

/// Marks the answer to a request that was forbidden, with the reason.
#[derive(Clone)]
pub struct Forbidden(pub String);

pub async fn guard(
    State(services): Shared,
    Extension(origin): Extension<Origin>,
    Extension(slot): Extension<Arc<Slot>>,
    route: MatchedPath,
    params: std::result::Result<RawPathParams, axum::extract::rejection::RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let key = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, key)| key.trim());
    let key_hash = match super::cookies::session(request.headers()) {
        Some(cookie) => services.access.key_behind(cookie).await?,
        // A browser that has yet to sign in is no intruder.
        None if key.is_empty() && route.as_str() == "/v1/whoami" => return Err(Error::no_key()),
        None => Sha256::of(key.as_bytes()),
    };
    let caller = match services.access.authenticate(key_hash, origin.address).await {
        Err(Error::Unauthorized(why)) => {
            let detail = format!("{} {}: {why}", request.method(), route.as_str());
            services
                .refusals
                .note_refused_key(origin.address, key_hash, &detail)
                .await;
            return Err(Error::Unauthorized(why));
        }
        found => found?,
    };
    slot.release();
    let params = params.map_err(|error| Error::BadRequest(error.body_text()))?;
    let [node, run] = ["node", "run"].map(|wanted| {
        params
            .iter()
            .find(|(name, _)| *name == wanted)
            .map(|(_, value)| value)
    });
    let what = format!("{} {}", request.method(), request.uri().path());
    request.extensions_mut().insert(caller.clone());
    let answer = async {
        caller.needs(need(request.method(), route.as_str()).ok_or_else(|| {
            Error::BadRequest("this route does not take that method".to_owned())
        })?)?;
        let run = match run {
            Some(word) => Some(services.access.run_id(&caller, word).await?),
            None => None,
        };
        services
            .access
            .check_reach(&caller, node, run.as_deref())
            .await?;
        if let Some(id) = run {
            request.extensions_mut().insert(RunId(id));
        }
        pass(&services, &caller, request, next).await
    };
    let answer = answer
        .await
        .unwrap_or_else(axum::response::IntoResponse::into_response);
    if let Some(Forbidden(why)) = answer.extensions().get() {
        let _ = services
            .access
            .audit(
                &caller,
                AuditEvent::new("refused", format!("{what}: {why}")).on(node),
            )
            .await;
    }
    Ok(answer)
}

async fn pass(
    services: &Services,
    caller: &Caller,
    request: Request,
    next: Next,
) -> Result<Response> {
    if request.method() == Method::GET {
        return tokio::select! {
            answer = next.run(request) => Ok(answer),
            refusal = services.access.until_access_ends(caller, None) => Err(refusal),
        };
    }
    // A client that hangs up must not cancel a change between its commit and its wake-ups.
    tokio::spawn(next.run(request))
        .await
        .map_err(|_| Error::Unavailable("the server failed while handling this".to_owned()))
}
