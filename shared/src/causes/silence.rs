//! Suspects for a step that has printed no error: a quiet program's exit code, or a loop that has waited until the time-out.

use super::flow::can_end_the_step;
use super::problem::Problem::{self, *};
use super::signatures::EXIT_CODES;
use super::subjects;
use super::suspect::Suspect;
use super::transcript::Transcript;

/// They are rivals, the likeliest first.
pub fn suspects(transcript: &Transcript) -> Vec<Suspect> {
    let text = format!("{}\n{}", transcript.command, transcript.scripts);
    let is_looping = transcript.has_timed_out
        && ["until ", "while ", "for ", "kubeadm join "]
            .iter()
            .any(|word| text.contains(word));
    let code = transcript.exit_code.filter(|code| {
        // A script on the node has an `exit 1` for every error, and prints that error.
        let own = if *code == 1 && !transcript.lines.is_empty() {
            &text
        } else {
            &transcript.command
        };
        let is_chosen =
            own.contains(&format!("exit {code}")) || *code == 1 && own.contains("false");
        !transcript.has_timed_out && !is_chosen
    });
    let rows = EXIT_CODES
        .iter()
        .filter(|(_, own, _)| own.map_or(is_looping, |own| code == Some(own)));
    let suspect = |&(program, own, problem): &(&str, Option<i32>, Problem)| {
        let mut calls = match program {
            "" => vec![""],
            _ => transcript.calls_of(program),
        };
        calls.retain(|call| own.is_none() || program.is_empty() || can_end_the_step(&text, call));
        let (call, subject) = calls
            .into_iter()
            .find_map(|call| Some((call, subject(transcript, &text, call, problem)?)))?;
        Some(Suspect {
            problem,
            subject: subject.to_owned(),
            place: None,
            line: call.to_owned(),
            quotation: match own {
                None => "the step was in a loop that waits".to_owned(),
                Some(own) if program.is_empty() => format!("the step ended with exit code {own}"),
                Some(own) => {
                    format!("the step ended with exit code {own}, which `{program}` gives for this")
                }
            },
            is_last_word: own.is_some_and(|own| own > 1),
            is_witnessed: false,
            // Exit code 1 may be anyone's.
            needs_proof: own.is_none_or(|own| own <= 1)
                && !matches!(problem, AsksForEver | CheckFailed),
        })
    };
    rows.filter_map(suspect).collect()
}

/// What a call is about, or nothing for the probe to find out. `None` if the call cannot have that problem.
fn subject<'a>(
    transcript: &Transcript,
    text: &str,
    call: &'a str,
    problem: Problem,
) -> Option<&'a str> {
    let words = subjects::words(call);
    let after = |flags: &[&str]| {
        words
            .windows(2)
            .find(|pair| flags.contains(&pair[0]))
            .map(|pair| pair[1])
    };
    let is_plain = |word: &&str| {
        word.chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter))
    };
    let tested = after(&["-e", "-f", "-d", "-s", "-S", "-x", "-r", "-b"]).filter(is_plain);
    let last = transcript.lines.last();
    match problem {
        ServiceFailed => call.contains("is-active").then_some(""),
        CheckFailed => (!call.contains("&&")).then_some("grep"),
        AsksForEver => {
            let repeats = transcript
                .lines
                .iter()
                .filter(|line| Some(*line) == last)
                .count()
                >= 3;
            (repeats && !text.contains("while read") && !text.contains("while IFS")).then_some("")
        }
        CommandNotFound => {
            let program = words
                .iter()
                .skip(1)
                .find(|word| !["!", "-v"].contains(word));
            let is_the_shells = |word: &&&str| {
                [
                    "test", "true", "false", "read", "command", "type", "exec", "echo",
                ]
                .contains(word)
                    || text.contains(&format!("{word}()"))
            };
            program
                .filter(|word| !is_the_shells(word))
                .copied()
                .filter(is_plain)
        }
        // `until [ -e X ]` and `while [ ! -e X ]` wait for a file to come, and `while [ -e X ]` for it to go.
        FileMissing => tested.filter(|_| {
            call.contains('!')
                == (transcript.has_timed_out && !text.contains(&format!("until {call}")))
        }),
        StaleLock => words
            .iter()
            .copied()
            .find(|word| word.contains("lock") && is_plain(word) && word.contains('/')),
        _ => Some(""),
    }
}
