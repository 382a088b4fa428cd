//! The fleet at a glance: its trouble, its drift, and whom a selector reaches.

use std::collections::BTreeMap;

use dialhome_shared::api::{
    DriftOverview, DriftedNode, NodeStatus, NodeSummary, Order, Overview, Page, PlanDrift, Reach,
    ReachGroup,
};
use dialhome_shared::selector::Selector;

use super::Nodes;
use crate::clock::now;
use crate::domain::findings;
use crate::service::caller::Caller;
use crate::service::error::Result;
use crate::service::paging::Paging;
use crate::service::why::stored::{self, Subject};
use crate::service::why::waits;
use crate::service::{drift, lookup};

const NAMES_OF_A_GROUP: usize = 10;

impl Nodes {
    async fn summarise(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        after: &str,
        limit: usize,
    ) -> Result<Vec<NodeSummary>> {
        let readings = self.readings(caller, selector, after, limit, false).await?;
        let subjects = Vec::from_iter(readings.iter().map(|(node, latest)| Subject {
            node,
            latest: latest.as_ref().map(|(metric, _)| metric),
            token: None,
        }));
        let mut db = self.database.read().await?;
        let all = stored::findings(&mut db, &subjects).await?;
        let stalled = waits::plans_with_lost_picks(&mut db, caller).await?;
        let mut summaries = Vec::new();
        for ((node, latest), mut found) in readings.into_iter().zip(all) {
            found.extend(waits::of_node(&mut db, &stalled, &node).await?);
            let found = findings::sort_and_merge(found).into_iter();
            summaries.push(NodeSummary {
                node: node.view(now()),
                latest: latest.map(|(metric, _)| metric),
                trouble: found.map(|finding| finding.code).collect(),
            });
        }
        Ok(summaries)
    }

    pub async fn summaries(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        paging: &Paging,
    ) -> Result<Page<NodeSummary>> {
        let after = paging.after.as_deref().unwrap_or_default();
        let all = self.summarise(caller, selector, after, paging.limit + 1);
        Ok(paging.page(
            all.await?
                .into_iter()
                .map(|one| (one.node.name.clone(), one)),
        ))
    }

    pub async fn overview(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        order: Option<Order>,
        limit: usize,
    ) -> Result<Overview> {
        let mut items = self.summarise(caller, selector, "", usize::MAX).await?;
        match order {
            Some(order) => order.sort(&mut items),
            None => items.sort_by_cached_key(|summary| {
                (
                    summary.node.status == NodeStatus::Revoked,
                    !summary.needs_attention(),
                )
            }),
        }
        let count =
            |is_one: fn(&NodeSummary) -> bool| items.iter().filter(|one| is_one(one)).count();
        let counts = Overview {
            total: items.len(),
            online: count(|one| one.node.status == NodeStatus::Online),
            revoked: count(|one| one.node.status == NodeStatus::Revoked),
            troubled: count(NodeSummary::needs_attention),
            items: Vec::new(),
        };
        items.truncate(limit);
        Ok(Overview { items, ..counts })
    }

    /// By the rule that a run itself goes by.
    pub async fn reach(
        &self,
        caller: &Caller,
        selector: &Selector,
        only_online: bool,
    ) -> Result<Reach> {
        let mut db = self.database.read().await?;
        let mut warnings = lookup::check_for_slips(&mut db, caller, selector).await?;
        let all = lookup::select(&mut db, Some(selector), caller.scope(), "", usize::MAX).await?;
        if all.is_empty() {
            let advice = lookup::advice(&mut db, caller, selector).await?;
            warnings.push(format!("no node matches `{selector}`; {advice}"));
        }
        let group = |status| {
            let nodes = Vec::from_iter(all.iter().filter(|node| node.status() == status));
            Some(ReachGroup {
                status,
                reached: nodes.first()?.takes_work(selector, only_online),
                count: nodes.len(),
                names: Vec::from_iter(
                    nodes
                        .iter()
                        .take(NAMES_OF_A_GROUP)
                        .map(|node| node.name.clone()),
                ),
            })
        };
        use NodeStatus::{Expected, Offline, Online, Revoked, Unapproved};
        let statuses = [Online, Offline, Expected, Unapproved, Revoked];
        Ok(Reach {
            groups: statuses.into_iter().filter_map(group).collect(),
            warnings,
        })
    }

    pub async fn drift(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        limit: usize,
    ) -> Result<DriftOverview> {
        let mut db = self.database.read().await?;
        let mut nodes = lookup::list(&mut db, caller, selector, "", usize::MAX).await?;
        drift::add_to(&mut db, caller, &mut nodes).await?;
        let mut plans: BTreeMap<String, PlanDrift> = BTreeMap::new();
        let mut items = Vec::new();
        for node in nodes {
            for verdict in node.drift {
                let plan = plans.entry(verdict.plan.clone()).or_default();
                if verdict.checked_at >= plan.checked_at {
                    plan.plan.clone_from(&verdict.plan);
                    plan.run.clone_from(&verdict.run);
                    plan.checked_at = verdict.checked_at;
                }
                match verdict.differs {
                    Some(false) => plan.same += 1,
                    Some(true) => plan.differs += 1,
                    None => plan.unknown += 1,
                }
                items.extend((verdict.differs != Some(false)).then(|| DriftedNode {
                    node: node.name.clone(),
                    node_id: node.id.clone(),
                    verdict,
                }));
            }
        }
        items.sort_by_key(|item| item.verdict.differs.is_none());
        items.truncate(limit);
        Ok(DriftOverview {
            plans: plans.into_values().collect(),
            items,
        })
    }
}
