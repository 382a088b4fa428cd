//! A step's output and its command.

use dialhome_tests::{Folder, Server, wait_for};
use serde_json::json;

use crate::rig::{assert_lacks, go, signed_in, with_browser};

/// What a program prints, and the text that is left of it.
const PRINTED: [(&str, &str); 9] = [
    ("10%\r55%\r100%\ndone\r\n", "100%\ndone\n"),
    (
        "a: 1\nb: 1\n\x1b[2Aa: 2\x1b[K\nb: 2\x1b[K\n",
        "a: 2\nb: 2\n",
    ),
    ("long line\r\x1b[Kshort", "short"),
    ("kept\x1b[K\nwait\x1b[2K\x1b[1Ggo", "kept\ngo"),
    ("spin |\x08/\x08-", "spin -"),
    (
        "\x1b]0;a title\x07\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\",
        "link",
    ),
    ("\x1b[8mnot hidden\x1b[2J\x1b[H\x1b[?25l\x07", "not hidden"),
    ("\x1b[38;5;196mgrün ✓\x1b[m\x1b(B", "grün ✓"),
    ("\x1b[999999999999Aup\x1b[999999999B\x1b[;;;38m", "up"),
];

#[test]
fn terminal_codes_leave_the_same_text_however_the_output_is_cut_into_chunks() {
    signed_in(|_, browser| {
        for (printed, left) in PRINTED {
            let texts = browser.eval(&format!(
                "import('/console/js/run/terminal.js').then(({{Terminal}}) => {{
                   const bytes = new TextEncoder().encode({});
                   return [...new Set([...bytes.keys()].map(index => {{
                     const terminal = new Terminal();
                     for (let at = 0; at < bytes.length; at += index + 1) terminal.write('stdout', bytes.subarray(at, at + index + 1), at);
                     return terminal.lines.map(line => line.pieces.map(piece => piece.text).join('')).join('\\n');
                   }}))];
                 }})",
                json!(printed)
            ));
            assert_eq!(texts, json!([left]), "{printed:?}");
        }
    });
}

#[test]
fn output_has_colours_and_the_whole_command_is_shown() {
    signed_in(|server, browser| {
        let _agent = server.join("web-1");
        let command = format!(
            "printf '\\033[1;31mred\\033[0m \\033[38;2;10;200;30mgreen\\033[m plain\\n'\n# {} the end",
            "long ".repeat(40)
        );
        server.cli(&["run", "web-1", "--", &command]).ok();
        go(browser, "runs/last");
        browser.sees(".output", "red green plain");
        assert_eq!(browser.text_of(".output .ansi-red.bold"), "red");
        let colours = "new Set([...document.querySelectorAll('.output .stdout')].map(one => getComputedStyle(one).color)).size";
        assert_eq!(browser.eval(colours), 3);
        browser.sees(".command", &command);
        browser.inspect("colours");

        // A command can hold what its author would not show a viewer.
        server.operator("eve", &["--role", "viewer"]);
        let run = server.show("last")["id"].as_str().unwrap().to_owned();
        browser.open(
            &server
                .cli(&["--config", "eve.toml", "console", "--print"])
                .ok()
                .line(),
        );
        browser.sees(".who", "eve");
        go(browser, &format!("runs/{run}"));
        browser.sees(".output", "red green plain");
        assert_lacks(&browser.text(), "the end");
    });
}

#[test]
fn the_earlier_part_of_a_long_log_is_loaded_and_all_of_it_is_downloaded() {
    signed_in(|server, browser| {
        let _agent = server.join("web-1");
        let printed = server
            .cli(&["run", "web-1", "--", "seq -f 'line %g of the log' 40000"])
            .ok()
            .text();
        let run = server.show("last")["id"].as_str().unwrap().to_owned();
        go(browser, &format!("runs/{run}"));
        browser.sees(".output", "line 40000 of the log");
        assert_lacks(&browser.text_of(".output"), "line 1 of");
        browser.click("Load earlier output");
        browser.sees(".output", "line 1 of the log");
        assert!(browser.text_of(".output") == printed);
        assert_lacks(&browser.text_of("button"), "Load earlier");

        browser.click("Download the output");
        let file = browser.downloads.join(&format!("{run}-web-1-step-1.log"));
        wait_for("the whole file is saved", || {
            std::fs::read_to_string(&file)
                .ok()
                .filter(|saved| *saved == printed)
        });
    });
}

#[test]
fn output_whose_middle_was_cut_says_so_and_its_start_can_be_read() {
    with_browser(|browser| {
        let server = Server::new()
            .config("[limits]\nstep_output = '1MiB'")
            .launch();
        let _agent = server.join("web-1");
        let run = server.submit(
            "{ target: web-1, steps: [run: seq -f 'this is line %g of the log' 90000] }",
            &[],
        );
        server.finish(&run);
        browser.open(&server.cli(&["console", "--print"]).ok().line());
        browser.sees("h1", "Fleet");
        go(browser, &format!("runs/{run}"));
        browser.click("Load earlier output");
        browser.sees(".output .note", "The middle of the output was not kept");
        browser.click("Show the start");
        browser.sees(".output", "this is line 1 of");
        browser.sees(".output .note", "of output were not kept here");
        browser.click("Show the end");
        browser.sees("button", "Show the start");
        browser.sees(".output", "line 90000 of");
    });
}

#[test]
fn a_flood_of_short_lines_leaves_a_bounded_page() {
    signed_in(|server, browser| {
        let _agent = server.join("web-1");
        let work = Folder::new();
        let flood = format!(
            "echo begun; until [ -e {} ]; do sleep 0.1; done; yes | head -c 6000000 || true; echo last; sleep 600",
            work.path("go")
        );
        let run = server
            .cli(&["run", "web-1", "--detach", "--", &flood])
            .ok()
            .line();
        go(browser, &format!("runs/{run}"));
        browser.sees(".output", "begun");
        work.write("go", "");
        browser.sees(".output", "y\nlast");
        assert!(browser.text_of(".output").lines().count() < 17_000);
    });
}
