//! Decides whether a machine with a new key may join, and which node it becomes.

use std::net::IpAddr;

use dialhome_shared::id::Sha256;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{Hello, Refusal, RefusalCode};

use super::node::{CLONE_SUSPECTED, Membership, NAME_CLASH, Node};
use super::token::{self, JoinToken};

/// Where a request came from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub address: IpAddr,
    /// Why that may be a proxy's address rather than the client's, in words that follow it.
    pub doubt: Option<&'static str>,
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        Self { address, doubt: None }
    }
}

/// A machine that asks to join.
pub struct Applicant<'a> {
    pub hello: &'a Hello,
    /// It has proved that it holds this one.
    pub key: &'a str,
    pub origin: Origin,
    pub now: Time,
    /// How far `now` is ahead of the wall clock.
    pub ahead: Span,
}

/// All that joining may read.
#[derive(Default)]
pub struct Loaded {
    /// The token whose ID the hello gives.
    pub token: Option<JoinToken>,
    /// The node that has the [wanted name](wanted_name), and all the tokens that were made for that name, oldest first.
    pub name_holder: Option<Node>,
    pub name_tokens: Vec<JoinToken>,
    /// The node that the machine says it is a clone of.
    pub original: Option<Node>,
}

pub struct Joined {
    pub node: Node,
    /// With this use counted.
    pub token: JoinToken,
    /// The node that it takes the name from, which is to be revoked.
    pub replaced: Option<Node>,
    /// The other tokens for its name, which are to be revoked.
    pub rival_tokens: Vec<JoinToken>,
}

pub fn wanted_name<'a>(hello: &'a Hello, token: Option<&'a JoinToken>) -> &'a str {
    token.and_then(|token| token.terms.name.as_deref()).unwrap_or(&hello.name)
}

/// Gives the stored token, if it lets this machine in.
pub fn check_token(applicant: &Applicant, stored: Option<JoinToken>) -> Result<JoinToken, Refusal> {
    let Applicant { hello, origin: Origin { address, doubt }, now, ahead, .. } = *applicant;
    let refuse = |code, message| Err(Refusal { code, message });
    let Some(given) = &hello.token else {
        let message = "the server does not know this node, which has no token; give it one from `dialhome token create`";
        return refuse(RefusalCode::NodeUnknown, message.to_owned());
    };
    let id = given.id();
    let Some(token) = stored.filter(|token| token.secret_hash == Sha256::of(&given.secret)) else {
        let message = format!(
            "token {id} is wrong: this server did not make it, or deleted it long after it was last good; check it for typing errors"
        );
        return refuse(RefusalCode::TokenUnknown, message);
    };
    if let Some(doubt) = doubt.filter(|_| !token.terms.from.is_empty() && token.is_active(now)) {
        let message = format!(
            "token {id} is only for some addresses, and this machine's is not known: {address} {doubt}"
        );
        return refuse(RefusalCode::TokenAddress, message);
    }
    token.admits(address, now, ahead).map(|()| token)
}

/// `new_id` is used unless the machine is a node that was expected.
pub fn join(applicant: &Applicant, loaded: Loaded, new_id: String) -> Result<Joined, Refusal> {
    let mut token = check_token(applicant, loaded.token)?;
    token.used = token.used.saturating_add(1);
    let terms = &token.terms;
    let wanted = wanted_name(applicant.hello, Some(&token));
    let mut node = Node::expected(new_id, wanted.to_owned(), terms.labels.clone(), applicant.now);
    node.name_trusted = terms.name.is_some();

    let mut replaced = None;
    match loaded.name_holder {
        None => {}
        Some(holder)
            if holder.membership == Membership::Expected
                && node.name_trusted
                && holder.is_in(token.scope.as_ref()) =>
        {
            let labels = token::labels_on_joining(&holder, &loaded.name_tokens, &token.id, &terms.labels);
            node = Node { labels, ..holder };
        }
        // A clone carries its original's token, but is not its rebuild.
        Some(holder)
            if terms.replace
                && holder.is_in(token.scope.as_ref())
                && applicant.hello.cloned_from.as_ref() != Some(&holder.id) =>
        {
            if terms.approval && holder.membership != Membership::Revoked {
                node.wait_to_replace(wanted, &token.id);
            } else {
                replaced = Some(holder);
            }
        }
        Some(_) => {
            node.name = node.suffixed_name(wanted);
            node.name_trusted = false;
            let advice = format!("if it is {wanted} rebuilt, remove the old node and rename this one");
            node.set_warning(
                NAME_CLASH,
                Some(format!("it asked for the name {wanted}, which another node holds; {advice}")),
            );
        }
    }
    if let Some(original) = loaded.original {
        node.set_warning(CLONE_SUSPECTED, Some(format!("it says that it is a clone of {}", original.name)));
    }
    node.membership = if terms.approval { Membership::Unapproved } else { Membership::Member };
    node.public_key = Some(applicant.key.to_owned());
    node.ephemeral = terms.ephemeral;
    node.last_seen_at = Some(applicant.now);
    let has_its_name = terms.name.as_ref() == Some(&node.name);
    let rival_tokens =
        if has_its_name { token::rivals(loaded.name_tokens, &token.id, applicant.now) } else { Vec::new() };
    Ok(Joined { node, token, replaced, rival_tokens })
}
