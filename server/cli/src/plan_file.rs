//! Reads a plan and the files beside it, and checks them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dialhome_shared::api::{NewPlan, VarFile};
use dialhome_shared::diagnostic::{self, Diagnostic};
use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::limits::Limits;
use dialhome_shared::listing::{self, Entry, Listing};
use dialhome_shared::plan::{self, Given, Plan, Source};
use dialhome_shared::units::Size;

use crate::failure::{Failure, Result};
use crate::pairs::{self, Pair};

// The flags that give values to a plan's vars.
#[derive(clap::Args)]
pub struct Vars {
    /// Set one of the plan's variables (repeatable)
    #[arg(long = "var", value_name = "KEY=VALUE")]
    pub pairs: Vec<Pair>,
    /// Set variables from YAML or JSON (repeatable); a later file outranks an earlier, and --var outranks all
    #[arg(long = "var-file", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub struct CheckedPlan {
    pub plan: Plan,
    pub request: NewPlan,
    /// What the server needs first.
    pub uploads: BTreeMap<Sha256, (PathBuf, Blob)>,
}

/// With `is_offline` and no values at all, vars that the plan leaves empty are no error.
pub fn check(path: &Path, vars: &Vars, is_offline: bool, limits: &Limits) -> Result<CheckedPlan> {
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
    let mut beside = PlanFolder {
        folder,
        limits,
        seen: BTreeMap::new(),
        folders: BTreeMap::new(),
        uploads: BTreeMap::new(),
    };
    let source = Source {
        file: &file,
        bytes: text.as_bytes(),
    };
    let plan = plan::check(
        source,
        Some(&given).filter(|_| is_given),
        &mut beside,
        limits,
    )
    .map_err(Failure::in_file)?;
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
        folders: beside.folders,
        vars: given.vars,
        standing: false,
        repick: false,
        dry_run: false,
        var_files,
        text,
    };
    Ok(CheckedPlan {
        plan,
        request,
        uploads: beside.uploads,
    })
}

fn read_text(path: &Path, what: &str, limits: &Limits) -> Result<String> {
    let file = path.display().to_string();
    let bytes = File::open(path)
        .and_then(|open| read_at_most(open, limits.plan_text))
        .map_err(|error| {
            Failure::usage(format!("cannot read the {what} {file}: {}", cause(&error)))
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

/// The files that a plan names, which are relative to its folder.
struct PlanFolder<'a> {
    folder: &'a Path,
    limits: &'a Limits,
    /// Both by the path as written in the plan.
    seen: BTreeMap<String, Blob>,
    folders: BTreeMap<String, Listing>,
    uploads: BTreeMap<Sha256, (PathBuf, Blob)>,
}

impl PlanFolder<'_> {
    fn open(&self, written: &str) -> Result<(PathBuf, File, u64), String> {
        let path = self.folder.join(written);
        let failed = |error| format!("{} (looked for {})", cause(&error), path.display());
        // Asked first, as opening a FIFO would wait for a writer.
        let metadata = path.metadata().map_err(failed)?;
        if !metadata.is_file() {
            return Err(if metadata.is_dir() {
                "it is a folder"
            } else {
                "it is not a regular file"
            }
            .into());
        }
        let file = File::open(&path).map_err(failed)?;
        Ok((path, file, metadata.len()))
    }

    fn hash(&mut self, written: &str) -> Result<Blob, String> {
        let (path, file, size) = self.open(written)?;
        if size > self.limits.file.0 {
            return Err(format!(
                "at {} it is {}",
                Size(size),
                over(self.limits.file, "file")
            ));
        }
        let blob = Blob::read(file.take(self.limits.file.0)).map_err(|error| cause(&error))?;
        self.uploads.insert(blob.sha256, (path, blob));
        Ok(blob)
    }

    /// Links are followed, so a circle of them ends at the system's own limit.
    fn list(&mut self, written: &str) -> Result<Listing, String> {
        let mut listing = Listing::default();
        let mut pending = vec![String::new()];
        while let Some(inner) = pending.pop() {
            let folder = self.folder.join(written).join(&inner);
            let failed = |error: io::Error| format!("{}: {}", folder.display(), cause(&error));
            for found in folder.read_dir().map_err(failed)? {
                let name = found.map_err(failed)?.file_name();
                let path = inner.clone()
                    + name
                        .to_str()
                        .ok_or_else(|| format!("the name {name:?} is not UTF-8"))?;
                let metadata = folder
                    .join(&name)
                    .metadata()
                    .map_err(|error| format!("{path}: {}", cause(&error)))?;
                let file = (!metadata.is_dir())
                    .then(|| self.hash(&format!("{written}/{path}")))
                    .transpose();
                let file = file.map_err(|cause| format!("{path}: {cause}"))?;
                pending.extend(file.is_none().then(|| format!("{path}/")));
                listing.0.push(Entry {
                    executable: file.is_some() && metadata.mode() & 0o100 != 0,
                    path,
                    file,
                });
                if listing.0.len() > listing::MAX_ENTRIES {
                    return Ok(listing);
                }
            }
        }
        listing.0.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(listing)
    }
}

impl plan::Files for PlanFolder<'_> {
    fn blob(&mut self, written: &str) -> Result<Blob, String> {
        let blob = self
            .seen
            .get(written)
            .copied()
            .map_or_else(|| self.hash(written), Ok)?;
        self.seen.insert(written.to_owned(), blob);
        Ok(blob)
    }

    fn folder(&mut self, written: &str) -> Option<Result<Listing, String>> {
        let listed = self
            .folder
            .join(written)
            .is_dir()
            .then(|| self.list(written))?;
        Some(
            listed
                .inspect(|listing| drop(self.folders.insert(written.to_owned(), listing.clone()))),
        )
    }

    fn bytes(&mut self, written: &str) -> Result<Vec<u8>, String> {
        let (path, file, _) = self.open(written)?;
        let limit = self.limits.plan_text;
        let bytes = read_at_most(file, limit)
            .map_err(|error| cause(&error))?
            .ok_or_else(|| format!("it is {}", over(limit, "plan_text")))?;
        let blob = Blob::of(&bytes);
        self.seen.insert(written.to_owned(), blob);
        self.uploads.insert(blob.sha256, (path, blob));
        Ok(bytes)
    }
}

/// `None` when there is more than `limit`.
fn read_at_most(file: File, limit: Size) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    file.take(limit.0.saturating_add(1))
        .read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit.0).then_some(bytes))
}

fn over(limit: Size, key: &str) -> String {
    format!("larger than the limit of {limit} (limits.{key})")
}

fn cause(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "no such file".to_owned(),
        ErrorKind::IsADirectory => "it is a folder".to_owned(),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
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
        let missing = check(&path, &NONE, true, &Limits::default()).err().unwrap();
        assert!(
            missing.diagnostics[0].message.contains("no such file"),
            "{missing:?}"
        );

        std::fs::write(folder.path().join("a.sh"), "true\n").unwrap();
        assert_eq!(
            check(&path, &NONE, true, &Limits::default())
                .unwrap()
                .request
                .files["a.sh"],
            Sha256::of(b"true\n")
        );
    }

    #[test]
    fn an_endless_plan_is_refused() {
        let failure = check(Path::new("/dev/zero"), &NONE, true, &Limits::default())
            .err()
            .unwrap();
        assert!(
            failure.diagnostics[0].message.contains("4 MiB"),
            "{failure:?}"
        );
    }
}
