//! Every row of the table of signatures, against a line as a real program prints it.

use std::collections::BTreeSet;

use dialhome_shared::causes::{self, Transcript, signatures};

/// Each is the problem, the subject and the line, with ` | ` between them. A `-` stands for none.
fn examples() -> Vec<[String; 3]> {
    let text = [
        include_str!("files.txt"),
        include_str!("network.txt"),
        include_str!("packages.txt"),
        include_str!("programs.txt"),
        include_str!("system.txt"),
    ]
    .concat();
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let fields = |line: &str| {
        let mut fields = line.splitn(3, " | ");
        [(); 3].map(|()| fields.next().unwrap_or_default().to_owned())
    };
    lines.map(fields).collect()
}

#[test]
fn each_line_gives_its_problem_and_its_subject() {
    let mut wrong = Vec::new();
    for [problem, subject, line] in examples() {
        let found = signatures::read(&line);
        let found = found.map_or(("-", ""), |found| (found.problem.name(), found.subject));
        if found != (&*problem, if subject == "-" { "" } else { &subject }) {
            wrong.push(format!("{found:?}, and not {problem} | {subject} | {line}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_row_is_the_first_to_fit_some_line() {
    let examples = examples();
    let used: BTreeSet<&str> = examples
        .iter()
        .filter_map(|[_, _, line]| Some(signatures::read(line)?.row))
        .collect();
    let rows = signatures::TABLE
        .into_iter()
        .flatten()
        .flat_map(|(_, rows)| rows.lines());
    let unused: Vec<_> = rows.filter(|row| !used.contains(row)).collect();
    assert!(
        unused.is_empty(),
        "give each a line beside this file: {unused:#?}"
    );
}

#[test]
fn no_output_breaks_the_reading() {
    let examples = examples();
    let mut random = fastrand::Rng::with_seed(1);
    let mut with_suspects = 0;
    for _ in 0..300 {
        let mut some_text = || {
            let line = &examples[random.usize(..examples.len())][2];
            let cut = line.floor_char_boundary(random.usize(..=line.len()));
            let between =
                ["", "é", "\n", "\r", ": ", "\": \"", "\x1b[", " || true;"][random.usize(..8)];
            [&line[..cut], between, &line[cut..], "\n"].concat()
        };
        let output: String = (0..4).map(|_| some_text()).collect();
        let transcript = Transcript {
            lines: causes::lines(&mut [(true, output.as_bytes())].into_iter()),
            message: some_text(),
            command: format!("until curl {}", some_text()),
            exit_code: Some(random.i32(..8).max(1)),
            has_timed_out: random.bool(),
            ..Transcript::default()
        };
        let suspects = causes::suspects(&transcript);
        assert!(suspects.iter().all(|suspect| !suspect.quotation.is_empty()));
        with_suspects += usize::from(!suspects.is_empty());
    }
    assert!(with_suspects > 150);
}
