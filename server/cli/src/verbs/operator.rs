//! `dialhome operator`: who may use the server.

use dialhome_shared::api::{NewOperator, OperatorInfo, Role};
use dialhome_shared::selector::Selector;
use dialhome_shared::units::Span;
use http::Method;

use crate::client::{Client, escape};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create an operator, and print its API key; the server stores only the key's hash
    Add {
        /// A name for the operator, such as that of a person or a pipeline
        name: String,
        /// What the key may do
        #[arg(long)]
        role: Role,
        /// Limit the key to the nodes that match
        #[arg(long, value_name = "SELECTOR")]
        scope: Option<Selector>,
        /// How long the key is valid [default: as long as your own key]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Span>,
    },
    /// List operators
    List(Format),
    /// Revoke an operator's API key, and end its sessions
    Revoke {
        /// The operator's name, as `operator list` shows it
        #[arg(value_parser = super::word)]
        name: String,
    },
}

pub fn describe(operator: &OperatorInfo) -> String {
    let confined = operator
        .scope
        .as_ref()
        .map(|scope| format!(" for `{scope}`"))
        .unwrap_or_default();
    let until = operator
        .expires_at
        .map(|time| format!(" until {time}"))
        .unwrap_or_default();
    format!(
        "{}, with the role {}{confined}{until}",
        operator.name,
        operator.role.as_str()
    )
}

impl Verb {
    pub fn execute(self, client: &mut Client) -> Result {
        match self {
            Self::Add {
                name,
                role,
                scope,
                ttl,
            } => {
                let made: OperatorInfo = client.send(
                    Method::POST,
                    "/v1/operators",
                    &NewOperator {
                        name,
                        role,
                        scope,
                        ttl,
                    },
                )?;
                if let Some(scope) = &made.scope {
                    let _ = super::nodes::warn_of_slips(client, scope);
                }
                if made.expires_at.is_some_and(|expiry| {
                    ttl.is_none_or(|ttl| expiry.plus(Span::seconds(1)) < made.created_at.plus(ttl))
                }) {
                    output::note(
                        "The new key expires with your own, since no key can make one that outlives it",
                    );
                }
                output::note(format!(
                    "Added {}. The key is shown only now; `dialhome login URL` asks for it",
                    describe(&made)
                ));
                output::value(&made.key.unwrap_or_default())
            }
            Self::List(format) => {
                let operators: Vec<OperatorInfo> = client.list("/v1/operators")?;
                if format.json {
                    return json::print(&operators);
                }
                let rows = operators.into_iter().map(
                    |OperatorInfo {
                         name,
                         role,
                         scope,
                         status,
                         expires_at,
                         oidc,
                         ..
                     }| {
                        [
                            name,
                            role.as_str().to_owned(),
                            table::optional(scope),
                            status,
                            table::optional(expires_at),
                            if oidc { "single sign-on" } else { "API key" }.to_owned(),
                        ]
                    },
                );
                output::print(table::render(
                    [
                        "NAME",
                        "ROLE",
                        "SCOPE",
                        "STATUS",
                        "EXPIRES",
                        "SIGNS IN WITH",
                    ],
                    rows,
                ))
            }
            Self::Revoke { name } => {
                let revoked: OperatorInfo =
                    client.act(&format!("/v1/operators/{}/revoke", escape(&name)))?;
                output::note(format!(
                    "Revoked {0}. Its runs, join tokens and the keys that it made stay; `dialhome audit --operator {0}` lists them",
                    revoked.name
                ));
                if revoked.oidc {
                    output::note(
                        "They can sign in again until you remove them from their group at the identity provider",
                    );
                }
                Ok(())
            }
        }
    }
}
