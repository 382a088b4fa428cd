//! Why a node is not there, or not well.

use dialhome_shared::api::{Finding, Metric, Refused};
use dialhome_shared::facts::CloudInitStatus;
use dialhome_shared::metrics::Sample;
use dialhome_shared::units::{Span, Time};

use super::finding::{about, finding};
use super::machine;
use crate::domain::node::{CLOCK_SKEW, CLONE_SUSPECTED, Membership, Node};
use crate::domain::token::JoinToken;

const FLAPS: usize = 3;
const FLAPPING_WITHIN: Span = Span::seconds(600);
const ON_THE_MACHINE: &str = "its console and `dialhome-agent doctor` show why it cannot connect";

pub struct Evidence<'a> {
    pub node: &'a Node,
    pub latest: Option<&'a Metric>,
    /// Its figures, if they have lasted.
    pub state: Option<&'a Sample>,
    /// The newest token that holds its name.
    pub token: Option<&'a JoinToken>,
    /// The latest that may be of this machine.
    pub refusal: Option<&'a Refused>,
    pub now: Time,
    /// How far that is ahead of the wall clock.
    pub ahead: Span,
}

impl Evidence<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let node = self.node;
        if node.membership == Membership::Revoked {
            return Vec::new();
        }
        let since = node.last_seen_at.unwrap_or(node.created_at);
        let refused = self
            .refusal
            .filter(|refusal| !node.online && refusal.time >= since)
            .map(|refusal| turned_away(refusal, self.ahead));
        let absent = match node.membership {
            Membership::Expected if refused.is_some() => None,
            Membership::Expected => Some(self.never_dialled()),
            _ => node.connection.is_none().then(|| self.went_silent()),
        };
        let warned = |code: &str, summary: &str, advice: &str| {
            node.warnings
                .iter()
                .find(|warning| warning.code == code)
                .map(|warning| finding(code, summary, &warning.message, advice))
        };
        let clone = warned(
            CLONE_SUSPECTED,
            "A clone of a joined machine has dialled home",
            "Run `dialhome-agent seal` before you clone; `dialhome node approve` clears this",
        );
        let skew = warned(
            CLOCK_SKEW,
            "Its clock is wrong",
            "Turn on time sync there; dialhome tolerates a wrong clock, but TLS and package signatures do not",
        );
        let mut found: Vec<Finding> = [
            refused,
            absent,
            clone,
            skew,
            self.cloud_init(),
            self.flapping(),
            node.storage_problem.as_ref().filter(|_| node.online).map(|problem| {
                let advice = "Free space on the disk that holds the agent's state folder, or repair it; the agent resumes automatically";
                finding("agent_storage_failing", "Its agent cannot record work, or will soon be unable to", problem, advice)
            }),
        ]
        .into_iter()
        .flatten()
        .collect();
        if node.online {
            let filesystems = self
                .latest
                .iter()
                .flat_map(|latest| &latest.sample.filesystems);
            found.extend(filesystems.clone().filter_map(machine::read_only));
            found.extend(filesystems.filter_map(|filesystem| machine::exhausted(filesystem, 99.0)));
            let present = |strain: Finding| Finding {
                summary: strain.summary.replace(" was ", " is "),
                ..strain
            };
            found.extend(
                self.state
                    .map(machine::overload_findings)
                    .unwrap_or_default()
                    .into_iter()
                    .map(present),
            );
        }
        about(&node.name, None, found)
    }

    fn ago(&self, time: Time) -> String {
        format!(
            "{} ({} ago)",
            time.on_clock(self.ahead),
            self.now.since(time).rounded()
        )
    }

    fn never_dialled(&self) -> Finding {
        let token = self
            .token
            .map(|join_token| {
                format!(
                    "; token {} is {}",
                    join_token.id,
                    join_token.info(self.now).status
                )
            })
            .unwrap_or_default();
        let (fetch, advice) = match self
            .token
            .and_then(|join_token| join_token.fetched.as_ref())
        {
            Some((time, address)) => (
                format!(
                    "its agent was downloaded from {address} at {}",
                    self.ago(*time)
                ),
                format!(
                    "It has booted and can reach the server, so the install or the connection failed: {ON_THE_MACHINE}"
                ),
            ),
            None => (
                "its agent has not been downloaded; that is normal if the image already has the agent"
                    .to_owned(),
                format!(
                    "Check that it has booted, with the boot document, and has a route to the server; {ON_THE_MACHINE}"
                ),
            ),
        };
        finding(
            "never_dialled",
            "It is expected, and has never dialled home",
            format!(
                "expected since {}{token}\n{fetch}",
                self.ago(self.node.created_at)
            ),
            advice,
        )
    }

    fn went_silent(&self) -> Finding {
        let (summary, how, advice) = match &self.node.history.disconnect {
            Some(disconnect) if disconnect.is_clean => (
                "It shut down cleanly, and has not come back",
                "its agent was told to stop, as at a shutdown, and disconnected cleanly".to_owned(),
                "Start the machine or its agent; if it is gone for good, `dialhome node remove` it"
                    .to_owned(),
            ),
            Some(disconnect) => (
                "It went silent without shutting down",
                format!("it did not shut down cleanly: {}", disconnect.cause),
                format!("It lost power, crashed, or lost its network; {ON_THE_MACHINE}"),
            ),
            None => (
                "It has not come back since the server restarted",
                "whether it shut down cleanly is not known".to_owned(),
                format!("Nodes redial within a minute; after that, {ON_THE_MACHINE}"),
            ),
        };
        let heard = self.ago(self.node.last_seen_at.unwrap_or(self.node.created_at));
        let figures = self
            .latest
            .map(|latest| format!("\nits last metrics: {}", machine::figures(&latest.sample)));
        finding(
            "went_silent",
            summary,
            format!(
                "last heard at {heard}; {how}{}",
                figures.unwrap_or_default()
            ),
            advice,
        )
    }

    fn cloud_init(&self) -> Option<Finding> {
        let state = self
            .node
            .facts
            .parse()
            .cloud_init
            .filter(|state| state.status == CloudInitStatus::Error)?;
        let advice = if state.has_died() {
            "The rest of the user-data may not have run; `journalctl -b -u 'cloud-*'` on the node says what ended it"
        } else {
            "Fix the user-data; /var/log/cloud-init-output.log on the node has the rest"
        };
        Some(finding(
            "cloud_init_failed",
            "cloud-init failed in this boot",
            state.errors.join("\n"),
            advice,
        ))
    }

    fn flapping(&self) -> Option<Finding> {
        let drops = &self.node.history.drops;
        let recent = drops
            .iter()
            .filter(|time| self.now.since(**time) <= FLAPPING_WITHIN)
            .count();
        let last = self.node.history.last_drop.as_deref().unwrap_or_default();
        (recent >= FLAPS).then(|| {
            let advice = "Look for a proxy or firewall that ends long connections, an address conflict, or an agent that keeps being killed";
            finding("link_flapping", "Its connection keeps dropping", format!("it dropped {recent} times in {FLAPPING_WITHIN}; the last time: {last}"), advice)
        })
    }
}

pub const NO_AGENT_CODE: &str = "no_agent";
pub const NO_AGENT_ADVICE: &str = "There are agents for x86_64 and aarch64: start the server with --agent FILE for each, and bootstrap again";

pub fn turned_away(refused: &Refused, ahead: Span) -> Finding {
    let Refused {
        time,
        address,
        message,
        code,
    } = refused;
    let evidence =
        |message: &str| format!("at {}, from {address}: {message}", time.on_clock(ahead));
    if code == NO_AGENT_CODE {
        return finding(
            "never_dialled",
            "It has booted, but the server had no agent for its architecture",
            evidence(message.trim_end_matches(NO_AGENT_ADVICE).trim_end()),
            NO_AGENT_ADVICE,
        );
    }
    finding(
        "token_refused",
        "It dialled home, and its token was refused",
        evidence(message),
        "Give the machine a valid token; a running agent picks up a new token in its settings",
    )
}
