//! Whether the node has the account, unit, module, device or setting that a step misses.

use std::path::Path;

use dialhome_shared::causes::Problem::*;
use dialhome_shared::text;
use dialhome_shared::units::Time;

use super::case::{Case, Probed, confirmed};
use crate::inspection::files::what_is_there;
use crate::inspection::files::{did_you_mean, entries, expand, names_in, read_system};
use crate::inspection::processes;
use crate::inspection::units::Shown;
use crate::os::network::Network;
use crate::os::{clock, systemd};

pub fn account(case: &Case) -> Probed {
    let is_user = case.suspect.problem == UserUnknown;
    let database = if is_user { "passwd" } else { "group" };
    let mut parts = case.subject().split(':');
    let name = if is_user {
        parts.next()
    } else {
        parts.next_back()
    }
    .unwrap_or_default();
    if name.is_empty() {
        return case.unconfirmed("");
    }
    let names: Vec<String> = entries(database)
        .into_iter()
        .map(|mut fields| fields.swap_remove(0))
        .collect();
    match names.iter().any(|known| known == name)
        || case.scene.ask(&["getent", "--", database, name]).is_some()
    {
        true => Err(format!("the node has {name} now")),
        false => confirmed(
            case.suspect.problem,
            name,
            format!(
                "/etc/{database} does not have it{}",
                did_you_mean(name, &names)
            ),
        ),
    }
}

pub fn unit(case: &Case) -> Probed {
    let name = case.subject().rsplit('/').next().unwrap_or_default();
    let Some(shown) = Shown::of(case.scene, name) else {
        return case.unconfirmed("");
    };
    let id = shown.get("Id");
    match shown.get("LoadState") {
        "masked" => confirmed(UnitMasked, id, "systemd has it as masked".to_owned()),
        "not-found" => {
            let (stem, kind) = id.rsplit_once('.').unwrap_or((id, ""));
            let files = ["/etc", "/run", "/lib", "/usr/lib"]
                .map(|top| names_in(&Path::new(top).join("systemd/system")))
                .concat();
            let stems: Vec<String> = files
                .iter()
                .filter_map(|file| Some(file.strip_suffix(kind)?.strip_suffix('.')?.to_owned()))
                .collect();
            confirmed(
                UnitUnknown,
                id,
                format!("systemd finds no file for it{}", did_you_mean(stem, &stems)),
            )
        }
        _ => Err(format!("systemd has {id} now")),
    }
}

pub fn init(case: &Case) -> Probed {
    match case.scene.command().contains("--user") {
        _ if !systemd::is_running() => case.confirmed(format!(
            "the node's first process is {}",
            processes::program(1)
        )),
        true if case.scene.variable("XDG_RUNTIME_DIR").is_none() => case.confirmed(
            "a step is not a login session, so it has no XDG_RUNTIME_DIR and no user bus"
                .to_owned(),
        ),
        _ => case.unconfirmed("systemd runs; a user other than root needs D-Bus to reach it"),
    }
}

pub fn kernel(case: &Case) -> Probed {
    let release = read_system("/proc/sys/kernel/osrelease");
    let release = release.trim();
    let words = dialhome_shared::causes::subjects::paths(&case.suspect.line);
    if let Some(setting) = words
        .iter()
        .find(|path| path.starts_with("/proc/sys/"))
        .map(Path::new)
    {
        let hint = if setting.starts_with("/proc/sys/net/bridge") {
            "; the module br_netfilter provides it"
        } else {
            ""
        };
        return match setting.exists() {
            true => Err(format!("{} is there now", setting.display())),
            false => confirmed(
                KernelFeature,
                &setting.to_string_lossy(),
                what_is_there(setting) + hint,
            ),
        };
    }
    if case.says("filesystem type") {
        let known = read_system("/proc/filesystems");
        let known: Vec<String> = known.split_whitespace().map(str::to_owned).collect();
        if !known.iter().any(|kind| kind == case.subject()) {
            return case.confirmed(format!(
                "/proc/filesystems does not list it{}",
                did_you_mean(case.subject(), &known)
            ));
        }
    }
    let modules = read_system(&format!("/lib/modules/{release}/modules.dep"));
    let file = format!("/{}.ko", case.subject().replace('-', "_"));
    match names_in(Path::new("/lib/modules")) {
        _ if !case.says("module") => case.unconfirmed(&format!("the kernel is {release}")),
        others if modules.is_empty() => case.confirmed(format!(
            "the kernel is {release}, and /lib/modules has no modules for it; it has [{}]",
            others.join(", ")
        )),
        _ if modules.replace('-', "_").contains(&file) => case.unconfirmed(""),
        _ => case.confirmed(format!("it is not among the modules of {release}")),
    }
}

pub fn device(case: &Case) -> Probed {
    let name = case.written_paths().first().copied().unwrap_or_default();
    let Network { up, down, .. } = Network::read();
    let interfaces = [up, down].concat();
    match name {
        _ if Path::new(name).exists() || interfaces.iter().any(|known| known == name) => {
            Err(format!("the node has {name} now"))
        }
        _ if name.starts_with("/dev/") => {
            let mut disks = names_in(Path::new("/sys/block"));
            disks.retain(|disk| !disk.starts_with("loop") && !disk.starts_with("ram"));
            confirmed(
                DeviceMissing,
                name,
                format!("the node's disks are {}", text::some_names(&disks)),
            )
        }
        _ if case.says("device \"") => case.confirmed(format!(
            "the node's interfaces are {}",
            text::some_names(&interfaces)
        )),
        _ => case.unconfirmed(""),
    }
}

pub fn locale(case: &Case) -> Probed {
    let plain = |name: &str| name.to_ascii_lowercase().replace('-', "");
    let listed = case.scene.ask(&["locale", "-a"]).unwrap_or_default();
    let installed: Vec<&str> = listed.lines().collect();
    // `login: true` and sudo take it from there.
    let files = ["/etc/default/locale", "/etc/locale.conf"]
        .map(read_system)
        .concat();
    let texts = [&*case.suspect.line, case.scene.command(), &files].into_iter();
    let named = texts
        .flat_map(|text| text.split([' ', '=', '"', '\'', '(', ')', '\n']))
        .filter(|word| plain(word).ends_with(".utf8"));
    let mut asked = named.chain(
        ["LC_ALL", "LANG", "LC_CTYPE"]
            .iter()
            .filter_map(|name| case.scene.variable(name)),
    );
    match asked.find(|name| !installed.iter().any(|known| plain(known) == plain(name))) {
        Some(name) if !installed.is_empty() => confirmed(
            LocaleMissing,
            name,
            format!("the node has {}", text::some_names(&installed)),
        ),
        _ => case.unconfirmed(&format!(
            "the step has LANG={}",
            case.scene
                .variable("LC_ALL")
                .or(case.scene.variable("LANG"))
                .unwrap_or("")
        )),
    }
}

pub fn variable(case: &Case) -> Probed {
    let names: Vec<String> = case
        .scene
        .request
        .env
        .iter()
        .filter_map(|one| Some(one.split_once('=')?.0.to_owned()))
        .collect();
    match case.scene.variable(case.subject()) {
        _ if !case.says("unbound") && !case.says("parameter") => case.unconfirmed(""),
        Some(_) => case.unconfirmed("the step has it, so something such as sudo has dropped it"),
        None => case.confirmed(format!(
            "the step's environment does not have it{}",
            did_you_mean(case.subject(), &names)
        )),
    }
}

pub fn kubeconfig(case: &Case) -> Probed {
    let wanted = case.scene.path(
        case.scene
            .variable("KUBECONFIG")
            .unwrap_or("~/.kube/config"),
    );
    if wanted.exists() {
        return case.unconfirmed(&format!(
            "{} exists, but may have no current context",
            wanted.display()
        ));
    }
    let usual = [
        "/etc/kubernetes/admin.conf",
        "/etc/rancher/k3s/k3s.yaml",
        "/etc/rancher/rke2/rke2.yaml",
    ];
    let there = usual.iter().flat_map(|path| expand(Path::new(path))).next();
    let there = there
        .map(|path| format!(", but {} does", path.display()))
        .unwrap_or_default();
    case.confirmed(format!("{} does not exist{there}", wanted.display()))
}

pub fn clock(case: &Case) -> Probed {
    case.unconfirmed(&format!("on the node it is {}", Time(clock::wall_ms())))
}

pub fn proxy_setting(case: &Case) -> Probed {
    let is_it = |(name, value): &(&str, &str)| {
        name.to_ascii_lowercase().ends_with("_proxy")
            && value.len() > 3
            && case.suspect.line.contains(value)
    };
    let variables = case.scene.request.env.iter();
    match variables.filter_map(|one| one.split_once('=')).find(is_it) {
        Some((name, _)) => confirmed(ProxySetting, name, String::new()),
        None => case.unconfirmed(""),
    }
}
