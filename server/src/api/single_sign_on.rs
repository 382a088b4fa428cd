//! Routes for single sign-on. A browser is sent through `start` and `callback`, so they answer only with redirects.

use std::net::IpAddr;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Json};
use dialhome_shared::api::{CommandLogin, KeyRequest, OperatorInfo, SignInMethods};
use dialhome_shared::id::Sha256;
use dialhome_shared::text;
use dialhome_shared::url::ServerUrl;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Shared;
use super::cookies::{NOTICE, SESSION, TICKET};
use super::extract::{Body, Query};
use crate::clock::shown;
use crate::service::{Callback, Error, Origin, Result, Services, SignedIn};

/// The sign-in methods that this server offers besides API keys.
#[utoipa::path(get, path = "/v1/oidc", security(()), responses((status = 200, body = SignInMethods)))]
pub async fn sign_in_methods(State(services): Shared) -> Json<SignInMethods> {
    let provider = services.access.provider().ok();
    Json(SignInMethods {
        provider: provider.map(|provider| provider.settings.mapping.domain.clone()),
    })
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StartQuery {
    /// For `dialhome login`: the SHA-256 of the `verifier` that it will present. Without it, the browser signs in to the console.
    #[param(value_type = Option<String>)]
    challenge: Option<Sha256>,
    /// The port on 127.0.0.1 at which the command waits for its code. Without it, the code is shown to be pasted.
    port: Option<u16>,
    /// The server adds this when it sends the browser to its `console_url`.
    moved: Option<bool>,
}

/// Send a browser to the identity provider.
#[utoipa::path(get, path = "/v1/oidc/start", security(()), params(StartQuery), responses((status = 303)))]
pub async fn start_sign_on(
    State(services): Shared,
    Extension(origin): Extension<Origin>,
    headers: HeaderMap,
    RawQuery(text): RawQuery,
    Query(StartQuery {
        challenge,
        port,
        moved,
    }): Query<StartQuery>,
) -> Response {
    let command = challenge.map(|challenge| CommandLogin { challenge, port });
    let provider = services.access.provider().ok();
    let configured = provider.and_then(|provider| provider.settings.console_url.clone());
    // The ticket is a cookie, so it must be set by the host that the provider sends the browser back to.
    if let Some(console) = configured.as_ref().filter(|_| moved.is_none()) {
        let query = text.unwrap_or_default();
        return Redirect::to(&format!(
            "{}/v1/oidc/start?moved=true&{query}",
            console.origin()
        ))
        .into_response();
    }
    let started = async {
        let console = configured.map_or_else(|| requested_url(&headers), Ok)?;
        let redirect = format!("{}/v1/oidc/callback", console.origin());
        services.access.start_sign_on(redirect, command).await
    };
    match started.await {
        Ok((url, ticket)) => ([TICKET.set(&ticket)], Redirect::to(&url)).into_response(),
        Err(error) => fail(&services, origin.address, command, error).await,
    }
}

/// A false `Host` gains nothing, since the provider redirects only to addresses that are registered with it.
fn requested_url(headers: &HeaderMap) -> Result<ServerUrl> {
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    format!("https://{}", host.unwrap_or_default())
        .parse()
        .map_err(|_| {
            Error::BadRequest(
                "the request names no host; set `console_url` under [oidc]".to_owned(),
            )
        })
}

/// Where the identity provider sends the browser back. Register this as the client's redirect URI.
#[utoipa::path(get, path = "/v1/oidc/callback", security(()), params(Callback), responses((status = 303)))]
pub async fn finish_sign_on(
    State(services): Shared,
    Extension(origin): Extension<Origin>,
    headers: HeaderMap,
    Query(answer): Query<Callback>,
) -> Response {
    let ticket = match services.access.open_ticket(TICKET.read(&headers), &answer) {
        Ok(ticket) => ticket,
        Err(error) => return fail(&services, origin.address, None, error).await,
    };
    let command = ticket.command;
    let signed_in = services
        .access
        .finish_sign_on(ticket, answer, origin.address);
    let onward = match signed_in.await {
        Ok(SignedIn::Console(cookie)) => {
            ([SESSION.set(&cookie)], Redirect::to("/#/signed-in")).into_response()
        }
        Ok(SignedIn::Command(code)) => Redirect::to(&match command.and_then(listener) {
            Some(listener) => format!("{listener}&code={code}"),
            None => format!("/#/code/{code}"),
        })
        .into_response(),
        Err(error) => fail(&services, origin.address, command, error).await,
    };
    (AppendHeaders([TICKET.clear()]), onward).into_response()
}

/// The challenge tells the command that the request is not from some other page.
fn listener(CommandLogin { challenge, port }: CommandLogin) -> Option<String> {
    Some(format!("http://127.0.0.1:{}/?challenge={challenge}", port?))
}

/// Records the failure, and takes its cause to where the person is waiting.
async fn fail(
    services: &Services,
    from: IpAddr,
    command: Option<CommandLogin>,
    error: Error,
) -> Response {
    services.refusals.note_failed_sign_on(from, &error).await;
    let cause = text::harmless(&text::shorten(&error.to_string(), 400));
    let cause = utf8_percent_encode(&cause, NON_ALPHANUMERIC).to_string();
    match command.and_then(listener) {
        Some(listener) => Redirect::to(&format!("{listener}&error={cause}")).into_response(),
        None => ([NOTICE.set(&cause)], Redirect::to("/#/not-signed-in")).into_response(),
    }
}

/// Exchange the code of a finished sign-in for a key that lasts 12 hours. A code works once.
#[utoipa::path(post, path = "/v1/oidc/key", security(()), request_body = KeyRequest, responses((status = 200, body = OperatorInfo)))]
pub async fn fetch_key(
    State(services): Shared,
    Extension(origin): Extension<Origin>,
    Body(KeyRequest { code, verifier }): Body<KeyRequest>,
) -> Result<Json<OperatorInfo>> {
    let person = services.access.key_for_code(&code, &verifier).await;
    if let Err(error) = &person {
        services
            .refusals
            .note_failed_sign_on(origin.address, error)
            .await;
    }
    person.map(shown).map(Json)
}
