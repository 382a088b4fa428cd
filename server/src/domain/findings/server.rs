//! What is wrong with the server itself.

use dialhome_shared::api::Finding;
use dialhome_shared::text;
use dialhome_shared::units::{Size, Time};

use super::finding::{finding, suspicion};

/// Of the disk that holds a SQLite database, and of the server's open files.
const NEARLY_ALL_PERCENT: u64 = 90;
const AMPLE_BYTES: u64 = 2 << 30;

pub fn database(cause: &str) -> Finding {
    finding(
        "server_database_failing",
        "The server cannot write to its database",
        format!(
            "{cause}\nmeanwhile no work starts and no result is stored, and nodes keep what they have to report"
        ),
        "Repair the database or free space on its disk; the server's log has details, and the server resumes automatically",
    )
}

pub fn disk(free: u64, size: u64) -> Option<Finding> {
    (free < AMPLE_BYTES && is_nearly_all(size.saturating_sub(free), size)).then(|| {
        finding(
            "server_disk_low",
            "The server's disk is nearly full",
            format!(
                "{} of {} is free where the database is",
                Size(free),
                Size(size)
            ),
            "Free space or grow the disk, or shorten `metrics_detail` and `run_retention`",
        )
    })
}

pub fn open_files(nodes: u64, limit: u64) -> Option<Finding> {
    is_nearly_all(nodes, limit).then(|| {
        finding(
            "server_out_of_files",
            "The server is near its limit on open files",
            format!("it may open {limit}, and its {nodes} nodes take one each"),
            "Raise LimitNOFILE in its unit, or add a server",
        )
    })
}

fn is_nearly_all(part: u64, whole: u64) -> bool {
    whole > 0 && part.saturating_mul(100) >= whole.saturating_mul(NEARLY_ALL_PERCENT)
}

/// Most of a fleet does not go wrong by the same amount.
pub fn clock(skews_ms: &[i64]) -> Option<Finding> {
    let mut sorted = skews_ms.to_vec();
    sorted.sort_unstable();
    let middle = *sorted
        .get(sorted.len() / 2)
        .filter(|middle| middle.unsigned_abs() > 60_000)?;
    let agreeing = sorted
        .iter()
        .filter(|skew| skew.abs_diff(middle) <= 5000)
        .count();
    (agreeing >= 3 && agreeing * 2 > sorted.len()).then(|| {
        let way = if middle > 0 { "ahead of" } else { "behind" };
        let by = dialhome_shared::units::Span(middle.unsigned_abs()).rounded();
        suspicion(finding(
            "server_clock_wrong",
            "The server's own clock is wrong",
            format!(
                "{agreeing} of {} agree on a time that is {by} {way} the server's",
                text::count(sorted.len(), "online node")
            ),
            "Turn on time sync on the server; schedules fire by its clock",
        ))
    })
}

pub fn certificate(ends_at: Time, now: Time) -> Finding {
    let state = if ends_at <= now {
        "has expired"
    } else {
        "is about to expire"
    };
    finding(
        "server_certificate_expiring",
        format!("The server's own certificate {state}"),
        format!("it is valid until {ends_at}"),
        "Renew the files that --cert and --key name; browsers need it, while nodes and the CLI use the pin instead",
    )
}

pub fn peer(url: &str, cause: &str) -> Finding {
    finding(
        "server_unreachable",
        format!("This server cannot reach the server at {url}"),
        format!("{cause}\nshells, copies and forwards to that server's nodes fail from here"),
        "If that server runs, check its `peer_url` and the firewall between the two",
    )
}

pub fn webhook(waiting: u64, since: Time, cause: &str) -> Finding {
    finding(
        "webhook_failing",
        "Calls to a webhook fail",
        format!(
            "{cause}\n{} to be tried again, the oldest from {since}",
            text::count(waiting as usize, "call")
        ),
        "Fix the receiver, or its address in server.toml; each call is tried for 24 h",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_blamed_only_if_most_nodes_agree_against_it() {
        assert!(clock(&[3_600_000, 3_600_100, 3_599_000, 0]).is_some());
        for skews in [
            &[3_600_000, 3_600_000][..],
            &[3_600_000, 0, 0],
            &[100_000, 900_000, 5_000_000],
            &[],
        ] {
            assert!(clock(skews).is_none(), "{skews:?}");
        }
    }
}
