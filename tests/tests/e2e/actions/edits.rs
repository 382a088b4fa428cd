//! `line`, `block` and `validate`, on files as they are really saved.

use std::fs;

use super::{changes_once, is_no_plan, refuses};
use crate::rig::{Rig, assert_contains};
use crate::secrets::{self, PASSWORD};

const SETS_PORT: &str = "line: { path: WORK/conf, match: ^port, text: port 2 }";
const SETS_BLOCK: &str = "block: { path: WORK/conf, name: b, text: \"x\\ny\\n\", after: ^a }";

#[track_caller]
fn assert_edits(rig: &Rig, before: &[u8], step: &str, after: &[u8]) {
    let path = rig.work.write("conf", before);
    changes_once(rig, step);
    let found = fs::read(path).unwrap();
    assert_eq!(
        found.escape_ascii().to_string(),
        after.escape_ascii().to_string()
    );
}

#[test]
fn a_line_keeps_every_other_byte() {
    let rig = Rig::start();
    let cases: [(&[u8], &[u8]); 7] = [
        (b"a\r\nport 1\r\nb\r\n", b"a\r\nport 2\r\nb\r\n"),
        (b"\xEF\xBB\xBFport 1\nb\n", b"\xEF\xBB\xBFport 2\nb\n"),
        (b"caf\xE9\nport \xE9\n\xFF\n", b"caf\xE9\nport 2\n\xFF\n"),
        (b"a\nport 1", b"a\nport 2"),
        (b"a\r\nb", b"a\r\nb\r\nport 2\r\n"),
        (b"port 0\n \t\nport 1\n", b"port 0\n \t\nport 2\n"),
        (b"", b"port 2\n"),
    ];
    for (before, after) in cases {
        assert_edits(&rig, before, SETS_PORT, after);
    }
    let removes = "line: { path: WORK/conf, match: ^port, state: absent }";
    assert_edits(&rig, b"port 0\r\n\xE9\r\nport 1\r\n", removes, b"\xE9\r\n");
    let inserts = "line: { path: WORK/conf, text: new, before: '^\\[b' }";
    assert_edits(&rig, b"[a]\n[b]\n", inserts, b"[a]\nnew\n[b]\n");
}

#[test]
fn a_block_keeps_every_other_byte() {
    let rig = Rig::start();
    let plain = b"\xEF\xBB\xBFa\r\n\xE9";
    let marked = b"\xEF\xBB\xBFa\r\n# BEGIN dialhome b\r\nx\r\ny\r\n# END dialhome b\r\n\xE9";
    assert_edits(&rig, plain, SETS_BLOCK, marked);
    let removes = "block: { path: WORK/conf, name: b, state: absent }";
    assert_edits(&rig, marked, removes, plain);
    assert_edits(
        &rig,
        b"<!-- BEGIN dialhome b -->\nold\n<!-- END dialhome b -->\nz\n",
        "block: { path: WORK/conf, name: b, text: new, comment: '<!-- -->' }",
        b"<!-- BEGIN dialhome b -->\nnew\n<!-- END dialhome b -->\nz\n",
    );
}

#[test]
fn an_edit_keeps_the_files_rights_and_a_dry_run_shows_it() {
    let rig = Rig::start();
    rig.shell("echo port 1 >WORK/conf; chmod 604 WORK/conf")
        .ok();
    let dry = rig
        .server
        .cli(&["apply", &rig.plan(&[SETS_PORT]), "--dry-run"]);
    let dry = dry.ok().to_string();
    assert_contains(&dry, "-port 1");
    assert_contains(&dry, "+port 2");
    changes_once(&rig, SETS_PORT);
    assert_eq!(rig.work.mode("conf"), 0o604);
}

#[test]
fn what_cannot_be_edited_stays_whole() {
    let rig = Rig::start();
    let large = vec![b'\n'; (16 << 20) + 1];
    let cases: [(&[u8], &str); 4] = [
        (b"\x7FELF\0\0\nport 1\n", "it is not text"),
        (b"\xFF\xFEp\0o\0", "it is UTF-16"),
        (b"a\rport 1\r", "end in CR alone"),
        (&large, "larger than 16"),
    ];
    for (content, cause) in cases {
        rig.work.write("conf", content);
        refuses(&rig, SETS_PORT, cause);
        refuses(&rig, SETS_BLOCK, cause);
    }
    rig.work.write("conf", b"caf\xE9\n");
    refuses(&rig, "line: { path: WORK/conf, text: thé }", "not UTF-8");
    rig.work.write("conf", "# BEGIN dialhome b\nmine\n");
    refuses(&rig, SETS_BLOCK, "fix that by hand");
    let slip = "line: { path: WORK/ect/conf, text: a }";
    refuses(&rig, slip, "its folder does not exist");
    refuses(&rig, "line: { path: WORK, text: a }", "not a regular file");
}

#[test]
fn a_bad_pattern_is_found_before_the_run_or_else_before_the_edit() {
    let rig = Rig::start();
    rig.work.write("conf", "a\n");
    for key in ["match", "after", "before"] {
        let step = format!("line: {{ path: WORK/conf, text: b, {key}: '(a' }}");
        is_no_plan(&rig, &step, "regular expression");
    }
    let late = "line: { path: WORK/conf, text: b, match: '${{ node.outputs.pattern }}' }";
    rig.apply(&["{ run: echo '(a', capture: pattern }", late])
        .has("status", ["succeeded", "failed"])
        .says(2, "regular expression");
    assert_eq!(rig.work.read("conf"), "a\n");
}

#[test]
fn validate_sees_the_new_content_and_a_refusal_keeps_the_old() {
    let rig = Rig::start();
    for step in [
        "file: { path: WORK/conf, content: WORD, validate: CHECK }",
        "line: { path: WORK/conf, text: WORD, validate: CHECK }",
        "block: { path: WORK/conf, name: b, text: WORD, validate: CHECK }",
    ] {
        for check in ["[grep, -q, good]", "'grep -q good \"$1\"'"] {
            rig.work.write("conf", "old\n");
            let step = step.replace("CHECK", check);
            refuses(&rig, &step.replace("WORD", "bad"), "`validate` refused");
            changes_once(&rig, &step.replace("WORD", "good"));
        }
    }
    let explains = "line: { path: WORK/conf, text: z, validate: 'echo line 3 is wrong; exit 7' }";
    refuses(&rig, explains, "exit code 7: line 3 is wrong");
    let unread = rig.server.cli(&["check", &rig.plan(&[explains])]);
    unread.ok().says("`validate` does not use `$1`");
    let missing = "line: { path: WORK/conf, text: z, validate: [no-such-checker] }";
    refuses(&rig, missing, "no-such-checker");
}

#[test]
fn a_secret_in_a_line_or_a_block_reaches_only_the_file() {
    let rig = Rig::start();
    secrets::set(&rig.server, PASSWORD, &["word"]).ok();
    rig.work.write("conf", "a\n");
    let plan = rig.plan(&[
        "line: { path: WORK/conf, text: 'word = ${{ secrets.word }}' }",
        "block: { path: WORK/conf, name: b, text: '${{ secrets.word }}' }",
    ]);
    let mut said = rig.server.cli(&["drift", &plan]).exits(4).to_string();
    for flags in [&["--dry-run"][..], &[]] {
        let applied = rig.server.cli(&[&["apply", &plan], flags].concat());
        said += &applied.ok().to_string();
    }
    let beside = rig.plan(&["line: { path: WORK/conf, match: ^a, text: b }"]);
    said += &rig.server.cli(&["drift", &beside]).prints("+b").to_string();
    assert!(!said.contains(PASSWORD), "{said}");
    assert_eq!(rig.work.read("conf").matches(PASSWORD).count(), 2);
    assert_eq!(rig.server.folder.files_holding(PASSWORD), [""; 0]);
}
