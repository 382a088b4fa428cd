//! Measures large downloads and archives, and a folder of many files beside `tar`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use dialhome_tests::web::Web;
use dialhome_tests::{Folder, Server, run};

use crate::measure::{race, run_all, time_of};
use crate::node_memory::peak_during;
use crate::table::Figure;

const LARGE_BYTES: u64 = 1_000_000_000;
const FOLDERS: usize = 200;
const FILES_IN_A_FOLDER: usize = 100;
/// Each file has a random size below this, and random content.
const MAX_FILE_BYTES: usize = 8 << 10;

fn shell(folder: &Folder, text: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", text]).current_dir(folder.root());
    shell
}

fn apply(server: &Server, step: &str) -> Command {
    let plan = format!("target: bench\nsteps:\n- {step}\n");
    server.cli_command(&["apply", &server.folder.write("plan.yaml", plan)])
}

pub fn large(build: &Path) -> Vec<Figure> {
    let web = Web::start();
    let work = Folder::new();
    let url = web.serve("large.tar.gz", "");
    let archive = web.path("large.tar.gz");
    let packs = format!(
        "head -c {LARGE_BYTES} /dev/urandom >large; tar -c large | gzip -1 >{archive}; sha256sum {archive} >hash"
    );
    run_all([shell(&work, &packs)]);
    let source = format!("url: {url}, sha256: '{}'", &work.read("hash")[..64]);
    let to = work.path("to");
    let steps = [
        (
            "download",
            format!("download: {{ {source}, path: {to}/archive }}"),
            format!("cmp {archive} to/archive"),
        ),
        (
            "unpack from a URL",
            format!("unpack: {{ {source}, to: {to} }}"),
            "cmp large to/large".to_owned(),
        ),
    ];
    let measure = |(name, step, check): (&str, String, String)| {
        let server = Server::from_programs(build).launch();
        let agent = server.join("bench");
        let start = Instant::now();
        let peak = peak_during(&agent, || run_all([apply(&server, &step)]));
        let took = start.elapsed();
        run_all([shell(&work, &format!("{check}; rm -r to"))]);
        [
            Figure::new(format!("{name}: peak of agent and supervisor"), peak, "MiB"),
            Figure::time(format!("{name}: time"), took),
        ]
    };
    steps.into_iter().flat_map(measure).collect()
}

/// Every round starts with a node that has none of the files. Nor has the server, unless the row says so.
pub fn many(build: &Path) -> Vec<Figure> {
    let work = Folder::new();
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..FOLDERS * FILES_IN_A_FOLDER {
        let mut content = vec![0; random.usize(..MAX_FILE_BYTES)];
        random.fill(&mut content);
        work.write(&format!("site/{}/{number}", number % FOLDERS), content);
    }
    run_all([shell(&work, "tar -czf site.tar.gz site")]);
    // Kept until the end, since a filesystem is slow to reuse the inodes of files that have just gone.
    let targets = std::cell::RefCell::new(Vec::new());
    let timed = |command: &dyn Fn(&str) -> Command| {
        let target = Folder::new();
        let command = command(&target.path(""));
        nix::unistd::sync();
        let took = time_of(command);
        run(&mut shell(
            &work,
            &format!("diff -r site {}", target.path("site")),
        ))
        .ok();
        targets.borrow_mut().push(target);
        took
    };
    let on_a_node = |step: &str, times: usize| {
        let server = Server::from_programs(build).launch();
        let _agent = server.join("bench");
        let apply = |to: &str| {
            let plan = format!("target: bench\nsteps:\n- {}\n", step.replace("TO", to));
            server.cli_command(&["apply", &work.write("plan.yaml", plan)])
        };
        (0..times).fold(Duration::ZERO, |_, _| timed(&apply))
    };
    let folder = "file: { path: TO/site, source: site }";
    let on_the_node = format!("unpack: {{ to: TO, path: {} }}", work.path("site.tar.gz"));
    let by_tar = |text: &str| timed(&|to| shell(&work, &format!("{text} -C {to}; sync")));
    race(
        5,
        &[
            ("`file` with a folder", &|| on_a_node(folder, 1)),
            ("the same, once the server has it", &|| on_a_node(folder, 2)),
            ("tar -c | tar -x, and sync", &|| {
                by_tar("tar -c site | tar -x")
            }),
            ("`unpack` of a tar.gz beside the plan", &|| {
                on_a_node("unpack: { to: TO, source: site.tar.gz }", 1)
            }),
            ("`unpack` of one on the node", &|| {
                on_a_node(&on_the_node, 1)
            }),
            ("tar -xz, and sync", &|| by_tar("tar -xzf site.tar.gz")),
        ],
    )
}
