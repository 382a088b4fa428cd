//! Reads the files that a plan names, each once.

use std::collections::BTreeMap;

use super::{Checker, SourceFile};
use crate::diagnostic::Diagnostic;
use crate::id::Blob;
use crate::plan::engine::Form;
use crate::plan::problem::Problem;
use crate::plan::tree::Node;
use crate::plan::{Download, hints};
use crate::step::syntax::{Rule, Text};
use crate::units::Size;
use crate::url;

/// Each step embeds its template; together they may be this many times the limit on a plan's text.
const TEMPLATE_FACTOR: u64 = 4;

#[derive(Default)]
pub struct Loaded {
    blobs: BTreeMap<String, Result<Blob, String>>,
    downloads: BTreeMap<String, Result<Option<Blob>, String>>,
    template_bytes: u64,
    pub step_files: BTreeMap<String, Option<(SourceFile, Node)>>,
    folders: BTreeMap<String, Option<Result<Blob, String>>>,
    /// What `for_each` and `include` have made so far, good or bad.
    pub steps: usize,
    pub expanded_bytes: u64,
    pub is_over_budget: bool,
}

impl Checker<'_> {
    /// From the plan's folder.
    pub(super) fn path(&mut self, node: &Node, key: &str) -> Option<String> {
        let limits = self.limits;
        let path = self.setting(node, key, |path| {
            Rule::Path.check(path, limits).map(|()| path.to_owned())
        })?;
        Some(if path.starts_with('/') {
            path
        } else {
            format!("{}{path}", self.source_file.folder)
        })
    }

    /// Its listing, and `Some(None)` if it is no folder.
    pub(super) fn folder(&mut self, node: &Node, key: &str) -> Option<Option<Blob>> {
        let path = self.path(node, key)?;
        if !self.loaded.folders.contains_key(&path) {
            let listed = self.files.folder(&path).map(|listing| {
                let listing = listing.and_then(|listing| listing.check().map(|()| listing))?;
                let blob = Blob::of(&listing.bytes());
                self.plan.listings.push(listing);
                Ok(blob)
            });
            self.loaded.folders.insert(path.clone(), listed);
        }
        match self.loaded.folders.get(&path)?.clone() {
            Some(listed) => self
                .accept(
                    node.offset,
                    listed.map_err(|cause| format!("cannot read `{path}`: {cause}")),
                )
                .map(Some),
            None => Some(None),
        }
    }

    pub(super) fn blob(&mut self, node: &Node, key: &str) -> Option<Blob> {
        if key == "script" && node.text().is_some_and(|text| text.trim().contains('\n')) {
            return self.refuse(
                node.offset,
                "`script` names a file beside the plan; for shell text use `run`",
            );
        }
        let path = self.path(node, key)?;
        let blob = self
            .loaded
            .blobs
            .entry(path.clone())
            .or_insert_with(|| self.files.blob(&path))
            .clone();
        let blob = self.accept(
            node.offset,
            blob.map_err(|cause| format!("cannot read `{path}`: {cause}")),
        )?;
        if blob.size > self.limits.file.0 {
            let size = Size(blob.size);
            let most = self.limits.file;
            return self.refuse(
                node.offset,
                format!("`{path}` is {size}; a file may be at most {most} (limits.file)"),
            );
        }
        Some(blob)
    }

    /// Of a file that goes into the step itself.
    pub(super) fn bytes(&mut self, node: &Node, key: &str) -> Option<Vec<u8>> {
        let path = self.path(node, key)?;
        let bytes = self
            .files
            .bytes(&path)
            .map_err(|cause| format!("cannot read `{path}`: {cause}"));
        self.accept(node.offset, bytes)
    }

    /// Each URL is fetched once.
    pub(super) fn download(&mut self, node: &Node, download: &Download) -> Option<Blob> {
        let Download { url, sha256, .. } = download;
        let fetched = self
            .loaded
            .downloads
            .entry(url.clone())
            .or_insert_with(|| self.files.download(download))
            .clone();
        let fetched = fetched.and_then(|blob| match (blob, sha256) {
            (Some(blob), Some(wanted)) if blob.sha256 != *wanted => {
                Err(format!("its SHA-256 is {}, not {wanted}", blob.sha256))
            }
            _ => Ok(blob.unwrap_or(Blob::of(b""))),
        });
        let shown = url::without_query(url);
        self.accept(
            node.offset,
            fetched.map_err(|cause| format!("cannot fetch {shown}: {cause}")),
        )
    }

    /// Its name and its text.
    pub(super) fn template(&mut self, node: &Node) -> Option<(String, Text)> {
        let file = self.path(node, "template")?;
        let source = self.template_text(node, &file)?;
        let problems = match self.analyze(&source, Form::File) {
            Ok(needs) => {
                let rendered = self.trial(needs, |engine, context| engine.render(&source, context));
                rendered.and_then(Result::err).into_iter().collect()
            }
            Err(problems) => problems,
        };
        if let Some((offset, hint)) = hints::plain_template(&source, &self.plan.vars) {
            self.warn(|_| in_template(&file, &source, &Problem::new(offset, hint)));
        }
        for problem in problems {
            self.record(node.offset, in_template(&file, &source, &problem));
        }
        let text = Text {
            source,
            rule: Rule::Any,
            line: 1,
            keeps_lines: true,
        };
        Some((file, text))
    }

    /// A template is a payload, so its line ends and byte-order mark stay as they are.
    fn template_text(&mut self, node: &Node, file: &str) -> Option<String> {
        let most = self.limits.plan_text;
        let budget = Size(most.0.saturating_mul(TEMPLATE_FACTOR));
        // The step that went over has the error.
        if self.loaded.template_bytes > budget.0 {
            return None;
        }
        let bytes = self
            .files
            .bytes(file)
            .map_err(|cause| format!("cannot read `{file}`: {cause}"));
        let bytes = self.accept(node.offset, bytes)?;
        self.loaded.template_bytes += bytes.len() as u64;
        if bytes.len() as u64 > most.0 {
            let message = format!(
                "a template may be at most {most} (limits.plan_text); send `{file}` with `source`"
            );
            return self.refuse(node.offset, message);
        }
        if self.loaded.template_bytes > budget.0 {
            return self.refuse(
                node.offset,
                format!("the templates of all steps may add up to at most {budget}"),
            );
        }
        String::from_utf8(bytes)
            .map_err(|error| {
                let good = error
                    .as_bytes()
                    .utf8_chunks()
                    .next()
                    .map_or("", |chunk| chunk.valid());
                let message =
                    "a template must be UTF-8 text; save it so, or send it unchanged with `source`";
                self.record(
                    node.offset,
                    in_template(file, good, &Problem::new(good.len(), message)),
                );
            })
            .ok()
    }
}

fn in_template(file: &str, source: &str, problem: &Problem) -> Diagnostic {
    // An editor shows neither the mark nor the carriage returns.
    let shown = |text: &str| text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    let offset = shown(&source[..source.floor_char_boundary(problem.offset)]).len();
    Diagnostic::at(file, &shown(source), offset, &problem.message)
}
