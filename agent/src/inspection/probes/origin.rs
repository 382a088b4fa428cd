//! Adds the settings and keys with which a step went to a host.

use std::path::PathBuf;

use dialhome_shared::causes::Observation;
use dialhome_shared::causes::Problem::*;

use super::case::Case;
use crate::inspection::files::{expand, read_text};
use crate::inspection::scene::Scene;

/// Says where the step has the host from, if that is not its own command.
pub fn with_origin(case: &Case, mut found: Observation, host: &str) -> Observation {
    let scene = case.scene;
    let mut lines = Vec::from_iter(found.evidence.lines().map(str::to_owned));
    if let Some((file, line)) = scene
        .setting_with(host)
        .filter(|_| !host.is_empty() && !scene.command().contains(host))
    {
        let variable = if line.contains("$releasever") {
            ", with $releasever in the path"
        } else {
            ""
        };
        lines.push(format!("{} names that host{variable}", file.display()));
    }
    if scene.calls("kubectl") && found.problem == IssuerUnknown {
        let file = scene.variable("KUBECONFIG").unwrap_or("~/.kube/config");
        lines.push(format!(
            "kubectl uses the CA in {file}, which may be from an earlier cluster"
        ));
    }
    if found.problem == LoginRefused
        && case.says("publickey")
        && !scene
            .sources()
            .iter()
            .any(|line| line.contains("-i ") || line.contains("Identity"))
    {
        lines.push(own_keys(scene));
    }
    found.evidence = lines.join("\n");
    found
}

/// What ssh has to offer by itself.
fn own_keys(scene: &Scene) -> String {
    // How OpenSSH's own format begins if its cipher is "none".
    const PLAIN: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbm";
    let mut keys = expand(&scene.path("~/.ssh/id_*"));
    keys.retain(|key| key.extension().is_none());
    let describe = |key: &PathBuf| {
        let text = read_text(key);
        let is_locked =
            text.contains("ENCRYPTED") || text.contains("OPENSSH") && !text.contains(PLAIN);
        format!(
            "{}{}",
            key.display(),
            if is_locked {
                ", which needs a passphrase"
            } else {
                ""
            }
        )
    };
    match Vec::from_iter(keys.iter().take(3).map(describe)).join("; ") {
        none if none.is_empty() => format!("{} has no key in ~/.ssh", scene.request.user),
        some => format!("{} has {some}", scene.request.user),
    }
}
