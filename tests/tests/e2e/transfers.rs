//! Folders and large files on their way to a node, and files on their way back.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use dialhome_shared::id::Sha256;
use dialhome_tests::proxy::{Fault, Proxy, Side};
use dialhome_tests::{Agent, Folder, Server, run, wait_for};

use crate::fleet::Fleet;
use crate::rig::{Rig, assert_contains, random_bytes, text};

#[test]
fn a_folder_is_sent_whole_and_then_only_what_differs() {
    let rig = Rig::start();
    let files = &rig.server.folder;
    let step = ["file: { path: WORK/site, source: site, mode: 640 }"];
    files.write("site/deep/er/ü name", "one");
    files.write_executable("site/start", "two");
    fs::create_dir(files.join("site/empty")).unwrap();
    rig.work.write("site/theirs", "kept");

    rig.apply(&step).succeeded().says(1, "2 of 2 files");
    assert_eq!(
        [
            rig.work.read("site/deep/er/ü name"),
            rig.work.read("site/theirs")
        ],
        ["one", "kept"]
    );
    assert_eq!(
        [
            rig.work.mode("site/deep/er/ü name"),
            rig.work.mode("site/start"),
            rig.work.mode("site/empty")
        ],
        [0o640, 0o750, 0o755]
    );
    rig.apply(&step).has("changed", [false]);
    rig.work.write("site/start", "drifted");
    rig.apply(&step).says(1, "1 of 2 files");
    assert_eq!(rig.work.read("site/start"), "two");

    symlink("..", files.join("site/deep/loop")).unwrap();
    rig.server
        .cli(&["apply", &rig.plan(&step)])
        .exits(2)
        .says("loop");
}

/// Enough for several bundles, connections and threads.
#[test]
fn a_folder_of_thousands_of_files_arrives_whole_and_each_change_is_mended() {
    let rig = Rig::start();
    let step = ["file: { path: WORK/site, source: site }"];
    let mut random = fastrand::Rng::with_seed(1);
    let name = |number: usize| format!("site/{}/{number}", number % 7);
    for number in 0..3000 {
        let size = match number % 500 {
            0 => 0,
            1 => 256 << 10,
            2 => (256 << 10) + 1,
            _ => random.usize(..3000),
        };
        let mut content = vec![0; size];
        random.fill(&mut content);
        rig.server.folder.write(&name(number), content);
    }
    let source = rig.server.folder.path("site");
    let arrives = |said: &str| {
        rig.apply(&step).succeeded().says(1, said);
        run(Command::new("diff").args(["-r", &source, &rig.work.path("site")])).ok();
    };
    arrives("3000 of 3000 files");
    for number in 0..1000 {
        rig.work.write(&name(number * 3), "by hand");
    }
    arrives("1000 of 3000 files");
    rig.apply(&step).has("changed", [false]);
}

#[test]
fn a_plan_with_a_mistake_sends_nothing_of_its_folder() {
    let rig = Rig::start();
    rig.server.folder.write("site/page", "page");
    let step = "file: { path: WORK/site, source: site }";
    let bundle = format!("/v1/blobs/{}", Sha256::of(b"page"));
    let mistaken = rig.plan(&[step, "rnu: 'true'"]);
    rig.server.cli(&["apply", &mistaken]).exits(2);
    rig.server.cli(&["check", &rig.plan(&[step])]).ok();
    rig.server.api().get(&bundle).expect(404);
    rig.apply(&[step]).succeeded();
    rig.server.api().get(&bundle).expect(200);
}

/// The node and the operator both go through the proxy, whose links are cut after each 5 MiB.
#[test]
fn a_large_file_goes_on_after_each_cut_and_does_not_travel_twice() {
    let proxy = Proxy::start().unwrap();
    let work = Folder::new();
    let server = Server::new().args(&["--url", &proxy.url()]).launch();
    proxy.forward_to(server.address);
    let _agent = server.admit(Agent::new(&proxy.url(), &server.token(&[]), "n1"));
    let admin = fs::read_to_string(server.admin_config())
        .unwrap()
        .replace(&server.url(), &proxy.url());
    let config = work.write("admin.toml", admin);
    let apply = |step: String| {
        let plan = work.write("plan.yaml", format!("target: n1\nsteps: [{step}]"));
        run(server
            .cli_command(&["apply", &plan])
            .env("DIALHOME_CONFIG", &config))
        .ok()
    };
    let cut_after = |from, bytes| {
        proxy.set_fault_for_new_links(Some(Fault::CutAfter(from, bytes)));
        proxy.refuse();
        proxy.resume();
    };
    let bytes = random_bytes(9 << 20);
    let copy = work.path("copy");
    let send = format!("file: {{ path: {copy}, source: payload }}");
    work.write("payload", &bytes);

    cut_after(Side::Client, 5 << 20);
    apply(send.clone()).says("resuming from");
    cut_after(Side::Server, 5 << 20);
    fs::remove_file(&copy).unwrap();
    assert!(!apply(send.clone()).stderr.contains("Sending"));
    assert!(fs::read(&copy).unwrap() == bytes);

    apply(format!("fetch: {{ path: {copy}, to: {copy}.1 }}"));
    cut_after(Side::Client, 5 << 20);
    apply(format!("fetch: {{ path: {copy}, to: {copy}.2 }}"));
    assert!(
        ["copy.1", "copy.2"]
            .iter()
            .all(|name| fs::read(work.join(name)).unwrap() == bytes)
    );

    proxy.set_fault_for_new_links(None);
    proxy.refuse();
    proxy.resume();
    let link = wait_for("the node is back", || proxy.links().pop());
    let before = link.bytes_from(Side::Server);
    apply(send).says("unchanged");
    assert!(link.bytes_from(Side::Server) - before < 1 << 16 && link.is_working());
}

#[test]
fn a_file_is_uploaded_whole_or_in_parts_of_any_size() {
    check_uploads(&Rig::start());
}

pub fn check_uploads(rig: &Rig) {
    let api = rig.server.api();
    let bytes = random_bytes(700_000);
    let size = bytes.len();
    let hash = Sha256::of(&bytes);
    let put = |offset: usize, part: &[u8]| {
        api.call(
            "PUT",
            &format!("/v1/blobs/{hash}?offset={offset}&size={size}"),
            &[],
            part,
        )
    };
    put(0, &vec![0; size]).expect(400);
    put(0, &[0; 10]).expect(202);
    assert_contains(
        text(&put(10, &bytes[10..]).expect(400)["message"]),
        "does not match its hash",
    );

    // A repeat and an overlap change nothing.
    for (start, end, received) in [
        (0, 7, 7),
        (7, 300_000, 300_000),
        (7, 99, 300_000),
        (200_000, 600_000, 600_000),
    ] {
        assert_eq!(
            put(start, &bytes[start..end]).expect(202)["received"],
            received
        );
    }
    put(600_001, b"a gap").expect(409);
    put(600_000, &bytes[..100_001]).expect(400);
    api.get(&format!("/v1/blobs/{hash}")).expect(404);
    assert_eq!(
        api.get(&format!("/v1/uploads/{hash}")).expect(200)["received"],
        600_000
    );
    assert_eq!(put(600_000, &bytes[600_000..]).json()["size"], size);
    assert_eq!(put(7, b"from a second client").json()["size"], size);

    let other = random_bytes(3 << 20);
    let whole = api.call(
        "PUT",
        &format!("/v1/blobs/{}", Sha256::of(&other)),
        &[],
        &other,
    );
    assert_eq!(whole.expect(200)["size"], other.len());
    for sent in [bytes, other] {
        rig.server.folder.write("payload", &sent);
        rig.apply(&["file: { path: WORK/uploaded, source: payload }"])
            .succeeded();
        assert!(fs::read(rig.work.join("uploaded")).unwrap() == sent);
    }
}

#[test]
fn fetched_files_are_private_and_never_overwrite_each_other() {
    check_fetching(&Fleet::of(&["db1", "db2"]));
}

pub fn check_fetching(fleet: &Fleet) {
    let plan = "target: role=db
steps:
  - file: { path: 'WORK/${{ node.name }}', content: 'of ${{ node.name }}' }
  - fetch: { path: 'WORK/${{ node.name }}', to: 'got/${{ node.name }}.conf' }
  - fetch: { path: 'WORK/${{ node.name }}', to: same }";
    let here = &fleet.server.folder;
    fleet
        .apply(plan, &[])
        .ok()
        .says("several nodes have a file for same");
    assert_eq!(
        ["got/db1.conf", "same.db2"].map(|name| (here.read(name), here.mode(name))),
        ["of db1", "of db2"].map(|text| (text.to_owned(), 0o600))
    );
    fleet
        .server
        .cli(&["fetch", &fleet.last_run(), "--into", "again"])
        .ok();
    assert_eq!(here.read("again/got/db2.conf"), "of db2");
}

#[test]
fn the_files_of_a_detached_run_stay_below_the_working_folder() {
    let rig = Rig::start();
    rig.work.write("a", "");
    let run = rig
        .apply(&["fetch: { path: WORK/a, to: WORK/b }"])
        .succeeded();
    rig.server.cli(&["fetch", run.id()]).exits(1).says("--into");
    rig.server.cli(&["fetch", run.id(), "--into", "here"]).ok();
    assert!(!rig.work.has("b") && rig.server.folder.has(&rig.fill("here/WORK/b")));
}

#[test]
fn a_file_that_cannot_be_fetched_says_why() {
    let rig = Rig::on(Server::new().config("[limits]\nfile = \"1MiB\"").launch());
    rig.work.write("large", random_bytes(2 << 20));
    for (path, words) in [
        ("WORK/gone", "No such file"),
        ("WORK", "tar"),
        ("/dev/zero", "not a regular file"),
        ("WORK/large", "limits.file"),
    ] {
        rig.apply(&[&format!("fetch: {{ path: {path}, to: a }}")])
            .has("status", ["failed"])
            .says(1, words);
    }
}
