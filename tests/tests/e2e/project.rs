//! The repository's own promises: its demo, its examples, the agent's small build and its style.

use std::path::Path;

use dialhome_tests::binaries::{self, cargo, command_under};
use dialhome_tests::{Folder, command, process, repository, run};

use crate::source_code;

#[test]
fn no_modules_of_one_parent_import_each_other_in_a_cycle() {
    let imports = source_code::import_cycles(repository());
    assert!(
        imports.is_empty(),
        "move what they share into a module of its own: {imports:#?}"
    );
}

#[test]
fn each_binding_has_a_line_of_its_own() {
    let mut packed = Vec::new();
    for file in source_code::rust_files(repository()) {
        let name = file.strip_prefix(repository()).unwrap().display();
        packed.extend(
            source_code::packed_bindings(&file)
                .iter()
                .map(|line| format!("{name}:{line}")),
        );
    }
    assert!(
        packed.is_empty(),
        "give each value its own `let` or assignment: {packed:#?}"
    );
}

#[test]
fn the_agent_depends_on_no_database_web_server_or_templates() {
    let crates = |package: &str| {
        run(cargo().args([
            "tree",
            "--locked",
            "--offline",
            "--edges",
            "normal",
            "--prefix",
            "none",
            "-p",
            package,
        ]))
        .ok()
        .text()
    };
    let agent = crates("dialhome-agent");
    let server = crates("dialhome-server");
    for name in ["rusqlite", "sqlx", "axum", "minijinja"] {
        let lists = |tree: &str| tree.lines().any(|line| line.starts_with(name));
        assert!(
            lists(&server) && !lists(&agent),
            "{name} belongs to the server alone:\n{agent}"
        );
    }
}

#[test]
fn the_demo_runs_and_leaves_nothing_behind() {
    let temporary = Folder::new();
    let mut demo = command_under(&[], &repository().join("scripts/demo"));
    let shown = run(demo
        .env("DIALHOME_BIN", binaries::folder())
        .env("TMPDIR", temporary.root()));
    shown
        .ok()
        .prints("online")
        .prints("succeeded")
        .prints("CPU");
    assert_eq!(std::fs::read_dir(temporary.root()).unwrap().count(), 0);
    let is_left = |pid: &u32| {
        process::strings(*pid, "cmdline")
            .iter()
            .any(|word| Path::new(word).starts_with(temporary.root()))
    };
    assert_eq!(process::all().into_iter().find(is_left), None);
}

#[test]
fn every_example_plan_passes_check() {
    let found = run(std::process::Command::new("grep")
        .args(["-rlE", "^(target|stages):", "examples"])
        .current_dir(repository()));
    for plan in found.ok().text().lines() {
        run(command("dialhome")
            .arg("check")
            .arg(repository().join(plan)))
        .ok();
    }
}

fn pages() -> Vec<(std::path::PathBuf, String)> {
    let docs = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| repository().join(name)));
    pages
        .filter(|path| path.extension().unwrap() == "md")
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn the_docs_name_the_image_of_this_version() {
    let mut named = 0;
    for (page, text) in pages() {
        let words = text.split_whitespace();
        for word in words.filter(|word| {
            word.contains("localhost/dialhome-server:") || word.ends_with(".oci.tar")
        }) {
            assert!(
                word.contains(env!("CARGO_PKG_VERSION")),
                "{}: {word}",
                page.display()
            );
            named += 1;
        }
    }
    assert!(named >= 4);
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(['`', '\'', ',', ':', '.'], "")
    };
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(
                target.exists() && (wanted.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}

#[test]
fn every_command_in_the_docs_exists_with_its_flags() {
    let mut checked = 0;
    for (page, text) in pages() {
        let snippets = text
            .lines()
            .flat_map(|line| line.split(['`', '|', '(', ')']))
            .map(str::trim);
        for snippet in snippets {
            let words: Vec<&str> = snippet
                .split_whitespace()
                .take_while(|word| !["--", "#"].contains(word))
                .collect();
            let [
                program @ ("dialhome" | "dialhome-server" | "dialhome-agent"),
                verb,
                rest @ ..,
            ] = &words[..]
            else {
                continue;
            };
            if !verb.starts_with(|letter: char| letter.is_ascii_lowercase())
                || snippet.ends_with('.') && rest.len() > 6
            {
                continue;
            }
            let help = |path: &[&str]| run(command(program).arg("help").args(path));
            let found = rest
                .first()
                .map(|next| help(&[verb, next]))
                .filter(|found| found.code == 0)
                .unwrap_or_else(|| help(&[verb]));
            let flags = rest.iter().filter(|word| word.starts_with("--"));
            let unknown: Vec<_> = flags
                .filter(|flag| !found.text().contains(**flag))
                .collect();
            assert!(
                found.code == 0 && unknown.is_empty(),
                "{}: {snippet}: {unknown:?}",
                page.display()
            );
            checked += 1;
        }
    }
    assert!(checked > 50);
}
