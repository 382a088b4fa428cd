//! Builds the documents that make a machine join. Nothing here does I/O.

pub mod address;
pub mod cloud_init;
pub mod guestinfo;
pub mod ignition;
mod mime;
pub mod no_cloud;
pub mod own;
pub mod proxmox;
pub mod route;
pub mod script;
pub mod vapp;
mod yaml;

use crate::api::{AgentBinary, Info};
use crate::id::Sha256;
use crate::token::Token;
use crate::url::ServerUrl;

use route::Route;

pub const NO_AGENT: &str = "the server has no agent binary to serve; put dialhome-agent beside dialhome-server, or start the server with --agent FILE";

/// All that a new machine is told.
pub struct JoinSettings {
    pub urls: Vec<ServerUrl>,
    pub agents: Vec<AgentBinary>,
    pub ca: Option<String>,
    pub token: Token,
    pub route: Route,
}

impl JoinSettings {
    /// No real token is longer than its own, so that a document can be refused before one is made.
    pub fn draft(info: Info, route: Route) -> Self {
        let token = Token {
            id: [0; 6],
            secret: [0; 16],
            pin: Sha256::of(b""),
            behind_proxy: true,
        };
        Self {
            urls: info.urls,
            agents: info.agents,
            ca: info.ca,
            token,
            route,
        }
    }

    /// Why the machine may not get home.
    pub fn warnings(&self, baked: bool) -> Vec<String> {
        let loopback = self.urls.iter().filter(|url| url.is_loopback()).map(|url| {
        format!("{url} is a loopback address, which another machine cannot dial; start the server with --url https://HOST:PORT")
    });
        let dynamic = self.agents.iter().filter(|agent| !agent.is_static && !baked).map(|agent| {
        format!("the {} agent is not static, so it may not start on another distribution; scripts/build makes a static one", agent.arch)
    });
        let login = self
            .route
            .has_login()
            .then(|| "whoever can read this document can read the proxy's password".to_owned());
        loopback.chain(dynamic).chain(login).collect()
    }

    /// The agent's settings by key. Each value is one line of ASCII.
    fn settings(&self) -> Vec<(&'static str, String)> {
        let urls: Vec<String> = self.urls.iter().map(ToString::to_string).collect();
        given([
            ("server", Some(urls.join(","))),
            ("token", Some(self.token.to_string())),
            ("proxy", self.route.proxy.clone()),
            ("no_proxy", self.route.no_proxy.clone()),
            ("ca", self.ca.as_deref().map(certificates_on_one_line)),
        ])
    }
}

fn given<const N: usize>(
    settings: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    settings
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

/// Leaves out the remarks that PEM files may have between certificates.
fn certificates_on_one_line(pem: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = pem
        .split(BEGIN)
        .skip(1)
        .filter_map(|rest| rest.split_once(END));
    let blocks = bodies.map(|(body, _)| {
        format!(
            "{BEGIN} {} {END}",
            body.replace(|c: char| !c.is_ascii_graphic(), "")
        )
    });
    blocks.collect::<Vec<_>>().join(" ")
}

/// A string for Terraform.
fn hcl(value: &str) -> String {
    serde_json::json!(value)
        .to_string()
        .replace("${", "$${")
        .replace("%{", "%%{")
}

/// One word for a POSIX shell.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
