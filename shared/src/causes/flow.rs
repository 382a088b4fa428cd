//! Whether a step's shell would have gone on after a program's error. If it may have, the step may have failed later, without a word.

use super::transcript::{Transcript, is_any};

const CONDITIONS: [&str; 5] = ["if ", "elif ", "while ", "until ", "! "];
const CLEANERS: [&str; 4] = ["rm", "rmdir", "umount", "kill"];

/// The step's own text, or a script that it names.
struct Text<'a> {
    statements: Vec<&'a str>,
    stops_at_errors: bool,
}

impl<'a> Text<'a> {
    fn new(text: &'a str, is_run_with_errexit: bool) -> Self {
        let first = text.lines().next().unwrap_or_default();
        let has_own_shell = first.starts_with("#!");
        let statements = text.split(['\n', ';']).map(str::trim);
        Self {
            statements: statements
                .filter(|one| !one.starts_with('#') && !["", "fi", "done", "}"].contains(one))
                .collect(),
            stops_at_errors: !text.contains("set +e")
                && (is_run_with_errexit && !has_own_shell
                    || has_own_shell && (first.contains(" -e") || !first.contains("sh"))
                    || text.contains("set -e")
                    || text.contains("errexit")),
        }
    }

    fn goes_on_after(&self, place: usize) -> bool {
        let statement = self.statements[place];
        let is_last = place + 1 == self.statements.len();
        let gives_up = statement.rsplit_once("||").map(|(_, rest)| {
            let ends = ["exit", "return", "die", "fail", "fatal", "{"];
            ends.iter().any(|word| rest.contains(word))
        });
        is_condition(statement)
            || gives_up.map_or(
                !is_last && (!self.stops_at_errors || statement.contains("&&")),
                |gives_up| !gives_up,
            )
    }
}

fn is_condition(statement: &str) -> bool {
    CONDITIONS.iter().any(|word| statement.starts_with(word))
}

/// Its exit code is one that the step gives by itself, and not only for a command that has failed.
fn has_chosen_its_code(transcript: &Transcript) -> bool {
    let exit = format!("exit {}", transcript.exit_code.unwrap_or(0));
    let mut lines = transcript.command.lines();
    lines.any(|line| line.contains(&exit) && !line.contains("||"))
}

/// `speaker` is the program that the error is from, if its line says so.
pub fn may_have_gone_on(transcript: &Transcript, speaker: Option<&str>) -> bool {
    let calls = speaker.map_or(Vec::new(), |name| transcript.calls_of(name));
    let is_cleaning = speaker.is_some_and(|name| CLEANERS.contains(&name));
    // What fails without a word, such as `test` or `grep -q`, ends with 1.
    let is_code_vague = transcript.exit_code == Some(1);
    let doubts = |text: Text| {
        let mut places = text.statements.iter().enumerate();
        places.any(|(place, statement)| {
            let is_its_own = calls
                .iter()
                .any(|call| statement.ends_with(call.trim_end()));
            let may_be_its_own = calls.is_empty() && is_code_vague && !is_quiet(statement);
            (is_its_own || may_be_its_own) && text.goes_on_after(place)
                || is_cleaning && statement.starts_with("trap ")
        })
    };
    has_chosen_its_code(transcript)
        || doubts(Text::new(&transcript.command, true))
        || doubts(Text::new(&transcript.scripts, false))
}

/// Whether the step surely goes on after every failure of this program, so that its errors are not even suspects.
pub fn tolerates(transcript: &Transcript, program: &str) -> bool {
    let calls = transcript.calls_of(program);
    let goes_on = |call: &&str| is_any(&["|| true", "|| :", "||true", "|| echo"], call);
    !calls.is_empty() && calls.iter().all(goes_on)
}

/// Whether the step's exit code may be this call's. A condition's is not.
pub fn can_end_the_step(text: &str, call: &str) -> bool {
    let line = text
        .split(['\n', ';'])
        .find(|line| line.ends_with(call))
        .unwrap_or_default()
        .trim_start();
    !is_condition(line) && !line.contains("||")
}

/// No error comes from it.
fn is_quiet(statement: &str) -> bool {
    let mut words = statement.split(' ');
    let program =
        words.find(|word| !["if", "elif", "while", "until", "!", "then", "do"].contains(word));
    ["[", "[[", "test", "echo", "command", "set", "export"].contains(&program.unwrap_or(""))
        && !statement.contains(['|', '&'])
}

/// A trap runs after the failure, so what it prints is not the cause.
pub fn is_only_in_a_trap(transcript: &Transcript, program: &str) -> bool {
    let text = [&*transcript.command, &transcript.scripts].join("\n");
    let calls = transcript.calls_of(program);
    let is_in_trap = |call: &&str| {
        let mut lines = text.lines().filter(|line| line.contains(call));
        lines.all(|line| line.trim_start().starts_with("trap ")) && call.contains(" EXIT")
    };
    !calls.is_empty() && calls.iter().all(is_in_trap)
}

/// Whether a call is under no condition.
pub fn always_runs(transcript: &Transcript, call: &str) -> bool {
    let texts = [&transcript.command, &transcript.scripts];
    let before = texts
        .iter()
        .find_map(|text| Some(&text[..text.find(call)?]));
    let statements = before.unwrap_or_default().split(['\n', ';']).map(str::trim);
    let count = |word: &str| {
        statements
            .clone()
            .filter(|one| one.split(' ').next() == Some(word))
            .count()
    };
    let own = statements.clone().next_back().unwrap_or_default();
    count("if") <= count("fi")
        && !own.contains("||")
        && !(own.contains("&&") && own.starts_with(['[', '!']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(command: &str, scripts: &str, exit_code: i32) -> Transcript {
        Transcript {
            command: command.to_owned(),
            scripts: scripts.to_owned(),
            exit_code: Some(exit_code),
            ..Transcript::default()
        }
    }

    #[test]
    fn an_error_is_in_doubt_only_where_the_shell_goes_on() {
        let script = "#!/bin/sh\ncat a\ngrep -q b c";
        for (command, scripts, code, is_in_doubt) in [
            ("cat a", "", 1, false),
            ("echo a; cat a; echo b", "", 1, false),
            ("cat a || exit 3; echo b", "", 3, false),
            ("ls && cat a", "", 1, false),
            ("./a.sh", "#!/bin/sh -e\ncat a\ngrep -q b c", 1, false),
            ("cat a || touch b; test -s b", "", 1, true),
            ("if ! cat a; then echo b; fi; cmp -s c d", "", 1, true),
            ("cat a && echo b; test -s c", "", 1, true),
            ("set +e; cat a; test -s c", "", 1, true),
            ("grep ERROR log && exit 1", "", 1, true),
            ("./a.sh", script, 1, true),
            (script, "", 1, true),
        ] {
            let found = may_have_gone_on(&step(command, scripts, code), Some("cat"));
            assert_eq!(found, is_in_doubt, "{command}");
        }
    }

    #[test]
    fn a_call_under_a_condition_may_not_have_run() {
        for (command, expected) in [
            ("cd a && curl b", true),
            ("if a; then b; fi\ncurl b", true),
            ("[ -f a ] || curl b", false),
            ("if a\nthen\n  curl b\nfi", false),
        ] {
            assert_eq!(
                always_runs(&step(command, "", 1), "curl b"),
                expected,
                "{command}"
            );
        }
    }
}
