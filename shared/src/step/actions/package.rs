//! `package`: installs, holds or removes packages.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::names::PackageSpec;
use crate::step::syntax::keys::{Key, LINE, Shape, Table, optional, required};
use crate::step::syntax::kinds::{Kind, List, Optional, text_kind};
use crate::step::syntax::{
    Definition, Details, Effect, Properties, Reader, Renderer, StepKey, Text, Texts,
};
use crate::text;

const STATES: &[&str] = &["present", "absent", "latest"];

const TABLE: Table = Table {
    what: "`package`",
    keys: &[
        required("name", Shape::Names, "A package, or a list of them."),
        optional("state", Shape::Choice(STATES), "Default: present."),
        optional(
            "version",
            LINE,
            "The version of each package. It upgrades or downgrades even a held package.",
        ),
        optional(
            "hold",
            Shape::Flag,
            "Whether upgrades of the node leave the packages alone. Default: as it is.",
        ),
    ],
    one_of: &[],
};

text_kind!(PackageName: Package);
text_kind!(Version: Line, version);

fn version(version: &str) -> Result<PackageSpec, String> {
    PackageSpec::parse(&format!("a={version}")).map_err(|_| {
        format!(
            "`{}` is not one version; write it as the package manager does, with no wildcard or range",
            text::shorten(version, 80)
        )
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    pub names: Vec<String>,
    pub present: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_latest: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    names: Vec<Text>,
    present: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_latest: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hold: Option<bool>,
}

impl Definition for Template {
    type Action = Package;
    const KEY: Key = optional(
        "package",
        Shape::Either(&[Shape::Names, Shape::Map(&TABLE)]),
        "Installs or removes packages.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("package", &TABLE)?;
        let state = reader.choice("state", STATES);
        let version = Version::read(reader, "version");
        let hold = reader.flag("hold");
        if state == Some("latest") {
            reader.refuse_beside(&["version"], "`state: latest`");
        }
        if state == Some("absent") && hold == Some(true) {
            reader.refuse_beside(&["hold"], "`state: absent`");
        }
        let template = Self {
            names: List::<PackageName>::read(reader, "name")?,
            present: state != Some("absent"),
            is_latest: state == Some("latest"),
            version,
            hold,
        };
        let typed = template.names.iter().map(|name| name.source.as_str());
        let fault = template.fault(typed.filter(|name| PackageSpec::parse(name).is_ok()));
        match fault {
            _ if template.names.is_empty() => reader.error_in_value("name", "the list is empty"),
            Some(fault) => reader.error_in_value("name", &fault),
            None => return Some(template),
        }
        None
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Package, String> {
        let names = List::<PackageName>::render(&self.names, renderer)?;
        if names.is_empty() {
            return Err(renderer.at_step("the list of packages is empty; guard the step with `if`"));
        }
        if let Some(fault) = self.fault(names.iter().map(String::as_str)) {
            return Err(renderer.at_step(&fault));
        }
        Ok(Package {
            names,
            present: self.present,
            is_latest: self.is_latest,
            version: Optional::<Version>::render(&self.version, renderer)?,
            hold: self.hold,
        })
    }

    fn properties(&self) -> Properties<'_> {
        let is_new = self.is_latest || self.version.is_some() || self.hold.is_some();
        let keys = [StepKey::Env, StepKey::Cwd, StepKey::IdleTimeout];
        Properties::new(if is_new { 2 } else { 1 }, Effect::Compared, &keys)
    }
}

impl Template {
    fn fault<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
        let name = names.find(|name| name.contains('='))?;
        let other = match self.is_latest {
            true => "`state: latest`",
            false => self.version.as_ref().map(|_| "`version`")?,
        };
        Some(format!(
            "`{name}` names a version, and so does {other}; drop one"
        ))
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        let Self {
            names,
            present: _,
            is_latest: _,
            version,
            hold: _,
        } = self;
        names.iter().chain(version).collect()
    }
}

impl Details for Package {
    fn describe(&self) -> String {
        let parts = [
            Some(self.names.join(" ")),
            self.version.as_ref().map(|it| format!("version {it}")),
            self.is_latest.then(|| "latest".to_owned()),
            (!self.present).then(|| "absent".to_owned()),
            self.hold
                .map(|hold| if hold { "held" } else { "not held" }.to_owned()),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        format!("package: {}", parts.join(", "))
    }

    fn blob(&self) -> Option<Blob> {
        None
    }
}
