//! From a step's last lines to its suspects. An error counts only if the step ended on it, or on what follows from it.

use super::problem::Problem::{self, *};
use super::suspect::Suspect;
use super::transcript::{self, Line, Transcript};
use super::{flow, signatures, silence, subjects};
use crate::text;

const MAX_SUSPECTS: usize = 4;
const QUOTED: usize = 300;
const LINES_QUOTED: usize = 10;
const LINES_FOLLOWING: usize = 3;
/// Of lines that are neither an error nor known advice, how many a program may print after its error.
const MAX_STRAY_LINES: usize = 6;

/// Causes come before their symptoms, so the last is what the step ended on.
pub fn suspects(transcript: &Transcript) -> Vec<Suspect> {
    let is_of_trap = |line: &Line| {
        transcript::speaker(&line.text)
            .is_some_and(|name| flow::is_only_in_a_trap(transcript, name))
    };
    if transcript.lines.last().is_some_and(is_of_trap) {
        let mut before = transcript.clone();
        before.lines.retain(|line| !is_of_trap(line));
        return suspects(&before);
    }
    let mut texts: Vec<&str> = transcript.lines.iter().map(|line| &*line.text).collect();
    // The output has all that a `package` step adds there.
    texts.extend(transcript.message.split("; not every index").next());
    let lower: Vec<String> = texts.iter().map(|text| text.to_ascii_lowercase()).collect();
    let mut found: Vec<Suspect> = Vec::new();
    for (place, line) in texts.iter().enumerate() {
        let mut line = *line;
        if place == transcript.lines.len() {
            // A tool's last line is in the output, with all that came before it.
            let own = texts[..place]
                .iter()
                .find_map(|earlier| line.strip_suffix(earlier.trim()));
            line = own.unwrap_or(line);
        }
        if !(place == transcript.lines.len() && line.starts_with("exit code ")) {
            found.extend(recognise(
                transcript,
                place,
                line,
                &lower[place][..line.len()],
            ));
        }
    }
    let is_warning = |suspect: &Suspect| transcript::is_warning(&lower[place_of(suspect)]);
    // Some programs give up with no more than a warning, and an exit code of their own.
    let is_all_it_said = |suspect: &Suspect| {
        transcript.exit_code > Some(1) && place_of(suspect) + 2 >= transcript.lines.len()
    };
    let last = found.iter().rposition(|suspect| !is_warning(suspect));
    let last = last.or(found.iter().rposition(is_all_it_said));
    let ended_on =
        last.and_then(|last| Some((last, is_last_word(transcript, &lower, &found, last)?)));
    let Some((last, is_sure)) = ended_on else {
        let mut rivals = Vec::from_iter(unrecognised(transcript, &lower));
        rivals.splice(..0, silence::suspects(transcript));
        return rivals;
    };
    let is_sure = is_sure && !is_warning(&found[last]);
    found.truncate(last + 1);
    let mut chain: Vec<Suspect> = Vec::new();
    // For each of the chain, the lines that say the same.
    let mut places: Vec<Vec<usize>> = Vec::new();
    while let Some(mut earlier) = found.pop().filter(|_| chain.len() < MAX_SUSPECTS) {
        earlier.is_last_word = is_sure;
        let place = place_of(&earlier);
        let distance = places
            .first()
            .and_then(|same| same.last())
            .map_or(0, |first| first - place);
        match chain.first_mut() {
            Some(symptom) if symptom.problem == earlier.problem && distance <= 16 => {
                places[0].push(place);
                if symptom.subject.is_empty() && !earlier.subject.is_empty() {
                    *symptom = earlier;
                }
            }
            // It takes a key that it cannot decrypt for one that is damaged.
            Some(symptom)
                if (earlier.problem, symptom.problem) == (NotWhatIsExpected, WrongPassphrase) =>
            {
                symptom.subject = earlier.subject;
            }
            Some(symptom)
                if !leads_to(
                    earlier.problem,
                    symptom.problem,
                    distance,
                    is_warning(&earlier),
                ) => {}
            Some(_)
                if transcript::speaker(&earlier.line)
                    .is_some_and(|name| flow::tolerates(transcript, name)) => {}
            symptom => {
                if earlier.problem == RepositoryKey && earlier.subject.is_empty() {
                    earlier.subject = symptom.map(|one| one.subject.clone()).unwrap_or_default();
                }
                chain.insert(0, earlier);
                places.insert(0, vec![place]);
            }
        }
    }
    for (suspect, same) in chain.iter_mut().zip(places) {
        suspect.quotation = quotation(&texts, &same, suspect);
    }
    chain
}

/// The suspect's line, those that say the same, and what follows any of them, since that often names the object.
fn quotation(texts: &[&str], same: &[usize], suspect: &Suspect) -> String {
    let own = &*suspect.quotation;
    let own_place = place_of(suspect);
    let quoted_subject = format!("'{}'", suspect.subject);
    let speaker = transcript::speaker(texts[own_place]);
    let follows = |place: usize| {
        same.iter()
            .any(|start| (*start..=start + LINES_FOLLOWING).contains(&place))
    };
    let mut quoted: Vec<String> = Vec::new();
    for (place, line) in texts.iter().enumerate() {
        let is_beside = place.abs_diff(own_place) <= 2
            && speaker.is_some()
            && speaker == transcript::speaker(line);
        // Advice to read the help follows the error, and an action's message follows all.
        let is_before = place + 1 == own_place && own.contains("-help")
            || own_place + 1 == texts.len() && own.ends_with(':') && place + 3 >= own_place;
        // What was written to stdout may come on either side of the error.
        let is_about_it =
            place.abs_diff(own_place) <= LINES_FOLLOWING && line.contains(&quoted_subject);
        let is_output =
            place + 1 < texts.len() && !transcript::is_progress(&line.to_ascii_lowercase());
        let line = if place == own_place {
            own.to_owned()
        } else {
            text::shorten(line.trim(), QUOTED)
        };
        if (place == own_place
            || is_output && (follows(place) || is_beside || is_before || is_about_it))
            && !quoted.contains(&line)
        {
            quoted.push(line);
        }
    }
    let own_at = quoted.iter().position(|line| line == own).unwrap_or(0);
    let from = own_at.min(quoted.len().saturating_sub(LINES_QUOTED));
    quoted[from..]
        .iter()
        .take(LINES_QUOTED)
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join("\n")
}

/// An error in words that no signature has may still name a path that is missing, or closed to the user. Only a probe can tell.
fn unrecognised(transcript: &Transcript, lower: &[String]) -> Option<Suspect> {
    let place = lower[..transcript.lines.len()]
        .iter()
        .rposition(|line| !transcript::is_wrap_up(line))?;
    // A program's last line may only sum up the one before.
    let is_it =
        |place: &usize| transcript::is_complaint(&lower[*place]) && lower[*place].contains(" /");
    let is_summary = transcript::is_complaint(&lower[place]) || lower[place].contains("exiting");
    let place = [place, place.saturating_sub(usize::from(is_summary))]
        .into_iter()
        .find(is_it)?;
    let line = &transcript.lines[place].text;
    (!transcript.has_timed_out).then(|| Suspect {
        place: Some(place),
        quotation: text::shorten(line, QUOTED),
        is_last_word: false,
        is_witnessed: false,
        needs_proof: true,
        ..Suspect::witnessed(PermissionDenied, "", line)
    })
}

fn place_of(suspect: &Suspect) -> usize {
    suspect.place.unwrap_or(0)
}

fn recognise(transcript: &Transcript, place: usize, line: &str, lower: &str) -> Option<Suspect> {
    let found = signatures::read(line).or_else(|| place_in_settings(line, lower))?;
    let problem = found.problem;
    let is_message = place == transcript.lines.len();
    // An action's own words say that much by themselves.
    if is_message
        && matches!(
            problem,
            ObjectMissing | DependencyMissing | SettingMissing | VersionUnsupported | UsageError
        )
    {
        return None;
    }
    let from = line.floor_char_boundary(found.start.saturating_sub(QUOTED / 2));
    let from = if line.len() > QUOTED { from } else { 0 };
    let cut = if from > 0 { "…" } else { "" };
    Some(Suspect {
        problem,
        subject: found.subject.to_owned(),
        place: Some(place),
        line: line.to_owned(),
        quotation: format!("{cut}{}", text::shorten(line[from..].trim(), QUOTED)),
        is_last_word: false,
        is_witnessed: match is_message {
            true => !lower.contains("exit code"),
            false => {
                lower.contains("curl: (")
                    && own_exit_code(lower) == transcript.exit_code
                    && !transcript.calls_of("curl").is_empty()
            }
        },
        needs_proof: !is_message && transcript.command.contains(line.trim()),
    })
}

/// Whatever a program says of a line in a file of settings, it does not like that line.
fn place_in_settings<'a>(line: &'a str, lower: &str) -> Option<signatures::Signature<'a>> {
    const ENDS: &str = ".conf .cfg .cnf .ini .toml .yaml .yml .json .rules .list _config Makefile";
    let (file, rest) = line
        .split_once(" line ")
        .filter(|(file, _)| !file.contains(':'))
        .or(line.split_once(':'))?;
    let file = subjects::bare(file.rsplit(' ').next()?);
    let is_settings = ENDS.split(' ').any(|end| file.ends_with(end));
    let has_number = rest.split([':', ' ']).next()?.parse::<u32>().is_ok();
    (is_settings && has_number && !transcript::is_wrap_up(lower) && !lower.contains("deprecat"))
        .then_some(signatures::Signature {
            problem: ConfigInvalid,
            row: "",
            subject: file,
            start: 0,
        })
}

/// The code with which the program that printed this line ends.
fn own_exit_code(lower: &str) -> Option<i32> {
    match lower.split_once("curl: (") {
        Some((_, rest)) => rest.split(')').next()?.parse().ok(),
        None => (lower.ends_with("not found") && lower.contains("sh: ")).then_some(127),
    }
}

/// True if all that follows the line only passes its failure on, false if that is in doubt, and `None` if the step got past it.
fn is_last_word(
    transcript: &Transcript,
    lower: &[String],
    found: &[Suspect],
    index: usize,
) -> Option<bool> {
    let suspect = &found[index];
    let place = place_of(suspect);
    let Some(line) = transcript.lines.get(place) else {
        return Some(true);
    };
    let speaker = transcript::speaker(&lower[place]);
    let subject = suspect.subject.to_ascii_lowercase();
    let mut after = &lower[place + 1..transcript.lines.len()];
    if transcript.has_timed_out {
        // A loop that meets the same error again and again is held up by it.
        let is_repeated = found[..index]
            .iter()
            .any(|earlier| earlier.problem == suspect.problem);
        if is_repeated && after.len() <= 4 {
            after = &[];
        }
        return after
            .iter()
            .all(|line| transcript::is_wrap_up(line))
            .then_some(is_repeated);
    }
    let is_ignored = after
        .first()
        .is_some_and(|next| next.ends_with("(ignored)"));
    if is_ignored || speaker.is_some_and(|name| flow::tolerates(transcript, name)) {
        return None;
    }
    // An error that no signature knows may be the cause of this one.
    let follows_another = place.checked_sub(1).is_some_and(|before| {
        speaker.is_some_and(|name| name.len() > 1 && name != "error" && name != "fatal")
            && transcript::speaker(&lower[before]) == speaker
            && transcript::is_complaint(&lower[before])
            && !transcript::is_warning(&lower[before])
            && signatures::read(&lower[before]).is_none()
    });
    let is_of_it = |later: &String| {
        transcript::is_wrap_up(later)
            || transcript::is_warning(later)
            || subject.len() > 2 && later.contains(&subject)
            || speaker.is_some() && transcript::speaker(later) == speaker
    };
    let own_code = own_exit_code(&lower[place]);
    let has_other_code = own_code.is_some() && own_code != transcript.exit_code;
    let has_its_code = own_code.is_some_and(|code| code > 1) && !has_other_code;
    let is_sure =
        !follows_another && (has_its_code || !flow::may_have_gone_on(transcript, speaker));
    match after.iter().rposition(|later| !is_of_it(later)) {
        None if after.is_empty() && has_other_code => {
            let is_of_script = !transcript.scripts.is_empty()
                && speaker.is_some_and(|name| transcript.command.contains(name));
            (is_of_script || own_code != Some(127) && transcript.command.contains("|| exit"))
                .then_some(false)
        }
        None => Some(is_sure),
        // What a program has written to stdout often comes last, when it ends.
        Some(_) if speaker.is_some_and(|name| transcript.ends_with(name)) => Some(is_sure),
        Some(last) if transcript::is_complaint(&after[last]) => Some(false),
        // A program may add advice, or flush its stdout. A message of the step's own shows that the step went on.
        Some(_) => {
            let strays = after
                .iter()
                .zip(&transcript.lines[place + 1..])
                .filter(|(later, _)| !is_of_it(later));
            let strays: Vec<&Line> = strays.map(|(_, later)| later).collect();
            let is_advice = strays.iter().all(|stray| stray.is_stderr && line.is_stderr);
            let is_own = |stray: &&Line| {
                transcript.has_printed(&stray.text) && !(is_advice && transcript.is_command_unknown)
            };
            let went_on = strays.iter().any(is_own) || strays.len() > MAX_STRAY_LINES && !is_advice;
            (!has_other_code && (own_code.is_some() || !went_on)).then_some(false)
        }
    }
}

/// Whether a failure to get something may end in an error that seems to be about something else.
fn stops_a_fetch(problem: Problem) -> bool {
    signatures::NETWORK.iter().any(|(own, _)| *own == problem)
        || matches!(
            problem,
            Unreachable
                | RepositoryKey
                | RepositoryInsecure
                | RepositoryDefinition
                | RepositoryStale
                | ClockBehind
                | DiskFull
                | VersionUnknown
                | VersionUnsupported
        )
}

/// Whether `cause`, that many lines earlier, would explain `symptom`.
fn leads_to(cause: Problem, symptom: Problem, distance: usize, is_warning: bool) -> bool {
    let is_local = matches!(
        cause,
        PermissionDenied
            | CommandNotFound
            | FileMissing
            | MountedReadOnly
            | WebPage
            | NotWhatIsExpected
    );
    let is_near = distance <= 3 && !is_warning;
    match symptom {
        _ if cause == symptom => false,
        _ if cause == ObjectMissing => false,
        UsageError if cause == NoAcl => true,
        ObjectMissing | DependencyMissing | SettingMissing => distance <= 6 && !is_warning,
        ModuleMissing => cause == UnsafeRights,
        PackageUnknown | VersionUnknown | RepositoryDefinition => {
            stops_a_fetch(cause) || is_local && is_near
        }
        RepositoryKey => {
            stops_a_fetch(cause) && cause != RepositoryDefinition || is_local && distance <= 8
        }
        PackageScript | ServiceFailed => distance <= 30 && !is_warning,
        Unreachable | Dropped | TlsRefused | HttpFailed | LoginMissing => {
            stops_a_fetch(cause) && distance <= 8
        }
        InputNeeded if cause == LoginMissing => distance <= 12,
        LoginRefused => distance <= 6,
        ConfigInvalid | Preflight | PackageLock | LockHeld | MountFailed | UsageError
        | InputNeeded | SyntaxError | NeedsPrivilege | SudoPassword => is_near,
        FileMissing | CommandNotFound | NotWhatIsExpected | WebPage | Checksum
        | PermissionDenied => {
            is_near
                && (stops_a_fetch(cause)
                    || is_local
                    || matches!(cause, WindowsText | NeedsBash | UserUnknown))
                || cause == WindowsText
        }
        _ => is_near && matches!(cause, WindowsText | WebPage),
    }
}
