//! Routes for files.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use dialhome_shared::api::{BlobInfo, Fetched, Page, Upload};
use dialhome_shared::id::{Blob, Sha256};
use futures_util::{TryStreamExt, stream};

use super::extract::{PageQuery, Path, Query, RunId};
use super::{By, Shared};

use crate::listener::Slot;
use crate::service::{Error, Origin, Result};

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Offset {
    /// Where in the file to start. Default 0.
    offset: Option<u64>,
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Part {
    /// Where in the file to start. Default 0.
    offset: Option<u64>,
    /// The size of the whole file. Default: it ends with this body.
    size: Option<u64>,
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
pub struct Download {
    /// The public ID of the join token, so that `why` can report that its machine downloaded the agent.
    token: Option<String>,
}

fn hash(text: &str) -> Result<Sha256> {
    text.parse().map_err(Error::BadRequest)
}

/// As `uname -m` gives it.
fn is_architecture(text: &str) -> bool {
    text.len() <= 16 && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Download an agent binary. Every agent that this server has ever offered stays available.
///
/// If a boot document has no agent for a machine's architecture, the machine sends its architecture instead of the hash, and is listed as refused.
#[utoipa::path(get, path = "/agent/{sha256}", security(()), params(Download), responses((status = 200, content_type = "application/octet-stream")))]
pub async fn download_agent(
    State(services): Shared,
    Extension(peer): Extension<Origin>,
    Extension(slot): Extension<Arc<Slot>>,
    Path(sha256): Path<String>,
    Query(Download { token }): Query<Download>,
) -> Result<impl IntoResponse> {
    if let Some(id) = token.as_ref().filter(|_| is_architecture(&sha256)) {
        services
            .refusals
            .note_missing_agent(peer.address, id, &sha256)
            .await?;
        return Err(Error::NotFound(format!(
            "`{sha256}` is not a SHA-256 hash; an agent is fetched by its hash"
        )));
    }
    let agent = services.files.agent(hash(&sha256)?).await?;
    slot.allow_more(std::time::Duration::from_secs(600));
    tracing::info!(address = %peer.address, "a machine is fetching the agent");
    if let Some(id) = token {
        // A full disk must not keep a machine from its agent.
        let _ = services.tokens.note_download(&id, peer.address).await;
    }
    let parts = stream::try_unfold(0, move |offset| {
        let services = Arc::clone(&services);
        async move {
            let part = services.files.agent_part(agent, offset).await?;
            let next = offset + part.len() as u64;
            Ok::<_, Error>((next > offset).then_some((part, next)))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, agent.size.to_string()),
    ];
    Ok((headers, Body::from_stream(parts)))
}

/// Whether a file has been uploaded.
#[utoipa::path(get, path = "/v1/blobs/{sha256}", responses((status = 200, body = BlobInfo)))]
pub async fn get_blob(
    State(services): Shared,
    Path(sha256): Path<String>,
) -> Result<Json<BlobInfo>> {
    let Blob { sha256, size } = services.files.blob(hash(&sha256)?).await?;
    Ok(Json(BlobInfo { sha256, size }))
}

/// Upload a file for a plan. Send everything from `offset` onwards with `Content-Length`, or send one part with `size`.
#[utoipa::path(
    put,
    path = "/v1/blobs/{sha256}",
    params(Part),
    request_body(content = Vec<u8>, content_type = "application/octet-stream"),
    responses(
        (status = 200, body = BlobInfo),
        (status = 202, body = Upload, description = "The part is stored; continue from `received`")
    )
)]
pub async fn put_blob(
    State(services): Shared,
    Path(sha256): Path<String>,
    Query(Part { offset, size }): Query<Part>,
    request: Request,
) -> Result<Response> {
    let sha256 = hash(&sha256)?;
    let offset = offset.unwrap_or(0);
    let length = axum::body::HttpBody::size_hint(request.body()).exact();
    let size = size
        .or(length.map(|length| offset.saturating_add(length)))
        .ok_or_else(|| {
            Error::BadRequest("an upload needs a Content-Length header, or `size`".to_owned())
        })?;
    let body = request
        .into_body()
        .into_data_stream()
        .map_err(|error| Error::BadRequest(format!("the upload was interrupted: {error}")));
    Ok(
        match services
            .files
            .upload(Blob { sha256, size }, offset, body)
            .await?
        {
            None => Json(BlobInfo { sha256, size }).into_response(),
            Some(received) => (
                StatusCode::ACCEPTED,
                Json(Upload {
                    received,
                    takes_parts: true,
                }),
            )
                .into_response(),
        },
    )
}

/// The `offset` from which an interrupted upload can resume.
#[utoipa::path(get, path = "/v1/uploads/{sha256}", responses((status = 200, body = Upload)))]
pub async fn get_upload(
    State(services): Shared,
    Path(sha256): Path<String>,
) -> Result<Json<Upload>> {
    services
        .files
        .received(hash(&sha256)?)
        .await
        .map(|received| {
            Json(Upload {
                received,
                takes_parts: true,
            })
        })
}

/// The files that a run has fetched.
#[utoipa::path(get, path = "/v1/runs/{run}/files", params(RunId, PageQuery), responses((status = 200, body = Page<Fetched>)))]
pub async fn list_fetched(
    State(services): Shared,
    Extension(RunId(run)): Extension<RunId>,
    Query(page): Query<PageQuery>,
) -> Result<Json<Page<Fetched>>> {
    services.runs.fetched(&run, &page.paging()?).await.map(Json)
}

/// Download about 1 MiB of a fetched file. The response is empty at the end of the file. Check the complete file against its hash.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/files/{node_id}/{number}",
    params(RunId, Offset),
    responses((status = 200, content_type = "application/octet-stream"))
)]
pub async fn read_fetched(
    State(services): Shared,
    Extension(caller): By,
    Extension(RunId(run)): Extension<RunId>,
    Path((_run, node_id, number)): Path<(String, String, u32)>,
    Query(Offset { offset }): Query<Offset>,
) -> Result<Vec<u8>> {
    services
        .runs
        .read_fetched(&caller, &run, &node_id, number, offset.unwrap_or(0))
        .await
}
