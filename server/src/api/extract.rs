//! Request parts whose failures are API errors like any other.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use bytes::Bytes;
use dialhome_shared::api::IDEMPOTENCY_HEADER;
use dialhome_shared::text;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::parse_errors;
use crate::service::{Error, Paging, Result};

const DEFAULT_PAGE: usize = 200;
const MAX_PAGE: usize = 1000;
const MAX_KEY_BYTES: usize = 200;

fn bad(cause: impl ToString) -> Error {
    Error::BadRequest(text::shorten(&cause.to_string(), 600))
}

fn mistake(error: &serde_path_to_error::Error<impl std::fmt::Display>) -> Error {
    Error::BadRequest(parse_errors::explain(
        &error.path().to_string(),
        error.inner(),
    ))
}

/// A JSON body, whatever its content type. An empty one counts as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes =
            Bytes::from_request(request, state)
                .await
                .map_err(|rejection| match rejection.status() {
                    StatusCode::PAYLOAD_TOO_LARGE => Error::TooLarge(
                        "the request is too large; see `limits` in /v1/info".to_owned(),
                    ),
                    _ => bad(rejection.body_text()),
                })?;
        let json = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        let json = if json.is_empty() { b"{}" } else { json };
        let not_json = |error: &serde_json::Error| {
            bad(format!(
                "the request's body is not JSON; see line {}, column {}",
                error.line(),
                error.column()
            ))
        };
        let mut reader = serde_json::Deserializer::from_slice(json);
        let body = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            match error.inner().is_data() {
                true => mistake(&error),
                false => not_json(error.inner()),
            }
        })?;
        reader.end().map_err(|error| not_json(&error))?;
        Ok(Self(body))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map(Self)
            .map_err(|error| mistake(&error))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| bad(rejection.body_text()))
    }
}

/// The run in a route's path. The guard finds it, so that the run whose scope it checks is the one that is used.
#[derive(Clone, utoipa::IntoParams)]
#[into_params(names("run"), parameter_in = Path)]
pub struct RunId(
    /// A run's ID, a prefix of the ID, or `last` for the newest run that this operator started.
    pub String,
);

pub struct IdempotencyKey(pub Option<String>);

impl<S: Send + Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(value) = parts.headers.get(IDEMPOTENCY_HEADER) else {
            return Ok(Self(None));
        };
        let key = value
            .to_str()
            .ok()
            .filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
        let key = key.ok_or_else(|| {
            bad(format!(
                "an idempotency key is 1 to {MAX_KEY_BYTES} ASCII characters"
            ))
        })?;
        Ok(Self(Some(key.to_owned())))
    }
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next` of the previous page.
    after: Option<String>,
    /// 1 to 1000; default 200.
    limit: Option<usize>,
}

impl PageQuery {
    pub fn paging(self) -> Result<Paging> {
        paging(self.after, self.limit)
    }
}

pub fn paging(after: Option<String>, limit: Option<usize>) -> Result<Paging> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=MAX_PAGE => Ok(Paging {
            after: after.filter(|key| !key.is_empty()),
            limit,
        }),
        _ => Err(bad(format!("`limit` must be from 1 to {MAX_PAGE}"))),
    }
}
