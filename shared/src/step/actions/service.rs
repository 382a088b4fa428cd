//! `service`: starts, stops, enables or masks a service.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::syntax::keys::{Key, Shape, Table, optional, required};
use crate::step::syntax::kinds::Kind;
use crate::step::syntax::{
    Definition, Details, Effect, Form, Properties, Reader, Renderer, Rule, Text, TextRule, Texts,
    choices,
};

choices! {
    pub enum ServiceState {
        Started = "started",
        Stopped = "stopped",
        Restarted = "restarted",
        Reloaded = "reloaded",
    }
}

impl ServiceState {
    /// What a service is in once it has been put into this state.
    pub fn at_rest(self) -> Self {
        match self {
            Self::Stopped => Self::Stopped,
            Self::Started | Self::Restarted | Self::Reloaded => Self::Started,
        }
    }
}

const TABLE: Table = Table {
    what: "`service`",
    keys: &[
        required("name", Shape::Text(Rule::Service), "The service."),
        optional(
            "state",
            ServiceState::SHAPE,
            "Default: started, unless `enabled` or `masked` is given.",
        ),
        optional("enabled", Shape::Flag, "Whether it starts at boot."),
        optional(
            "masked",
            Shape::Flag,
            "Whether systemd refuses to start it at all.",
        ),
        optional(
            "restart_on",
            Shape::Names,
            "Restarts it if one of these earlier steps changed something.",
        ),
        optional(
            "reload_on",
            Shape::Names,
            "Reloads it if one of these earlier steps changed something.",
        ),
    ],
    one_of: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub state: Option<ServiceState>,
    pub enabled: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub name: Text,
    state: Option<ServiceState>,
    enabled: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    masked: Option<bool>,
    pub restart_on: Vec<u32>,
    pub reload_on: Vec<u32>,
}

impl Definition for Template {
    type Action = Service;
    const KEY: Key = optional(
        "service",
        Shape::Either(&[Shape::Text(Rule::Service), Shape::Map(&TABLE)]),
        "Manages a service. A name alone starts it.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        match reader.form("service") {
            Form::Text | Form::Flag(_) => reader.open_or_first("service", &TABLE)?,
            _ => reader.open("service", &TABLE)?,
        }
        let enabled = reader.flag("enabled");
        let masked = reader.flag("masked");
        let triggers = ["restart_on", "reload_on"];
        let [restart_on, reload_on] = triggers.map(|key| reader.earlier_steps(key));
        let trigger = triggers.into_iter().find(|key| reader.has(key));
        let state = match (ServiceState::read(reader, "state"), trigger) {
            (Some(state), Some(key)) if state != ServiceState::Started => {
                let state = ServiceState::show(&state)?;
                let message = format!(
                    "this key is only for a service that should be running; drop `state: {state}`"
                );
                reader.error(key, &message);
                return None;
            }
            (None, None) if reader.has("enabled") || reader.has("masked") => None,
            (state, _) => Some(state.unwrap_or_default()),
        };
        let is_to_run =
            enabled == Some(true) || state.is_some_and(|it| it != ServiceState::Stopped);
        if masked == Some(true) && is_to_run {
            reader.error(
                "masked",
                "a masked service can be neither started nor enabled",
            );
        }
        Some(Self {
            name: reader.text("name", TextRule::plain(Rule::Service))?,
            state,
            enabled,
            masked,
            restart_on,
            reload_on,
        })
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Service, String> {
        let state = if renderer.has_changed(&self.restart_on) {
            Some(ServiceState::Restarted)
        } else if renderer.has_changed(&self.reload_on) {
            Some(ServiceState::Reloaded)
        } else {
            self.state
        };
        Ok(Service {
            name: renderer.plain(&self.name)?,
            state,
            enabled: self.enabled,
            masked: self.masked,
        })
    }

    fn properties(&self) -> Properties<'_> {
        let protocol = if self.masked.is_some() { 2 } else { 1 };
        Properties::new(protocol, Effect::Compared, &[])
    }
}

impl Template {
    pub fn watches_steps(&self) -> bool {
        !self.restart_on.is_empty() || !self.reload_on.is_empty()
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        let Self {
            name,
            state: _,
            enabled: _,
            masked: _,
            restart_on: _,
            reload_on: _,
        } = self;
        vec![name]
    }
}

impl Details for Service {
    fn describe(&self) -> String {
        let either = |flag: Option<bool>, yes: &str, no: &str| {
            flag.map(|flag| if flag { yes } else { no }.to_owned())
        };
        let parts = [
            Some(self.name.clone()),
            self.state.as_ref().and_then(ServiceState::show),
            either(self.enabled, "enabled", "disabled"),
            either(self.masked, "masked", "not masked"),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        format!("service: {}", parts.join(", "))
    }

    fn blob(&self) -> Option<Blob> {
        None
    }
}
