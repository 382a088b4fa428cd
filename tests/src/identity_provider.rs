//! A real OpenID Connect provider on loopback: `tests/oidc/provider.js`.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::binaries::repository;
use crate::certificates::Ca;
use crate::cli::Background;
use crate::{Folder, Server, has_program, require};

/// To a browser this is another site than the server's, as a real provider is.
pub const HOST: &str = "127.0.0.2";
pub const SECRET: &str = "a client's secret + & =";

/// It knows ana (in `web` and `platform`), wes (in `web`) and nia (in `sales`).
pub struct IdentityProvider {
    pub ca: Ca,
    pub issuer: String,
    pub folder: Folder,
    settings: Value,
    process: Option<Background>,
}

impl IdentityProvider {
    /// It is not running yet. `None` if this machine cannot run it.
    pub fn new() -> Option<Self> {
        let is_installed = repository().join("node_modules/oidc-provider").is_dir();
        if !require(
            "node and scripts/npm-install",
            has_program("node") && is_installed,
        ) {
            return None;
        }
        let address = TcpListener::bind((HOST, 0)).unwrap().local_addr().unwrap();
        let issuer = format!("https://{address}");
        let ca = Ca::new();
        let folder = Folder::new();
        folder.write("secret", format!("{SECRET}\n"));
        Some(Self {
            settings: json!({"issuer": issuer, "certificate": ca.sign(HOST, 2100), "secret": SECRET}),
            ca,
            issuer,
            folder,
            process: None,
        })
    }

    /// For `server.toml`.
    pub fn config(&self) -> String {
        format!(
            r#"[oidc]
issuer = "{}"
client_id = "dialhome"
client_secret_file = "{}"
ca = "{}"
roles = [{{ group = "platform", role = "admin" }}, {{ group = "web", role = "operator", scope = "team=web" }}]
"#,
            self.issuer,
            self.folder.path("secret"),
            self.ca.file()
        )
    }

    /// Starts it, with a new signing key, as the provider of these servers.
    pub fn start(&mut self, servers: &[&Server]) {
        self.stop();
        let callback = |server: &&Server| format!("{}/v1/oidc/callback", server.url());
        self.set("redirects", servers.iter().map(callback).collect());
        let process = Background::start(
            Command::new("node")
                .arg(repository().join("tests/oidc/provider.js"))
                .arg(self.folder.path("settings.json")),
        );
        process.wait_for_text("listening");
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// `forgery` counts at once, and any other from the next start.
    pub fn set(&mut self, setting: &str, value: Value) {
        self.settings[setting] = value;
        self.folder
            .write("settings.json", self.settings.to_string());
    }
}
