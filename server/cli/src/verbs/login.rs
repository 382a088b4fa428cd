//! `dialhome login`: from a URL, and a key or a sign-in, to a config file.

use std::io::Write;
use std::path::Path;

use dialhome_shared::api::{Info, KeyRequest, OperatorInfo};
use dialhome_shared::config::{self, List};
use dialhome_shared::id::Sha256;
use dialhome_shared::tls::Roots;
use dialhome_shared::url::ServerUrl;
use http::Method;

use crate::client::{self, Client};
use crate::config::{Config, locate};
use crate::failure::{Failure, NO_ACCESS, Result, WORK_FAILED};
use crate::{output, single_sign_on};

/// The first line of a config whose key is short-lived, and so may be replaced unasked.
const FROM_SIGN_ON: &str = "# The key is from `dialhome login --oidc`, which also renews it.\n";

#[derive(clap::Args)]
pub struct Args {
    /// The server's URL, or several separated by commas
    #[arg(value_name = "https://HOST:PORT")]
    server: List<ServerUrl>,
    /// Sign in through the server's identity provider in a browser, for a key that lasts 12 hours
    #[arg(long)]
    oidc: bool,
    /// With --oidc, sign in with a browser on any machine and paste the code that it shows [default: on in a terminal with no display]
    #[arg(long, requires = "oidc")]
    paste: bool,
    /// The CA of a reverse proxy that terminates TLS: `system`, or a PEM file
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Replace the config file if it exists
    #[arg(long)]
    force: bool,
}

/// The config file as it will be written.
struct Draft<'a> {
    path: &'a Path,
    settings: toml::Table,
}

impl Args {
    pub fn execute(self, flag: Option<&Path>) -> Result {
        let (path, _) = locate(flag)?;
        let mut draft = Draft {
            path: &path,
            settings: self.settings(&path)?,
        };
        let key = match self.oidc {
            true => self.sign_on(&mut draft)?,
            false => super::secret::read_value("your API key")?.trim().to_owned(),
        };
        let pin = key
            .strip_prefix("dhk1-")
            .and_then(|rest| rest.split_once('-')?.1.parse::<Sha256>().ok());
        let pin = pin.ok_or_else(|| {
            Failure::usage(
                "that is not a whole API key, which starts with `dhk1-`; `dialhome operator add` makes one",
            )
        })?;
        let mut client = draft.client(pin, &key)?;
        let operator: OperatorInfo = client.get("/v1/whoami")?;
        let info: Info = client.get("/v1/info")?;
        draft.set("pin", info.pin.to_string());
        let heading = if self.oidc { FROM_SIGN_ON } else { "" };
        save(&path, &format!("{heading}{}", draft.settings)).map_err(|error| {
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

    /// All but the key and the pin. A renewal keeps what the file has, such as a proxy.
    fn settings(&self, path: &Path) -> Result<toml::Table> {
        let urls = toml::Value::from(Vec::from_iter(
            self.server.0.iter().map(ToString::to_string),
        ));
        let renewed = std::fs::read_to_string(path)
            .ok()
            .filter(|text| self.oidc && text.starts_with(FROM_SIGN_ON))
            .and_then(|text| text.parse::<toml::Table>().ok())
            .filter(|settings| settings.get("server") == Some(&urls));
        if renewed.is_none() && path.exists() && !self.force {
            return Err(Failure::usage(format!(
                "{} exists; replace it with --force, or name another with --config",
                path.display()
            )));
        }
        let mut settings = renewed.unwrap_or_default();
        settings.insert("server".to_owned(), urls);
        if let Some(ca) = &self.ca {
            let roots = Roots::load(ca, Path::new("")).map_err(Failure::usage)?;
            settings.insert("ca".to_owned(), String::from(roots).into());
        }
        Ok(settings)
    }

    /// The server's pin comes through the browser with the code, so the command trusts the server that the browser did.
    fn sign_on(&self, draft: &mut Draft) -> Result<String> {
        let server = self.first_to_answer(draft)?;
        let verifier = client::random_text()?;
        let code = single_sign_on::code(server, Sha256::of(verifier.as_bytes()), self.paste)?;
        let asked = draft.client(code.pin, "none")?.send::<OperatorInfo>(
            Method::POST,
            "/v1/oidc/key",
            &KeyRequest { code, verifier },
        );
        match asked {
            Err(client::Error::Refused(_, body)) => Err(Failure::new(NO_ACCESS, body.message)),
            asked => Ok(asked?.key.unwrap_or_default()),
        }
    }

    /// A mistyped URL should not cost a wait for a browser that will never come back.
    fn first_to_answer(&self, draft: &Draft) -> Result<&ServerUrl> {
        let mut causes = Vec::new();
        for url in &self.server.0 {
            let mut alone = Draft {
                path: draft.path,
                settings: draft.settings.clone(),
            };
            alone.set("server", url.to_string());
            // No certificate has this pin, and a complaint about one shows that something is there.
            match alone.client(Sha256::of(b""), "none")?.get_bytes("/health") {
                Err(client::Error::Unreachable(cause)) => causes.push(cause),
                _ => return Ok(url),
            }
        }
        Err(Failure::new(NO_ACCESS, causes.join("; ")))
    }
}

impl Draft<'_> {
    fn set(&mut self, name: &str, value: String) {
        self.settings.insert(name.to_owned(), value.into());
    }

    fn client(&mut self, pin: Sha256, key: &str) -> Result<Client> {
        self.set("pin", pin.to_string());
        self.set("key", key.to_owned());
        let config = config::parse::<Config>("the key", self.settings.to_string().as_bytes())
            .map_err(|fault| Failure::usage(fault.message))?;
        Ok(Client::new(config.with_roots(self.path)?)?)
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
