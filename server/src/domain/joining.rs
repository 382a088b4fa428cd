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
        Self {
            address,
            doubt: None,
        }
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
    token
        .and_then(|token| token.terms.name.as_deref())
        .unwrap_or(&hello.name)
}

/// Gives the stored token, if it lets this machine in.
pub fn check_token(applicant: &Applicant, stored: Option<JoinToken>) -> Result<JoinToken, Refusal> {
    let Applicant {
        hello,
        origin: Origin { address, doubt },
        now,
        ahead,
        ..
    } = *applicant;
    let refuse = |code, message| Err(Refusal { code, message });
    let Some(given) = &hello.token else {
        let message = "the server does not know this node, which has no token; give it one from `dialhome token create`";
        return refuse(RefusalCode::NodeUnknown, message.to_owned());
    };
    let id = given.id();
    let Some(token) = stored.filter(|token| token.secret_hash == Sha256::of(&given.secret)) else {
        let message = format!(
            "token {id} is wrong: this server did not create it, or deleted it long after it stopped being valid; check it for typing errors"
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

/// A retired machine that is still running would otherwise join again at once, and be set up anew.
pub fn check_return(token: JoinToken, retired_at: Option<Time>) -> Result<JoinToken, Refusal> {
    if retired_at.is_none_or(|time| token.created_at > time) {
        return Ok(token);
    }
    Err(Refusal {
        code: RefusalCode::NodeUnknown,
        message: format!(
            "this node was retired, and token {} is older than the retirement; to let it rejoin, give it a new token",
            token.id
        ),
    })
}

/// `new_id` is used unless the machine is a node that was expected.
pub fn join(applicant: &Applicant, loaded: Loaded, new_id: String) -> Result<Joined, Refusal> {
    let mut token = check_token(applicant, loaded.token)?;
    token.used = token.used.saturating_add(1);
    let terms = &token.terms;
    let wanted = wanted_name(applicant.hello, Some(&token));
    let mut node = Node::expected(
        new_id,
        wanted.to_owned(),
        terms.labels.clone(),
        applicant.now,
    );
    node.name_trusted = terms.name.is_some();

    let mut replaced = None;
    match loaded.name_holder {
        None => {}
        Some(holder)
            if holder.membership == Membership::Expected
                && node.name_trusted
                && holder.is_in(token.scope.as_ref()) =>
        {
            let labels =
                token::labels_on_joining(&holder, &loaded.name_tokens, &token.id, &terms.labels);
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
            let advice =
                format!("if it is {wanted} rebuilt, remove the old node and rename this one");
            node.set_warning(
                NAME_CLASH,
                Some(format!(
                    "it asked for the name {wanted}, which another node holds; {advice}"
                )),
            );
        }
    }
    if let Some(original) = loaded.original {
        node.set_warning(
            CLONE_SUSPECTED,
            Some(format!("it says that it is a clone of {}", original.name)),
        );
    }
    node.membership = if terms.approval {
        Membership::Unapproved
    } else {
        Membership::Member
    };
    node.public_key = Some(applicant.key.to_owned());
    node.ephemeral = terms.ephemeral;
    node.last_seen_at = Some(applicant.now);
    let has_its_name = terms.name.as_ref() == Some(&node.name);
    let rival_tokens = if has_its_name {
        token::rivals(loaded.name_tokens, &token.id, applicant.now)
    } else {
        Vec::new()
    };
    Ok(Joined {
        node,
        token,
        replaced,
        rival_tokens,
    })
}

#[cfg(test)]
mod tests {
    use dialhome_shared::api::NewToken;
    use dialhome_shared::token::Token;

    use super::*;

    const NOW: Time = Time(1000);

    fn hello() -> Hello {
        let token = Token {
            id: [1; 6],
            secret: [2; 16],
            pin: Sha256::of(b""),
            behind_proxy: false,
        };
        Hello {
            protocol: 1,
            key: String::new(),
            signature: String::new(),
            token: Some(token),
            name: "web".to_owned(),
            labels: Default::default(),
            boot_id: String::new(),
            clock_ms: 0,
            uptime_ms: 0,
            cloned_from: None,
            next: None,
        }
    }

    fn token(terms: NewToken) -> JoinToken {
        JoinToken {
            id: "010101010101".to_owned(),
            secret_hash: Sha256::of(&[2; 16]),
            terms,
            scope: None,
            used: 0,
            revoked: false,
            created_at: Time(0),
            fetched: None,
        }
    }

    fn try_to_join(token: JoinToken, name_holder: Option<Node>) -> Result<Joined, RefusalCode> {
        let origin = IpAddr::from([10, 0, 0, 1]).into();
        let applicant = Applicant {
            hello: &hello(),
            key: "key",
            origin,
            now: NOW,
            ahead: Span(0),
        };
        let loaded = Loaded {
            token: Some(token),
            name_holder,
            ..Loaded::default()
        };
        join(&applicant, loaded, "newcomer".to_owned()).map_err(|refusal| refusal.code)
    }

    #[test]
    fn each_fault_of_a_token_keeps_the_machine_out_with_its_own_code() {
        let good = token(NewToken::default());
        let elsewhere = NewToken {
            from: vec!["10.1.0.0/16".to_owned()],
            ..NewToken::default()
        };
        for (token, code) in [
            (
                JoinToken {
                    secret_hash: Sha256::of(b"other"),
                    ..good.clone()
                },
                RefusalCode::TokenUnknown,
            ),
            (
                JoinToken {
                    revoked: true,
                    ..good.clone()
                },
                RefusalCode::TokenRevoked,
            ),
            (
                JoinToken {
                    used: 1,
                    ..good.clone()
                },
                RefusalCode::TokenSpent,
            ),
            (
                token(NewToken {
                    ttl: Some(Span(1000)),
                    ..NewToken::default()
                }),
                RefusalCode::TokenExpired,
            ),
            (token(elsewhere), RefusalCode::TokenAddress),
        ] {
            assert_eq!(try_to_join(token, None).err(), Some(code));
        }
        let joined = try_to_join(good, None).unwrap();
        assert_eq!(
            (joined.token.used, joined.node.membership),
            (1, Membership::Member)
        );
    }

    #[test]
    fn only_a_token_for_a_name_takes_that_name_from_its_holder() {
        let holders = [
            Membership::Expected,
            Membership::Unapproved,
            Membership::Member,
            Membership::Revoked,
        ];
        for (membership, evidence) in holders
            .into_iter()
            .flat_map(|it| (0..6).map(move |evidence| (it, evidence)))
        {
            let terms = NewToken {
                name: (evidence % 3 > 0).then(|| "web".to_owned()),
                replace: evidence % 3 == 2,
                approval: evidence >= 3,
                ..NewToken::default()
            };
            let holder = Node::expected(
                "holder".to_owned(),
                "web".to_owned(),
                Default::default(),
                Time(0),
            );
            let joined = try_to_join(
                token(terms.clone()),
                Some(Node {
                    membership,
                    ..holder
                }),
            )
            .unwrap();
            let is_expected = membership == Membership::Expected && terms.name.is_some();
            let replaces = !is_expected
                && terms.replace
                && (!terms.approval || membership == Membership::Revoked);
            let found = (
                joined.node.id == "holder",
                joined.replaced.is_some(),
                joined.node.name == "web",
            );
            assert_eq!(
                found,
                (is_expected, replaces, is_expected || replaces),
                "{membership:?} {terms:?}"
            );
            assert_eq!(
                joined.node.membership == Membership::Unapproved,
                terms.approval
            );
        }
    }
}
