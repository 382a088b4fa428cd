//! Finds the nodes, runs and steps that a request names, or says what it may have meant.

use dialhome_shared::selector::Selector;
use dialhome_shared::{name, text};

use super::caller::Caller;
use super::database::{Database, no_such_run};
use super::error::{Error, Result};
use crate::domain::job::Job;
use crate::domain::node::Node;
use crate::domain::run::Run;
use crate::store::{Db, jobs, nodes, runs};

const SCAN_ROWS: usize = 1000;

/// Up to `limit` matching nodes, by name.
pub async fn select(
    db: &mut Db,
    selector: Option<&Selector>,
    scope: Option<&Selector>,
    after: &str,
    limit: usize,
) -> Result<Vec<Node>> {
    if let Some(literal) = selector
        .and_then(Selector::literal)
        .filter(|_| after.is_empty())
    {
        return Ok(nodes::find(db, literal)
            .await?
            .into_iter()
            .filter(|node| node.is_in(scope))
            .collect());
    }
    let mut found = Vec::new();
    let mut after = after.to_owned();
    while found.len() < limit {
        let rows = if selector.or(scope).is_some() {
            SCAN_ROWS
        } else {
            SCAN_ROWS.min(limit - found.len())
        };
        let batch = nodes::page(db, &after, rows).await?;
        let Some(last) = batch.last() else { break };
        let is_last = batch.len() < rows;
        after = last.name.clone();
        found.extend(batch.into_iter().filter(|node| {
            node.is_in(scope) && selector.is_none_or(|selector| node.matches(selector))
        }));
        if is_last {
            break;
        }
    }
    found.truncate(limit);
    Ok(found)
}

/// What a selector that matches nothing may have meant.
pub async fn advice(db: &mut Db, caller: &Caller, selector: &Selector) -> Result<String> {
    let all = select(db, None, caller.scope(), "", usize::MAX).await?;
    let labels = all
        .iter()
        .flat_map(|node| &node.labels)
        .map(|(key, value)| format!("{key}={value}"));
    let labels: Vec<String> = labels
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect();
    Ok(selector.advice(
        &all.into_iter().map(|node| node.name).collect::<Vec<_>>(),
        &labels,
    ))
}

pub async fn node(db: &mut Db, caller: &Caller, name_or_id: &str) -> Result<Node> {
    if let Some(node) = nodes::find(db, name_or_id).await? {
        return caller
            .confine(caller.operator.reaches(&node), name_or_id)
            .map(|()| node);
    }
    let advice = match name_or_id.parse::<Selector>() {
        Ok(selector) if selector.literal().is_some() => {
            let all = select(db, None, caller.scope(), "", usize::MAX).await?;
            selector.advice(
                &all.into_iter().map(|node| node.name).collect::<Vec<_>>(),
                &[],
            )
        }
        _ => "give one node's name or ID".to_owned(),
    };
    Err(Error::NotFound(format!(
        "there is no node `{}`; {advice}",
        text::shorten(name_or_id, 80)
    )))
}

/// Refuses a `KEY!=VALUE` that is a slip, and so would leave out no node. Gives warnings of the doubtful ones.
pub async fn check_for_slips(
    db: &mut Db,
    caller: &Caller,
    selector: &Selector,
) -> Result<Vec<String>> {
    if !selector.can_hide_a_slip() {
        return Ok(Vec::new());
    }
    let fleet = select(db, None, caller.scope(), "", usize::MAX).await?;
    selector
        .check_for_slips(&fleet.iter().map(Node::candidate).collect::<Vec<_>>())
        .map_err(Error::BadRequest)
}

/// One page of a list that the caller has asked for. The selector is checked with the first.
pub async fn list(
    db: &mut Db,
    caller: &Caller,
    selector: Option<&Selector>,
    after: &str,
    limit: usize,
) -> Result<Vec<Node>> {
    if let Some(selector) = selector.filter(|_| after.is_empty()) {
        check_for_slips(db, caller, selector).await?;
    }
    select(db, selector, caller.scope(), after, limit).await
}

pub async fn run(db: &mut Db, id: &str) -> Result<Run> {
    Ok(runs::get(db, id).await?.ok_or_else(|| no_such_run(id))?.0)
}

/// The ID of the run that a word names: an ID, the start of one, or `last`.
pub async fn run_id(database: &Database, caller: &Caller, word: &str) -> Result<String> {
    if word == "last" {
        let operator = &caller.operator.name;
        let last = runs::last_by(&mut database.read().await?, operator).await?;
        return last.ok_or_else(|| {
            Error::NotFound(format!(
                "{operator} has started no run that is still kept; `dialhome runs` lists everyone's runs"
            ))
        });
    }
    let Some(digits) = name::start_of_run_id(word) else {
        return Ok(word.to_owned());
    };
    let mut found = runs::with_prefix(
        &mut database.read().await?,
        &format!("{}{digits}", name::RUN_ID_PREFIX),
        SCAN_ROWS,
    )
    .await?;
    found.retain(|run| caller.operator.covers(run.options.scope.as_ref()));
    let ids: Vec<String> = found.into_iter().map(|run| run.id).collect();
    match &ids[..] {
        [] => Err(no_such_run(word)),
        [only] => Ok(only.clone()),
        _ => Err(Error::BadRequest(format!(
            "`{word}` is the start of several runs' IDs: {}",
            text::some_names(&ids)
        ))),
    }
}

/// The ID of one of a run's nodes.
pub async fn node_in_run(db: &mut Db, run: &str, node: &str) -> Result<String> {
    match jobs::node_in_run(db, run, node).await? {
        Some(id) => Ok(id),
        None => Err(not_among("node", node, &jobs::node_names(db, run).await?)),
    }
}

/// Its job and its place.
pub async fn step(db: &mut Db, id: &str, node: &str, number: u32) -> Result<(Job, u32)> {
    let run = run(db, id).await?;
    let place = place_of(&run, number)?;
    let node = node_in_run(db, id, node).await?;
    let job = jobs::of_member(db, id, &node)
        .await?
        .into_iter()
        .find(|job| run.places_of(job).contains(&place));
    Ok((
        job.ok_or_else(|| {
            Error::NotFound(format!("step {number} is not one of that node's steps"))
        })?,
        place,
    ))
}

pub fn not_among(kind: &str, word: &str, known: &[String]) -> Error {
    let advice = text::suggest(word, &known.iter().map(String::as_str).collect::<Vec<_>>());
    Error::NotFound(format!(
        "the run has no {kind} `{}`; {advice}",
        text::shorten(word, 80)
    ))
}

pub fn place_of(run: &Run, number: u32) -> Result<u32> {
    let total = run
        .stages
        .iter()
        .map(|stage| stage.plan.end())
        .max()
        .unwrap_or(0);
    let place = number.checked_sub(1).filter(|place| *place < total);
    place.ok_or_else(|| Error::NotFound(format!("the run's steps are numbered 1 to {total}")))
}
