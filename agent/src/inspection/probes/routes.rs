//! `ip` says little of what the kernel has refused, but its own words and the node's routes do.

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::subjects;

use super::case::{Case, Probed, confirmed, suspected};

const MAX_INTERFACE_NAME: usize = 15;

pub fn refused(case: &Case) -> Option<Probed> {
    let scene = case.scene;
    let calls = scene.request.transcript.calls_of("ip");
    let words: Vec<&str> = calls.into_iter().flat_map(subjects::words).collect();
    let after = |word: &'static str| {
        let pairs = words
            .windows(2)
            .filter(move |pair| pair[0] == word && !pair[1].starts_with('-'));
        pairs.map(|pair| pair[1]).take(8)
    };
    let routes = |selector: &[&str]| scene.ask(&[&["ip", "route", "show"], selector].concat());
    if case.says("invalid gateway") {
        let is_off_link = |gateway: &&str| {
            routes(&["match", gateway, "scope", "link"]).is_some_and(|found| found.is_empty())
        };
        let gateway = after("via").find(is_off_link)?;
        let evidence = "that gateway is on none of the node's networks; bring its interface up with an address there, or add `onlink`";
        Some(confirmed(NoRoute, gateway, evidence.to_owned()))
    } else if case.says("rtnetlink answers: file exists") {
        // An earlier command of the step may have added it.
        after("add").find_map(|target| {
            let found = routes(&["exact", target]).filter(|found| !found.is_empty())?;
            Some(suspected(
                AlreadyExists,
                target,
                format!(
                    "the node has the route {}\n`ip route replace` is safe to repeat",
                    found.trim()
                ),
            ))
        })
    } else if case.says("policy validation") {
        let name = after("add")
            .chain(after("name"))
            .find(|name| name.len() > MAX_INTERFACE_NAME && !name.contains(['/', ':', '$']))?;
        Some(confirmed(
            UsageError,
            name,
            format!("an interface's name may have {MAX_INTERFACE_NAME} bytes"),
        ))
    } else {
        None
    }
}
