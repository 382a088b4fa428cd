//! Measures memory and time while a step prints a great deal, and checks the bytes that arrive.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use dialhome_shared::api::{Output, Page};
use dialhome_shared::limits::Limits;
use dialhome_tests::{Server, wait_until_within};

use crate::node_memory::{peak_during, peak_mebibytes};
use crate::table::Figure;

/// Of a prime length, so that a piece lost or repeated shifts all that follows.
const LINE: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWX\n";

/// Each way has a fresh server and agent.
pub fn run(build: &Path, size: u64) -> Vec<Figure> {
    let passed = measure(build, "passed through", size, pass_through);
    passed
        .into_iter()
        .chain(measure(build, "stored", size, stored))
        .collect()
}

/// `work` runs the shell text that it is given, and checks the output.
fn measure(build: &Path, name: &str, size: u64, work: fn(&Server, &str, u64)) -> [Figure; 3] {
    let server = Server::from_programs(build).launch();
    let agent = server.join("bench");
    let text = format!("head -c {size} < <(yes {})", LINE.trim_end());
    let start = Instant::now();
    let on_node = peak_during(&agent, || work(&server, &text, size));
    let took = start.elapsed();
    [
        Figure::new(
            format!("{name}: peak of the server"),
            peak_mebibytes(server.pid()).unwrap_or(f64::NAN),
            "MiB",
        ),
        Figure::new(
            format!("{name}: peak of agent and supervisor"),
            on_node,
            "MiB",
        ),
        Figure::time(format!("{name}: time"), took),
    ]
}

fn check(offset: u64, data: &[u8]) {
    let skip = (offset % LINE.len() as u64) as usize;
    let due = LINE.repeat(data.len() / LINE.len() + 2);
    assert!(
        due.as_bytes()[skip..].starts_with(data),
        "wrong bytes after offset {offset}"
    );
}

fn pass_through(server: &Server, text: &str, size: u64) {
    let mut cli = server
        .cli_command(&["run", "bench", "--", text])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::with_capacity(1 << 20, cli.stdout.take().unwrap().take(size + 1));
    let mut offset = 0;
    while let data @ [_, ..] = output.fill_buf().unwrap() {
        check(offset, data);
        let length = data.len();
        output.consume(length);
        offset += length as u64;
    }
    drop(output);
    assert!(cli.wait().unwrap().success(), "`dialhome run` failed");
    assert_eq!(offset, size, "bytes delivered");
}

fn stored(server: &Server, text: &str, size: u64) {
    let plan = serde_json::json!({ "target": "bench", "steps": [{ "run": text }] });
    let api = server.api();
    let run = server.submit(&plan.to_string(), &[]);
    wait_until_within(Duration::from_secs(3600), "the step ends", || {
        !api.get(&format!("/v1/runs/{run}")).expect(200)["finished_at"].is_null()
    });
    let step = &server.show(&run)["steps"][0];
    assert!(
        step["status"] == "succeeded" && step["output_bytes"] == size,
        "{step}"
    );
    let mut kept = 0;
    let mut end = 0;
    while end < size {
        let page = api
            .get(&format!(
                "/v1/runs/{run}/output?node=bench&step=1&after={end}"
            ))
            .expect(200);
        let chunks = serde_json::from_value::<Page<Output>>(page).unwrap().items;
        assert!(
            !chunks.is_empty(),
            "the stored output ends at {end} of {size}"
        );
        for Output { offset, data, .. } in chunks {
            assert!(
                offset == end || (offset > end && end > 0),
                "a chunk at {offset} follows {end}"
            );
            check(offset, &data);
            kept += data.len() as u64;
            end = offset + data.len() as u64;
        }
    }
    let due = size.min(Limits::default().step_output.0);
    assert!(
        kept.abs_diff(due) <= due / 10,
        "{kept} bytes were kept, not about {due}"
    );
}
