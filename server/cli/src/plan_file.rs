//! Reads a plan and the files beside it, and checks them.

use std::fs::File;
use std::path::{Path, PathBuf};

use dialhome_shared::api::{Info, NewPlan, VarFile};
use dialhome_shared::diagnostic::{self, Diagnostic};
use dialhome_shared::limits::Limits;
use dialhome_shared::plan::{self, Download, Given, Plan, Source};

use crate::client::Client;
use crate::config::Config;
use crate::failure::{Failure, Result, file_cause};
use crate::operator_download;
use crate::pairs::{self, Pair};
use crate::plan_folder::{PlanFolder, Uploads, over, read_at_most};

// The flags that give values to a plan's vars.
#[derive(clap::Args)]
pub struct Vars {
    /// Set one of the plan's variables (repeatable)
    #[arg(long = "var", value_name = "KEY=VALUE")]
    pub pairs: Vec<Pair>,
    /// Set variables from YAML or JSON (repeatable); later files override earlier files, and --var overrides them all
    #[arg(long = "var-file", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub struct CheckedPlan {
    pub plan: Plan,
    pub request: NewPlan,
    /// What the server needs first.
    uploads: Uploads,
    downloads: Vec<Download>,
}

/// Checks a plan, and gives the server all that it needs to take the request.
pub fn send(path: &Path, vars: &Vars, client: Result<Client>) -> Result<(NewPlan, Client)> {
    // A bad plan is reported first, whatever is wrong with the config or the server.
    let reached = client.and_then(|mut client| Ok((client.get::<Info>("/v1/info")?, client)));
    let limits = reached
        .as_ref()
        .map(|(info, _)| info.limits.clone())
        .unwrap_or_default();
    let server = reached.as_ref().ok().map(|(_, client)| &client.config);
    let CheckedPlan {
        mut request,
        uploads,
        downloads,
        ..
    } = check(path, vars, false, &limits, server)?;
    let (_, mut client) = reached?;
    for download in downloads {
        let sha256 = operator_download::send(&mut client, &download, limits.file)?;
        request.files.insert(download.url, sha256);
    }
    for (source, blob) in uploads.values() {
        client.upload(source, *blob)?;
    }
    Ok((request, client))
}

/// With `is_offline` and no values at all, vars that the plan leaves empty are no error.
/// If the plan is good, `server` is sent its folders' small files while they are read.
pub fn check(
    path: &Path,
    vars: &Vars,
    is_offline: bool,
    limits: &Limits,
    server: Option<&Config>,
) -> Result<CheckedPlan> {
    let file = path.display().to_string();
    let text = read_text(path, "plan", limits)?;
    let var_file = |path: &PathBuf| {
        Ok(VarFile {
            file: path.display().to_string(),
            text: read_text(path, "file of vars", limits)?,
        })
    };
    let var_files: Vec<VarFile> = vars.files.iter().map(var_file).collect::<Result<_>>()?;
    let files = var_files
        .iter()
        .map(|VarFile { file, text }| Source {
            file,
            bytes: text.as_bytes(),
        })
        .collect();
    let given = Given {
        vars: pairs::collect("--var", vars.pairs.clone())?,
        files,
    };
    let is_given = !is_offline || !given.vars.is_empty() || !given.files.is_empty();

    let folder = path.parent().unwrap_or(Path::new(""));
    let mut beside = PlanFolder::new(folder, limits);
    let check = |beside: &mut PlanFolder| {
        let source = Source {
            file: &file,
            bytes: text.as_bytes(),
        };
        beside.downloads.clear();
        plan::check(source, Some(&given).filter(|_| is_given), beside, limits)
            .map_err(Failure::in_file)
    };
    let mut plan = check(&mut beside)?;
    if !beside.folders.is_empty() {
        beside.list_folders(server)?;
        plan = check(&mut beside)?;
    }
    let request = NewPlan {
        file: path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        files: beside
            .seen
            .into_iter()
            .map(|(written, blob)| (written, blob.sha256))
            .collect(),
        folders: beside
            .folders
            .into_iter()
            .filter_map(|(written, listed)| Some((written, listed.ok()?)))
            .collect(),
        vars: given.vars,
        standing: false,
        repick: false,
        picks: Default::default(),
        only: None,
        dry_run: false,
        drift: false,
        var_files,
        text,
    };
    Ok(CheckedPlan {
        plan,
        request,
        uploads: beside.uploads,
        downloads: beside.downloads,
    })
}

fn read_text(path: &Path, what: &str, limits: &Limits) -> Result<String> {
    let file = path.display().to_string();
    let bytes = File::open(path)
        .and_then(|open| read_at_most(open, limits.plan_text))
        .map_err(|error| {
            Failure::usage(format!(
                "cannot read the {what} {file}: {}",
                file_cause(&error)
            ))
        })?;
    let too_large = || {
        let message = format!(
            "the {what} is {}; move large content to files beside it",
            over(limits.plan_text, "plan_text")
        );
        Diagnostic::at(&file, "", 0, message)
    };
    let text = bytes
        .ok_or_else(too_large)
        .and_then(|bytes| diagnostic::decode(&file, &bytes));
    text.map_err(|found| Failure::in_file(vec![found]))
}

#[cfg(test)]
mod tests {
    use dialhome_shared::id::Sha256;

    use super::*;

    const NONE: Vars = Vars {
        pairs: Vec::new(),
        files: Vec::new(),
    };

    #[test]
    fn files_are_found_beside_the_plan() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("plan.yaml");
        std::fs::write(&path, "target: all\nsteps:\n  - script: a.sh\n").unwrap();
        let missing = check(&path, &NONE, true, &Limits::default(), None)
            .err()
            .unwrap();
        assert!(
            missing.diagnostics[0].message.contains("no such file"),
            "{missing:?}"
        );

        std::fs::write(folder.path().join("a.sh"), "true\n").unwrap();
        assert_eq!(
            check(&path, &NONE, true, &Limits::default(), None)
                .unwrap()
                .request
                .files["a.sh"],
            Sha256::of(b"true\n")
        );
    }

    #[test]
    fn an_endless_plan_is_refused() {
        let failure = check(
            Path::new("/dev/zero"),
            &NONE,
            true,
            &Limits::default(),
            None,
        )
        .err()
        .unwrap();
        assert!(
            failure.diagnostics[0].message.contains("4 MiB"),
            "{failure:?}"
        );
    }
}
