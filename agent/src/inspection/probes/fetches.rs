//! A download that has failed without a word shows only later, as a file that is damaged or missing.

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::{always_runs, subjects};

use super::case::{Case, Probed};
use super::network;
use super::requests::{fetches, has_flag, takes_another_way};

/// What is wrong with a URL that the step has fetched, if its tool would not have said so.
pub fn failed_before(case: &Case) -> Option<Probed> {
    let transcript = &case.scene.request.transcript;
    let files: Vec<&str> = case
        .written_paths()
        .into_iter()
        .filter_map(|path| path.rsplit('/').next())
        .collect();
    let mut calls = fetches(case);
    let is_alone = calls.len() == 1;
    calls.retain(|call| {
        always_runs(transcript, call) && !takes_another_way(call) && !call.contains("||")
    });
    for call in calls.into_iter().take(3) {
        let is_piped = call.contains('|');
        let is_its_file = files
            .iter()
            .any(|name| name.len() > 2 && call.contains(name));
        let may_follow = match case.suspect.problem {
            NotWhatIsExpected | WebPage | Checksum => {
                is_its_file || is_piped || is_alone && !transcript.ends_with(&call[..4])
            }
            SyntaxError | RepositoryKey | ConfigInvalid => is_its_file || is_piped,
            FileMissing | RepositoryDefinition | WrongArchitecture => is_its_file,
            _ => false,
        };
        let url = subjects::endpoints(call)
            .into_iter()
            .find(|url| !url.scheme.is_empty());
        let Some(mut fault) = url
            .filter(|_| may_follow)
            .and_then(|url| network::fault_of(case, &url))
        else {
            continue;
        };
        let is_curl = call.starts_with("curl");
        let is_quiet = match is_curl {
            true => has_flag(call, 's', "--silent") && !has_flag(call, 'S', "--show-error"),
            false => has_flag(call, 'q', "--quiet"),
        };
        fault.evidence += match fault.problem {
            Redirected if is_curl && !has_flag(call, 'L', "--location") => {
                "\ncurl takes that answer for the file, unless it has -L"
            }
            Redirected => continue,
            _ if fault.problem.code() == HttpFailed.code()
                && is_curl
                && !has_flag(call, 'f', "--fail") =>
            {
                "\ncurl takes that answer for the file, unless it has -f"
            }
            _ if is_quiet => "\nthe step fetches it with a flag that hides errors",
            _ => continue,
        };
        return Some(Ok(fault));
    }
    None
}
