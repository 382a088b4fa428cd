//! `dialhome secret`: values that plans use and nobody is to see.

use std::io::{self, IsTerminal, Read};

use dialhome_shared::api::{NewSecret, SecretInfo, SecretValue};
use dialhome_shared::selector::Selector;
use dialhome_shared::text;
use http::Method;

use crate::client::{Client, escape};
use crate::failure::{Failure, Result};
use crate::json::{self, Format};
use crate::{output, table};

/// Past the server's limit, so that the server says what that is.
const MAX_READ_BYTES: u64 = 256 << 10;
const SHORT_BYTES: usize = 8;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Set a secret from stdin; if the value is a single line, its newline is removed
    Set {
        /// The secret's name; plans read it as secrets.NAME
        #[arg(value_parser = super::word)]
        name: String,
        /// Send the secret only to nodes that match; `all` removes the restriction [default: unchanged]
        #[arg(long, value_name = "SELECTOR")]
        scope: Option<Selector>,
    },
    /// List secrets, without their values
    List(Format),
    /// Print a secret's value; this is recorded in the audit log
    Get(Which),
    /// Remove a secret
    Remove(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The secret's name, as `secret list` shows it
    #[arg(value_parser = super::word)]
    name: String,
}

fn path(name: &str) -> String {
    format!("/v1/secrets/{}", escape(name))
}

impl Verb {
    pub fn execute(self, client: &mut Client) -> Result {
        match self {
            Self::Set { name, scope } => {
                let new = NewSecret {
                    value: read_value(&format!("the value of {name}"))?,
                    scope,
                };
                let set: SecretInfo = client.send(Method::PUT, &path(&name), &new)?;
                if let Some(scope) = &new.scope {
                    let _ = super::nodes::warn_of_slips(client, scope);
                }
                let whom = set
                    .scope
                    .map_or("any node whose steps use it".to_owned(), |scope| {
                        format!("`{scope}` only")
                    });
                output::note(format!("Set the secret {name}, for {whom}"));
                if new.value.len() < SHORT_BYTES {
                    output::note("warning: it is short, so masking it may hide other text too");
                }
            }
            Self::List(format) => {
                let secrets: Vec<SecretInfo> = client.list("/v1/secrets")?;
                if format.json {
                    return json::print(&secrets);
                }
                let rows = secrets.into_iter().map(|secret| {
                    [
                        secret.name,
                        table::optional(secret.scope),
                        table::ago(secret.updated_at),
                    ]
                });
                return output::print(table::render(["NAME", "SCOPE", "SET"], rows));
            }
            Self::Get(Which { name }) => {
                return output::value(
                    &client.act::<SecretValue>(&(path(&name) + "/reveal"))?.value,
                );
            }
            Self::Remove(Which { name }) => output::note(format!(
                "Removed the secret {}",
                client.delete::<SecretInfo>(&path(&name))?.name
            )),
        }
        Ok(())
    }
}

/// One line loses its line end and any byte-order mark. Several, such as a key, are kept as they are.
pub fn read_value(what: &str) -> Result<String> {
    let unreadable =
        |error: io::Error| Failure::usage(format!("cannot read {what} from stdin: {error}"));
    let terminal = console::Term::stderr();
    if io::stdin().is_terminal() && terminal.is_term() {
        output::note(format!("Type {what}; it is not shown"));
        return terminal.read_secure_line().map_err(unreadable);
    }
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_READ_BYTES)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    let mended = text::decode(&bytes)
        .map_err(|_| Failure::usage("a secret is text; encode other data in base64"))?;
    Ok(match mended.strip_suffix('\n').unwrap_or(&mended) {
        line if !line.contains('\n') => line.to_owned(),
        _ => String::from_utf8(bytes).map_or(mended.clone(), |exact| {
            exact.trim_start_matches('\u{FEFF}').to_owned()
        }),
    })
}
