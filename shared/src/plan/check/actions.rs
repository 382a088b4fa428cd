//! Reads a step's action.

use super::Checker;
use super::fields::Fields;
use super::state::Needs;
use crate::plan::engine::Form;
use crate::plan::engine::truth;
use crate::plan::keys;
use crate::plan::rules::Rule;
use crate::plan::step_template::{Payload, Task, Until};
use crate::plan::tree::{Data, Node};
use crate::step::{Headroom, ServiceState};

impl Checker<'_> {
    pub(super) fn task(&mut self, action: &str, node: &Node) -> Option<Task> {
        match action {
            "run" => self.words(node, action).map(Task::Run),
            "script" => self.blob(node, action).map(Task::Script),
            "file" => self.file(node),
            "package" => self.package(node),
            "service" => self.service(node),
            "wait" => self.wait(node).map(Task::Wait),
            "fetch" => self.fetch(node),
            _ => self.reboot(node),
        }
    }

    fn file(&mut self, node: &Node) -> Option<Task> {
        let fields = self.fields(node, &keys::FILE)?;
        let [path, mode, owner, group] =
            ["path", "mode", "owner", "group"].map(|key| self.field(&fields, key));
        let payload = match fields.chosen? {
            ("content", _) => {
                Payload::Content(self.with_secrets(|checker| checker.field(&fields, "content"))?)
            }
            ("source", node) => self.source(node)?,
            (_, node) => self.with_secrets(|checker| checker.template(node))?,
        };
        let path = path?;
        if path.source.ends_with('/') && !matches!(payload, Payload::Folder(_)) {
            return self.refuse(
                fields.get("path")?.offset,
                "`path` names a folder; add the file's name",
            );
        }
        Some(Task::File {
            path,
            payload,
            mode,
            owner,
            group,
        })
    }

    fn fetch(&mut self, node: &Node) -> Option<Task> {
        let fields = self.fields(node, &keys::FETCH)?;
        let [path, to] = ["path", "to"].map(|key| self.field(&fields, key));
        let to = to?;
        let written = fields.get("to")?;
        if to.source.ends_with('/') {
            return self.refuse(
                written.offset,
                "`to` names a folder; add the file's name, which may hold ${{ node.name }}",
            );
        }
        if self.needs(written, &to.source, Form::Inline)? == Needs::Node {
            return self.refuse(
                written.offset,
                "a node may not choose where its file lands, so `to` can use only `vars` and `node.name`",
            );
        }
        Some(Task::Fetch { path: path?, to })
    }

    /// The places of the earlier steps that a key names.
    fn named_steps(&mut self, fields: &Fields, key: &str) -> Vec<u32> {
        let mut places = Vec::new();
        for node in fields.get(key).map_or(&[][..], Node::one_or_many) {
            let found = self.title(node, key).map(|name| self.earlier_step(&name));
            places.extend(
                found
                    .and_then(|found| self.accept(node.offset, found))
                    .unwrap_or_default(),
            );
        }
        places
    }

    fn package(&mut self, node: &Node) -> Option<Task> {
        if !matches!(node.data, Data::Map(_)) {
            return Some(Task::Package {
                names: self.names(node, "package")?,
                present: true,
            });
        }
        let fields = self.fields(node, &keys::PACKAGE)?;
        let present = self.choice(&fields, "state", keys::PACKAGE_STATES) != Some("absent");
        Some(Task::Package {
            names: self.names(fields.get("name")?, "name")?,
            present,
        })
    }

    fn service(&mut self, node: &Node) -> Option<Task> {
        if node.text().is_some() {
            let name = self.text(node, "service", Rule::Service)?;
            return Some(Task::Service {
                name,
                state: Some(ServiceState::Started),
                enabled: None,
                restart_on: Vec::new(),
                reload_on: Vec::new(),
            });
        }
        let fields = self.fields(node, &keys::SERVICE)?;
        let enabled = self.flag(&fields, "enabled");
        let [restart_on, reload_on] =
            ["restart_on", "reload_on"].map(|key| self.named_steps(&fields, key));
        let trigger = fields
            .key_offset("restart_on")
            .or(fields.key_offset("reload_on"));
        let state = match self.choice(&fields, "state", keys::SERVICE_STATES) {
            Some(state)
                if state != "started"
                    && let Some(offset) = trigger =>
            {
                return self.refuse(
                    offset,
                    format!("this key is for a service that is to run; drop `state: {state}`"),
                );
            }
            Some("stopped") => Some(ServiceState::Stopped),
            Some("restarted") => Some(ServiceState::Restarted),
            Some("reloaded") => Some(ServiceState::Reloaded),
            None if enabled.is_some() && trigger.is_none() => None,
            _ => Some(ServiceState::Started),
        };
        Some(Task::Service {
            name: self.field(&fields, "name")?,
            state,
            enabled,
            restart_on,
            reload_on,
        })
    }

    fn wait(&mut self, node: &Node) -> Option<Until> {
        let fields = self.fields(node, &keys::WAIT)?;
        match fields.chosen? {
            (key @ "tcp", _) => self.field(&fields, key).map(Until::Tcp),
            (key @ "http", _) => self.field(&fields, key).map(Until::Http),
            (key @ "path", _) => self.field(&fields, key).map(Until::Path),
            ("cloud_init", node) if node.is_null() || is_true(node) => Some(Until::CloudInit),
            ("cloud_init", node) => self.refuse(
                node.offset,
                "`cloud_init` takes true; to make it depend on a value, use `if`",
            ),
            ("headroom", node) if node.is_null() || is_true(node) => {
                Some(Until::Headroom(Headroom::USUAL))
            }
            ("headroom", node) => self.headroom(node).map(Until::Headroom),
            (key, node) => self.words(node, key).map(Until::Command),
        }
    }

    fn reboot(&mut self, node: &Node) -> Option<Task> {
        if node.is_null() || is_true(node) {
            return Some(Task::Reboot(None));
        }
        if !matches!(node.data, Data::Map(_)) {
            let message = "`reboot` takes true, nothing, or { command: … }; to make it depend on a value, use `if`";
            return self.refuse(node.offset, message);
        }
        match self.fields(node, &keys::REBOOT)?.get("command") {
            Some(command) => Some(Task::Reboot(Some(self.words(command, "command")?))),
            None => Some(Task::Reboot(None)),
        }
    }
}

fn is_true(node: &Node) -> bool {
    node.text().and_then(truth::word) == Some(true)
}
