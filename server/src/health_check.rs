//! `dialhome-server health`: asks the server of a data folder for `/health`, where there is no curl to do so.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dialhome_shared::config::{self, List};
use dialhome_shared::id::Sha256;
use dialhome_shared::text::{harmless, shorten};
use dialhome_shared::tls::{Roots, Trust};
use dialhome_shared::url::ServerUrl;

use crate::data_dir::{DataDir, read_if_present};
use crate::http_client;

/// The server gives up on its database after 3 s.
const TIMEOUT: Duration = Duration::from_secs(4);

/// The server keeps its own address first in `admin.toml`, whatever flags it was started with.
#[derive(serde::Deserialize)]
struct Admin {
    server: List<ServerUrl>,
    pin: Sha256,
    ca: Option<String>,
}

pub async fn check(folder: &DataDir) -> Result<()> {
    let path = folder.admin_config();
    let bytes = read_if_present(&path)?
        .with_context(|| format!("no server has started on {} yet", folder.0.display()))?;
    let Admin { server, pin, ca } = config::parse(&path.to_string_lossy(), &bytes)?;
    let url = server.0.first().context("admin.toml names no server")?;
    let roots = ca.map(|ca| Roots::load(&ca, &folder.0)).transpose();
    let roots = roots.map_err(anyhow::Error::msg)?;
    let client = http_client::builder(&Trust { pin, roots })?;
    let client = client.no_proxy().timeout(TIMEOUT).build()?;
    let ask = async {
        let answer = client.get(format!("{url}/health")).send().await?;
        Ok((answer.status(), answer.text().await?))
    };
    let (status, body) = (ask.await.map_err(http_client::cause))
        .with_context(|| format!("the server does not answer at {url}"))?;
    ensure!(
        status.is_success(),
        "the server is unhealthy ({status}): {}",
        harmless(&shorten(&body, 500))
    );
    Ok(writeln!(
        std::io::stdout(),
        "The server at {url} is healthy"
    )?)
}
