//! Join tokens: what may be asked for, and whom one lets in.

use std::net::IpAddr;

use dialhome_shared::api::{NewToken, TokenInfo};
use dialhome_shared::id::Sha256;
use dialhome_shared::name::{self, Labels};
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{Refusal, RefusalCode};
use ipnet::IpNet;

use super::node::Node;

#[derive(Clone, Debug)]
pub struct JoinToken {
    pub id: String,
    pub secret_hash: Sha256,
    pub terms: NewToken,
    /// Of the key that made it.
    pub scope: Option<dialhome_shared::selector::Selector>,
    pub used: u32,
    pub revoked: bool,
    pub created_at: Time,
    /// When and from where its boot document last downloaded an agent.
    pub fetched: Option<(Time, String)>,
}

pub fn check_terms(terms: &NewToken) -> Result<(), String> {
    name::check_labels(&terms.labels)?;
    terms.name.as_deref().map_or(Ok(()), name::check_name)?;
    if let Some(bad) = terms.from.iter().find(|text| network(text).is_none()) {
        return Err(format!(
            "`{bad}` is not a network; write it like 10.0.0.0/8"
        ));
    }
    let problem = match terms {
        NewToken { uses: Some(0), .. } => "a token needs at least one use",
        NewToken {
            ttl: Some(Span(0)), ..
        } => "a token's lifetime must be above zero",
        NewToken {
            replace: true,
            name: None,
            ..
        } => "`replace` needs the name to take over",
        NewToken {
            name: Some(_),
            uses,
            replace: false,
            ..
        } if *uses != Some(1) => "a name belongs to one node, so a token with a name has one use",
        _ => return Ok(()),
    };
    Err(problem.to_owned())
}

/// The labels of an expected node once it joins with the token `used`, which has the labels `own`.
/// `tokens` are all that were made for its name, oldest first. Of the labels that it has been shown
/// with, it keeps only those that no token gave it, but an operator.
pub fn labels_on_joining(
    expected: &Node,
    tokens: &[JoinToken],
    used: &str,
    own: &Labels,
) -> Labels {
    let tokens = tokens
        .iter()
        .filter(|token| token.created_at >= expected.created_at);
    let mut labels = expected.labels.clone();
    // It has had the first one's labels all along, so an operator's changes to them stand.
    if tokens.clone().next().is_none_or(|first| first.id != used) {
        labels.retain(|key, value| {
            !tokens
                .clone()
                .any(|token| token.terms.labels.get(key) == Some(value))
        });
        labels.extend(own.clone());
    }
    labels
}

/// Those of a name's `tokens`, oldest first, that must let nobody in once `used` has taken the name.
/// Only a later one that may replace its holder stays good: it is there for the next rebuild.
pub fn rivals(tokens: Vec<JoinToken>, used: &str, now: Time) -> Vec<JoinToken> {
    let place = tokens
        .iter()
        .position(|token| token.id == used)
        .unwrap_or(tokens.len());
    let is_rival = |(index, token): &(usize, JoinToken)| {
        token.is_active(now) && (*index < place || (*index > place && !token.terms.replace))
    };
    tokens
        .into_iter()
        .enumerate()
        .filter(is_rival)
        .map(|(_, token)| token)
        .collect()
}

fn network(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

impl JoinToken {
    pub fn expires_at(&self) -> Option<Time> {
        self.terms.ttl.map(|ttl| self.created_at.plus(ttl))
    }

    /// Why the token lets nobody in, with its status for listings.
    fn obstacle(&self, now: Time, ahead: Span) -> Option<(&'static str, RefusalCode, String)> {
        if self.revoked {
            return Some((
                "revoked",
                RefusalCode::TokenRevoked,
                "was revoked".to_owned(),
            ));
        }
        if let Some(uses) = self.terms.uses.filter(|uses| self.used >= *uses) {
            let uses = dialhome_shared::text::count(uses as usize, "use");
            return Some((
                "spent",
                RefusalCode::TokenSpent,
                format!("is spent: it was valid for {uses}"),
            ));
        }
        let expired = self.expires_at().filter(|expiry| *expiry <= now)?;
        Some((
            "expired",
            RefusalCode::TokenExpired,
            format!("expired at {}", expired.on_clock(ahead)),
        ))
    }

    pub fn is_active(&self, now: Time) -> bool {
        self.obstacle(now, Span(0)).is_none()
    }

    /// `ahead` is how far `now` is ahead of the wall clock.
    pub fn admits(&self, from: IpAddr, now: Time, ahead: Span) -> Result<(), Refusal> {
        let allowed = &self.terms.from;
        let (code, cause) = match self.obstacle(now, ahead) {
            Some((_, code, cause)) => (code, cause),
            None if allowed.is_empty()
                || allowed
                    .iter()
                    .filter_map(|text| network(text))
                    .any(|net| net.contains(&from)) =>
            {
                return Ok(());
            }
            None => (
                RefusalCode::TokenAddress,
                format!("may not be used from the address {from}"),
            ),
        };
        Err(Refusal {
            code,
            message: format!(
                "token {} {cause}; make a new one with `dialhome token create`",
                self.id
            ),
        })
    }

    pub fn info(&self, now: Time) -> TokenInfo {
        TokenInfo {
            id: self.id.clone(),
            status: self
                .obstacle(now, Span(0))
                .map_or("active", |(status, ..)| status)
                .to_owned(),
            used: self.used,
            created_at: self.created_at,
            expires_at: self.expires_at(),
            terms: self.terms.clone(),
            token: None,
            removes: None,
        }
    }
}
