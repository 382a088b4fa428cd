//! The findings about nodes that need no word with them. The fleet's list and `why` both come from here, and so agree.

use dialhome_shared::api::{Finding, Metric};
use dialhome_shared::metrics::Sample;
use dialhome_shared::units::{Span, Time};

use crate::clock::{self, now};
use crate::domain::block::Block;
use crate::domain::findings::{self, machine};
use crate::domain::node::Node;
use crate::domain::series;
use crate::domain::token::JoinToken;
use crate::service::error::Result;
use crate::store::{self, Db, metrics};

/// How long figures must last to count as the machine's state.
pub(super) const LASTING: Span = Span::seconds(9);
/// A sample from before a longer gap cannot show that anything has lasted.
const RECENT: Span = Span::seconds(120);

pub struct Subject<'a> {
    pub node: &'a Node,
    pub latest: Option<&'a Metric>,
    /// The newest that holds its name. It adds evidence, and never a finding.
    pub token: Option<&'a JoinToken>,
}

impl Subject<'_> {
    /// A machine that has room now is not overloaded, whatever it was a moment ago.
    fn may_be_overloaded(&self) -> bool {
        let is_tight = |sample: &Sample| {
            !machine::has_room(sample) || !machine::overload_findings(sample).is_empty()
        };
        self.node.online && self.latest.is_some_and(|latest| is_tight(&latest.sample))
    }
}

/// For each subject in turn. A fleet takes few queries.
pub async fn findings(db: &mut Db, subjects: &[Subject<'_>]) -> Result<Vec<Vec<Finding>>> {
    let absent = subjects.iter().filter(|subject| !subject.node.online);
    let refusals = store::latest_refusals(db, absent.map(|subject| &subject.node.name)).await?;
    let busy = subjects.iter().filter(|one| one.may_be_overloaded());
    let newest = metrics::recent(db, busy.map(|subject| &subject.node.id)).await?;

    let mut all = Vec::new();
    for Subject {
        node,
        latest,
        token,
    } in subjects
    {
        let state = match (newest.get(&node.id), latest) {
            (Some(newest), Some(latest)) => {
                let mut recent = Block::read(newest.block.bytes());
                recent.retain(|metric| metric.time > latest.time.minus(RECENT));
                match series::sustained(&recent, LASTING) {
                    None => sustained(db, node, latest.time).await?,
                    state => state,
                }
            }
            _ => None,
        };
        let evidence = findings::node::Evidence {
            node,
            latest: *latest,
            state: state.as_ref(),
            token: *token,
            refusal: refusals.get(&node.name),
            now: now(),
            ahead: clock::ahead(),
        };
        all.push(evidence.findings());
    }
    Ok(all)
}

/// The figures that have lasted up to the sample taken at `latest`.
pub(super) async fn sustained(db: &mut Db, node: &Node, latest: Time) -> Result<Option<Sample>> {
    let since = latest.minus(RECENT);
    let (recent, _) = metrics::between(db, &node.id, since, Time(i64::MAX), 20).await?;
    Ok(series::sustained(&recent, LASTING))
}

pub(super) async fn latest(db: &mut Db, node: &Node) -> Result<Option<Metric>> {
    let mut found = metrics::latest(db, &node.name, &node.name, false).await?;
    Ok(found.remove(&node.id).map(|(latest, _)| latest))
}
