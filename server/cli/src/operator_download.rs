//! `via: operator`: fetches a URL on this machine, and hands the file to the server.

use dialhome_shared::api::BlobInfo;
use dialhome_shared::http_client::{self, Progress, Request};
use dialhome_shared::id::Sha256;
use dialhome_shared::plan::Download;
use dialhome_shared::text::harmless;
use dialhome_shared::units::Size;
use dialhome_shared::url::without_query;

use crate::client::{Client, UploadSource};
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::output;

/// Nothing is fetched if the plan gives the hash, and the server has that file.
pub fn send(client: &mut Client, download: &Download, limit: Size) -> Result<Sha256> {
    let Download {
        url,
        headers,
        sha256,
    } = download;
    if let Some(sha256) = sha256 {
        match client.get::<BlobInfo>(&format!("/v1/blobs/{sha256}")) {
            Ok(_) => return Ok(*sha256),
            Err(error) if error.has_code("not_found") => {}
            Err(error) => return Err(error.into()),
        }
    }
    let shown = harmless(without_query(url));
    output::note(format!("Downloading {shown}"));
    let failed = |cause| {
        Failure::new(
            WORK_FAILED,
            format!("cannot download {shown}, so nothing was started: {cause}"),
        )
    };
    let file = tempfile::NamedTempFile::new().map_err(|error| failed(error.to_string()))?;
    let request = Request::get(url, headers);
    let blob = http_client::download(
        &request,
        *sha256,
        file.as_file(),
        limit,
        &Progress::default(),
    )
    .map_err(failed)?;
    client.upload(&UploadSource::File(file.path().to_owned()), blob)?;
    Ok(blob.sha256)
}
