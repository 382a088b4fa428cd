//! `dialhome login`: from a URL and a key to a config file.

use std::io::Write;
use std::path::Path;

use dialhome_shared::api::{Info, OperatorInfo};
use dialhome_shared::config::{self, List};
use dialhome_shared::id::Sha256;
use dialhome_shared::tls::Roots;
use dialhome_shared::url::ServerUrl;

use crate::client::Client;
use crate::config::{Config, locate};
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The server, or several with commas
    #[arg(value_name = "https://HOST:PORT")]
    server: List<ServerUrl>,
    /// The CA of a proxy that ends TLS: `system`, or a PEM file
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Replace the config that is there
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn execute(self, flag: Option<&Path>) -> Result {
        let (path, _) = locate(flag)?;
        if path.exists() && !self.force {
            return Err(Failure::usage(format!(
                "{} exists; replace it with --force, or name another with --config",
                path.display()
            )));
        }
        let roots = self
            .ca
            .map(|ca| Roots::load(&ca, Path::new("")))
            .transpose()
            .map_err(Failure::usage)?;
        let key = super::secret::read_value("your API key")?.trim().to_owned();
        let pin = key
            .strip_prefix("dhk1-")
            .and_then(|rest| rest.split_once('-')?.1.parse::<Sha256>().ok());
        let pin = pin.ok_or_else(|| {
            Failure::usage(
                "that is not a whole API key, which starts with `dhk1-`; `dialhome operator add` makes one",
            )
        })?;
        let urls: Vec<String> = self.server.0.iter().map(ServerUrl::to_string).collect();
        let ca = roots
            .map(|roots| format!("ca = {}\n", toml::Value::from(String::from(roots))))
            .unwrap_or_default();
        let text = |pin| {
            format!(
                "server = {}\npin = \"{pin}\"\nkey = {}\n{ca}",
                toml::Value::from(urls.clone()),
                toml::Value::from(&*key)
            )
        };

        let config = config::parse::<Config>("the key", text(pin).as_bytes())
            .map_err(|fault| Failure::usage(fault.message))?;
        let mut client = Client::new(config.with_roots(&path)?)?;
        let operator: OperatorInfo = client.get("/v1/whoami")?;
        let info: Info = client.get("/v1/info")?;
        save(&path, &text(info.pin)).map_err(|error| {
            Failure::new(
                WORK_FAILED,
                format!("cannot write {}: {error}", path.display()),
            )
        })?;
        output::note(format!(
            "Logged in as {}. Wrote {}",
            super::operator::describe(&operator),
            path.display()
        ));
        Ok(())
    }
}

fn save(path: &Path, text: &str) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft
        .write_all(text.as_bytes())
        .and_then(|()| draft.as_file().sync_all())?;
    Ok(draft.persist(&path).map(drop)?)
}
