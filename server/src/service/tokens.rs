//! Making, listing and revoking join tokens.

use std::sync::Arc;

use dialhome_shared::api::{ExpectedNode, NewToken, Page, TokenInfo};
use dialhome_shared::id::Sha256;
use dialhome_shared::name::NODE_ID_PREFIX;
use dialhome_shared::token::Token;
use dialhome_shared::units::Span;

use super::audit::{Actor, AuditEvent};
use super::caller::Caller;
use super::confinement::check_gain;
use super::database::Database;
use super::error::{Error, Result};
use super::paging::Paging;
use super::random::{new_id, random};
use super::settings::Settings;
use super::{lookup, removal};
use crate::clock::now;
use crate::domain::access::Need;
use crate::domain::node::{Departure, Membership, Node};
use crate::domain::token::{self, JoinToken};
use crate::store::{Db, jobs, nodes, tokens};

pub struct Tokens {
    pub(super) database: Arc<Database>,
    pub(super) settings: Arc<Settings>,
}

impl Tokens {
    pub async fn create_token(&self, caller: &Caller, terms: NewToken) -> Result<TokenInfo> {
        token::check_terms(&terms).map_err(Error::BadRequest)?;
        let pin = self.settings.pin;
        let behind_proxy = self.settings.roots.is_some();
        let token = Token {
            id: random()?,
            secret: random()?,
            pin,
            behind_proxy,
        };
        let mut db = self.database.write().await?;
        let created_at = now();
        let expected = Node::expected(
            new_id(NODE_ID_PREFIX)?,
            terms.name.clone().unwrap_or_default(),
            terms.labels.clone(),
            created_at,
        );
        check_gain(&mut db, caller, None, &expected).await?;
        // Whoever holds the name by the time the token is used is put out of the fleet.
        if terms.replace {
            caller.needs(Need::Operate)?;
        }
        if let Some(name) = &terms.name {
            match nodes::find(&mut db, name).await? {
                None => {
                    nodes::save(&mut db, &expected).await?;
                    db.note_fleet_change(&expected.id);
                }
                // Its machine would be sent the work that waits for that node, or would put it out of the fleet.
                Some(holder) if holder.membership == Membership::Expected || terms.replace => {
                    caller.needs(Need::Operate).map_err(|error| {
                        Error::Forbidden(format!("the name {name} is taken: {error}"))
                    })?;
                    caller.confine(caller.operator.reaches(&holder), name)?;
                    let labels = if holder.membership == Membership::Expected {
                        let earlier = tokens::for_name(&mut db, name).await?;
                        token::labels_on_joining(&holder, &earlier, &token.id(), &terms.labels)
                    } else {
                        terms.labels.clone()
                    };
                    check_gain(&mut db, caller, Some(&holder), &Node { labels, ..expected })
                        .await?;
                }
                Some(_) => {
                    return Err(Error::Conflict(format!(
                        "there is already a node named {name}; if the machine is being rebuilt, add --replace"
                    )));
                }
            }
        }
        let secret_hash = Sha256::of(&token.secret);
        let join_token = JoinToken {
            id: token.id(),
            secret_hash,
            terms,
            scope: caller.scope().cloned(),
            used: 0,
            revoked: false,
            created_at,
            fetched: None,
        };
        tokens::insert(&mut db, &join_token).await?;
        let detail = format!(
            "{} {}",
            join_token.id,
            dialhome_shared::wire::to_json(&join_token.terms)
        );
        AuditEvent::new("token.create", detail)
            .on(join_token.terms.name.as_deref())
            .record(&mut db, caller)
            .await?;
        db.commit().await?;
        tracing::info!(token = join_token.id, "token created");
        Ok(TokenInfo {
            token: Some(token.to_string()),
            ..join_token.info(now())
        })
    }

    /// Anyone can say this, so it is noted only now and then, and only for a node that is expected.
    pub async fn note_download(&self, id: &str, from: std::net::IpAddr) -> Result<()> {
        let is_news = |join_token: &JoinToken| {
            join_token.terms.name.is_some()
                && join_token.used == 0
                && join_token
                    .fetched
                    .as_ref()
                    .is_none_or(|(time, _)| now().since(*time) > Span::seconds(10))
        };
        if tokens::get(&mut self.database.read().await?, id)
            .await?
            .filter(is_news)
            .is_none()
        {
            return Ok(());
        }
        let mut db = self.database.write().await?;
        if let Some(join_token) = tokens::get(&mut db, id).await? {
            tokens::update(
                &mut db,
                &JoinToken {
                    fetched: Some((now(), from.to_string())),
                    ..join_token
                },
            )
            .await?;
        }
        db.commit().await
    }

    pub async fn tokens(&self, caller: &Caller, paging: &Paging) -> Result<Page<TokenInfo>> {
        let rows = tokens::page(
            &mut self.database.read().await?,
            paging.number(i64::MAX)?,
            paging.reach(caller),
        )
        .await?;
        let Page { items, next } =
            paging.page_of_seen(caller, rows, |join_token| join_token.scope.as_ref());
        Ok(Page {
            items: items
                .iter()
                .map(|join_token| join_token.info(now()))
                .collect(),
            next,
        })
    }

    pub async fn token(&self, caller: &Caller, id: &str) -> Result<TokenInfo> {
        let mut db = self.database.read().await?;
        let join_token = find(&mut db, caller, id).await?;
        Ok(TokenInfo {
            removes: removed_with(&mut db, caller, &join_token).await?,
            ..join_token.info(now())
        })
    }

    /// Nodes that the token has let in stay. A node that only it was expecting goes.
    pub async fn revoke_token(&self, caller: &Caller, id: &str) -> Result<TokenInfo> {
        let mut db = self.database.write().await?;
        let mut join_token = find(&mut db, caller, id).await?;
        let removes = removed_with(&mut db, caller, &join_token).await?;
        removal::revoke_token(&mut db, &mut join_token, Actor::Operator(caller), None).await?;
        if let Some((mut node, all)) = expected_by(&mut db, &join_token).await? {
            if let Some(next) = all.iter().find(|other| other.is_active(now())) {
                node.labels = token::labels_on_joining(&node, &all, &next.id, &next.terms.labels);
                nodes::save(&mut db, &node).await?;
                db.note_fleet_change(&node.id);
            } else {
                removal::remove_node(
                    &mut db,
                    &node,
                    Actor::Operator(caller),
                    Departure::TokenRevoked,
                )
                .await?;
            }
        }
        db.commit().await?;
        tracing::info!(token = join_token.id, "token revoked");
        Ok(TokenInfo {
            removes,
            ..join_token.info(now())
        })
    }
}

async fn find(db: &mut Db, caller: &Caller, id: &str) -> Result<JoinToken> {
    let join_token = tokens::get(db, id).await?.ok_or_else(|| {
        Error::NotFound(
            "there is no token with that ID; `dialhome token list` shows them".to_owned(),
        )
    })?;
    caller.confine(
        caller.operator.covers(join_token.scope.as_ref()),
        format!("the token {id}"),
    )?;
    Ok(join_token)
}

/// The node that is expected under the token's name, and every token for that name.
async fn expected_by(
    db: &mut Db,
    join_token: &JoinToken,
) -> Result<Option<(Node, Vec<JoinToken>)>> {
    let Some(name) = &join_token.terms.name else {
        return Ok(None);
    };
    match nodes::find(db, name).await? {
        Some(node) if node.membership == Membership::Expected => {
            Ok(Some((node, tokens::for_name(db, name).await?)))
        }
        _ => Ok(None),
    }
}

/// What would go if the token were revoked now.
async fn removed_with(
    db: &mut Db,
    caller: &Caller,
    join_token: &JoinToken,
) -> Result<Option<ExpectedNode>> {
    let is_another = |other: &JoinToken| other.id != join_token.id && other.is_active(now());
    let expected = expected_by(db, join_token).await?;
    let Some((node, _)) = expected.filter(|(_, all)| !all.iter().any(is_another)) else {
        return Ok(None);
    };
    let mut runs = Vec::new();
    for job in jobs::open_on(db, &node.id).await? {
        let scope = lookup::run(db, &job.run).await?.options.scope;
        if caller.operator.covers(scope.as_ref()) && !runs.contains(&job.run) {
            runs.push(job.run);
        }
    }
    Ok(Some(ExpectedNode {
        node: node.name,
        runs,
    }))
}
