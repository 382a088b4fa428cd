//! The `[oidc]` table.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use dialhome_shared::text;
use dialhome_shared::tls::Roots;
use dialhome_shared::url::ServerUrl;
use openidconnect::{ClientId, ClientSecret, IssuerUrl};

use crate::domain::access::checked_scope;
use crate::domain::person::{GroupRole, Mapping};
use crate::oidc::{Settings, is_protected};

const MAX_SECRET_BYTES: u64 = 4096;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    issuer: String,
    client_id: String,
    client_secret_file: Option<PathBuf>,
    roles: Vec<GroupRole>,
    groups_claim: Option<String>,
    name_claim: Option<String>,
    scopes: Option<Vec<String>>,
    ca: Option<String>,
    console_url: Option<ServerUrl>,
}

impl Written {
    pub(super) fn load(self, folder: &Path) -> Result<Settings> {
        let issuer = IssuerUrl::new(self.issuer.trim().to_owned())
            .ok()
            .filter(|issuer| is_protected(issuer.url()) && issuer.url().username().is_empty())
            .context("`issuer` must be an https:// URL, such as https://id.example.com; http:// is allowed only on loopback")?;
        ensure!(
            !issuer.contains("/.well-known/"),
            "`issuer` must end before /.well-known/, which the server adds itself"
        );
        let client_id = self.client_id.trim().to_owned();
        ensure!(!client_id.is_empty(), "`client_id` is empty");
        let client_secret = self
            .client_secret_file
            .map(|file| read_secret(&folder.join(file)))
            .transpose()?;
        let roots = self
            .ca
            .map(|ca| Roots::load(&ca, folder))
            .transpose()
            .map_err(|cause| anyhow!("`ca`: {cause}"))?;
        let trimmed = |text: String| text.trim().to_owned();
        let mapping = Mapping {
            roles: checked_roles(self.roles)?,
            groups_claim: self.groups_claim.map_or("groups".to_owned(), trimmed),
            name_claim: self.name_claim.map(trimmed),
            domain: issuer.url().host_str().unwrap_or_default().to_owned(),
        };
        Ok(Settings {
            issuer,
            client_id: ClientId::new(client_id),
            client_secret,
            scopes: self
                .scopes
                .map(|all| all.into_iter().map(trimmed).collect()),
            roots: roots.unwrap_or_default(),
            console_url: self.console_url,
            mapping,
        })
    }
}

fn checked_roles(written: Vec<GroupRole>) -> Result<Vec<GroupRole>> {
    ensure!(
        !written.is_empty(),
        r#"`roles` is empty, so nobody could sign in; add one such as {{ group = "platform", role = "admin" }}"#
    );
    let mut roles: Vec<GroupRole> = Vec::new();
    for GroupRole { group, role, scope } in written {
        let group = group.trim().to_owned();
        ensure!(!group.is_empty(), "a `group` in `roles` is empty");
        ensure!(
            roles.iter().all(|earlier| earlier.group != group),
            "the group `{group}` is in `roles` twice, and only the first would count; keep one"
        );
        let scope = checked_scope(scope).map_err(|cause| anyhow!("group `{group}`: {cause}"))?;
        roles.push(GroupRole { group, role, scope });
    }
    Ok(roles)
}

fn read_secret(path: &Path) -> Result<ClientSecret> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SECRET_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read `client_secret_file`, {shown}"))?;
    let text = text::decode(&bytes).unwrap_or_default();
    let secret = text.trim();
    ensure!(
        bytes.len() as u64 <= MAX_SECRET_BYTES && secret.lines().count() == 1,
        "{shown} must hold the client's secret alone, as one line of at most 4 KiB"
    );
    Ok(ClientSecret::new(secret.to_owned()))
}
