//! `dialhome node`: shows or changes one node.

use std::collections::BTreeMap;

use dialhome_shared::api::{Node, NodeChange};
use dialhome_shared::facts::CloudInit;
use dialhome_shared::name::{self, Label};
use dialhome_shared::units::Size;
use http::Method;

use super::nodes;
use crate::client::{Client, node_path};
use crate::failure::{Failure, Result};
use crate::json::{self, Format};
use crate::output;
use crate::table::{self, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show a node's facts, labels and warnings
    Show {
        #[command(flatten)]
        node: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Set and remove labels
    Label {
        #[command(flatten)]
        node: Which,
        /// KEY=VALUE sets a label; KEY- removes it
        #[arg(required = true, value_name = "CHANGE", value_parser = label_change)]
        changes: Vec<(String, Option<String>)>,
    },
    /// Give a node another name
    Rename {
        #[command(flatten)]
        node: Which,
        /// The new name
        name: String,
    },
    /// Approve a node, so that it can be given work
    Approve(Which),
    /// Have a node replace its key, now or when it next connects
    RotateKey(Which),
    /// Disconnect a node, and refuse its key from now on
    Revoke(Which),
    /// Run a node's on_leave steps, and remove it if they succeed
    Retire(super::retire::Args),
    /// Remove a node from the server without running its on_leave steps
    Remove(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The node's name or ID
    #[arg(value_parser = super::word)]
    pub node: String,
}

impl Which {
    pub fn path(&self, rest: &str) -> String {
        node_path(&self.node, rest)
    }
}

fn label_change(text: &str) -> Result<(String, Option<String>), String> {
    if text.contains('=') {
        return text.parse().map(|Label(key, value)| (key, Some(value)));
    }
    let key = text
        .strip_suffix('-')
        .ok_or("write KEY=VALUE to set a label, or KEY- to remove it")?;
    name::check_label_key(key).map(|()| (key.to_owned(), None))
}

impl Verb {
    pub fn execute(self, client: &mut Client) -> Result {
        let done = match self {
            Self::Show { node, format } => {
                let node: Node = client.get(&node.path(""))?;
                return if format.json {
                    json::print(&node)
                } else {
                    output::print(describe(&node))
                };
            }
            Self::Retire(retire) => return retire.execute(client),
            Self::Label { node, changes } => label(client, &node, changes)?,
            Self::Rename { node, name } => {
                let change = NodeChange {
                    name: Some(name),
                    ..NodeChange::default()
                };
                let renamed: Node = client.send(Method::PATCH, &node.path(""), &change)?;
                format!("Renamed {} to {}", node.node, renamed.name)
            }
            Self::Approve(node) => format!(
                "Approved {}",
                client.act::<Node>(&node.path("/approve"))?.name
            ),
            Self::RotateKey(node) => format!(
                "Asked {0} for a new key; `dialhome node show {0}` shows the one in use",
                client.act::<Node>(&node.path("/rotate-key"))?.name
            ),
            Self::Revoke(node) => format!(
                "Revoked {}",
                client.act::<Node>(&node.path("/revoke"))?.name
            ),
            Self::Remove(node) => {
                format!("Removed {}", client.delete::<Node>(&node.path(""))?.name)
            }
        };
        output::note(done);
        Ok(())
    }
}

fn label(
    client: &mut Client,
    node: &Which,
    changes: Vec<(String, Option<String>)>,
) -> Result<String> {
    let mut labels = BTreeMap::new();
    for (key, value) in changes {
        crate::pairs::warn_of_several(&key, value.as_deref().unwrap_or_default());
        if labels.insert(key.clone(), value).is_some() {
            return Err(Failure::usage(format!(
                "the label `{key}` is given twice; a key has one value"
            )));
        }
    }
    let node: Node = client.send(
        Method::PATCH,
        &node.path(""),
        &NodeChange { name: None, labels },
    )?;
    Ok(match table::labels(&node.labels).as_str() {
        "" => format!("{} now has no labels", node.name),
        labels => format!("{} now has the labels {labels}", node.name),
    })
}

fn describe(node: &Node) -> String {
    let facts = &node.facts;
    let mut rows = vec![
        ("Name", node.name.clone()),
        ("ID", node.id.clone()),
        ("Status", node.status.as_str().to_owned()),
        ("Key", optional(node.key.as_ref())),
        ("Labels", table::labels(&node.labels)),
        ("Created", node.created_at.to_string()),
        ("Seen", nodes::seen(node)),
        ("Dials from", optional(node.remote_address.as_ref())),
        ("Hostname", optional(facts.hostname.as_ref())),
        ("OS", nodes::os(node)),
        ("Kernel", optional(facts.kernel.as_ref())),
        ("Architecture", optional(facts.arch.as_ref())),
        ("CPUs", optional(facts.cpus)),
        ("Memory", optional(facts.memory.map(Size))),
        ("Addresses", facts.addresses.join(", ")),
        ("Boot ID", optional(facts.boot_id.as_ref())),
        ("Agent", optional(facts.agent_version.as_ref())),
    ];
    rows.extend(
        facts
            .cloud_init
            .as_ref()
            .map(|state| ("cloud-init", cloud_init(state))),
    );
    rows.extend(facts.disks.iter().map(|disk| {
        (
            "Disk",
            format!("{} ({}, {})", disk.mount, disk.filesystem, Size(disk.size)),
        )
    }));
    rows.extend(
        node.warnings
            .iter()
            .map(|warning| ("Warning", format!("{} ({})", warning.message, warning.code))),
    );
    rows.extend(
        node.drift
            .iter()
            .map(|verdict| ("Drift", nodes::describe_drift(verdict))),
    );
    table::align(
        rows.into_iter()
            .map(|(key, value)| [format!("{key}:"), value]),
    )
}

fn cloud_init(state: &CloudInit) -> String {
    let status = serde_json::json!(state.status).as_str().map(str::to_owned);
    let stage = state
        .stage
        .as_ref()
        .map(|stage| format!("in the stage {stage}"));
    let parts = status
        .into_iter()
        .chain(stage)
        .chain(state.errors.iter().chain(&state.warnings).cloned());
    parts.collect::<Vec<_>>().join("; ")
}
