//! How each package manager wants a repository written down, and tried. Pure.

use std::path::PathBuf;

use dialhome_shared::step::actions::repository::Repository;

use crate::supervisor::verdict::last_line;

/// Parts of the lines with the cause, the most telling first. apt only warns of some.
const FAULTS: [&str; 8] = [
    "NO_PUBKEY",
    "Missing key",
    "Skipping acquire of configured file",
    "E: ",
    "Failed to fetch",
    "Failed to download",
    "Signature verification failed",
    "is unsigned",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Apt,
    /// Also dnf and its kin.
    Yum,
    Zypper,
}

impl Family {
    pub fn of(program: &str) -> Result<Self, &'static str> {
        match program {
            "apt-get" => Ok(Self::Apt),
            "zypper" => Ok(Self::Zypper),
            "apk" => Err("`repository` is not for apk; add a `line` to /etc/apk/repositories"),
            _ => Ok(Self::Yum),
        }
    }

    /// Of its definition and of its key.
    pub fn paths(self, name: &str) -> [PathBuf; 2] {
        let rpm_key = format!("/etc/pki/rpm-gpg/{name}.asc");
        match self {
            Self::Apt => [
                format!("/etc/apt/sources.list.d/{name}.sources"),
                format!("/etc/apt/keyrings/{name}.asc"),
            ],
            Self::Yum => [format!("/etc/yum.repos.d/{name}.repo"), rpm_key],
            Self::Zypper => [format!("/etc/zypp/repos.d/{name}.repo"), rpm_key],
        }
        .map(PathBuf::from)
    }

    /// `release` is the node's own codename.
    pub fn source(self, repository: &Repository, release: Option<&str>) -> Result<String, String> {
        let Repository {
            name,
            url,
            key,
            suite,
            components,
            unsigned,
            state: _,
        } = repository;
        let url = url.as_deref().unwrap_or_default();
        let [_, key_path] = self.paths(name);
        let key = key.as_ref().map(|_| key_path.display());
        let lines = if self == Self::Apt {
            let suite = suite
                .as_deref()
                .or(release)
                .ok_or("this node's release has no codename; give `suite`")?;
            let components = match (suite.ends_with('/'), components.join(" ")) {
                (true, none) if none.is_empty() => None,
                (true, _) => return Err(
                    "a `suite` that ends in `/` is a flat repository, which has no `components`"
                        .to_owned(),
                ),
                (false, none) if none.is_empty() => Some("main".to_owned()),
                (false, some) => Some(some),
            };
            [
                Some(format!("Types: deb\nURIs: {url}\nSuites: {suite}\n")),
                components.map(|components| format!("Components: {components}\n")),
                key.map(|key| format!("Signed-By: {key}\n")),
                unsigned.then(|| "Trusted: yes\n".to_owned()),
            ]
        } else if suite.is_some() || !components.is_empty() {
            return Err("`suite` and `components` are only for apt; use `if` to choose a step for each kind of node".to_owned());
        } else {
            [
                Some(format!("[{name}]\nname={name}\nbaseurl={url}\nenabled=1\n")),
                Some(format!("gpgcheck={}\n", u8::from(!unsigned))),
                key.map(|key| format!("gpgkey=file://{key}\n")),
                (self == Self::Zypper).then(|| "autorefresh=1\n".to_owned()),
            ]
        };
        Ok(lines.into_iter().flatten().collect())
    }

    /// The commands that fetch its index alone, so that another that is dead does not count against it.
    pub fn refresh(self, program: &str, repository: &Repository) -> Vec<Vec<String>> {
        let name = &repository.name;
        let [source, key] = self.paths(name).map(|path| path.display().to_string());
        let words = |line: String| line.split(' ').map(str::to_owned).collect();
        let import = repository
            .key
            .as_ref()
            // The others take the key when they first install from it.
            .filter(|_| self == Self::Zypper)
            .map(|_| format!("rpm --import {key}"));
        let only = format!("--disablerepo=* --enablerepo={name}");
        let own = match program {
            "apt-get" => vec![
                format!(
                    "apt-get -y -q update -o Dir::Etc::sourcelist={source} -o Dir::Etc::sourceparts=- \
                     -o APT::Get::List-Cleanup=0 -o APT::Update::Error-Mode=any"
                ),
                // This reads them all, and fails if two have one URL and different keys.
                "apt-get indextargets --format=".to_owned(),
            ],
            "zypper" => vec![format!(
                "zypper --non-interactive refresh --force --repo {name}"
            )],
            "dnf" => vec![format!(
                "dnf -y --setopt=exit_on_lock=True --setopt={name}.skip_if_unavailable=False --refresh {only} makecache"
            )],
            "yum" => ["clean expire-cache", "makecache"]
                .map(|verb| format!("yum -y {only} {verb}"))
                .into(),
            _ => vec![format!("{program} --refresh {only} makecache")],
        };
        import.into_iter().chain(own).map(words).collect()
    }
}

pub fn refresh_fault(code: i32, output: &str) -> Option<&str> {
    let named = FAULTS
        .iter()
        .find_map(|sign| output.lines().find(|line| line.contains(sign)));
    let is_skipped = output.contains("Skipping acquire of configured file");
    (code != 0 || is_skipped).then(|| named.map_or(last_line(output), str::trim))
}
