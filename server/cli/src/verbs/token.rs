//! `dialhome token`: join tokens.

use dialhome_shared::api::{ExpectedNode, NewToken, TokenInfo};
use dialhome_shared::name::{self, Label};
use dialhome_shared::text::{count, harmless, some_names};
use dialhome_shared::units::Span;
use http::Method;

use crate::client::{Client, escape};
use crate::failure::{Failure, NO_ACCESS, Result};
use crate::json::{self, Format};
use crate::{output, pairs, table};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create a join token, and print it
    Create(Terms),
    /// List join tokens by ID; the tokens themselves are not stored
    List(Format),
    /// Revoke a join token; nodes that have already joined with it are not affected
    Revoke {
        /// The token's ID, as `token list` shows it
        #[arg(value_parser = super::word)]
        id: String,
        /// Show which expected node would be removed and which runs would lose its work, and revoke nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// A label for the nodes that join with the token (repeatable)
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<Label>,
    /// Reserve this name for the node that joins
    #[arg(long)]
    pub name: Option<String>,
    /// Take --name from the node that has it; that node is revoked, and its `on_leave` steps run
    #[arg(long, requires = "name")]
    replace: bool,
    /// How many machines may join, or `unlimited`
    #[arg(long, value_name = "N", default_value = "1", value_parser = uses)]
    uses: Bound<u32>,
    /// How long the token is valid, or `never` for no expiry
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = ttl)]
    ttl: Bound<Span>,
    /// Allow machines to join only from this network (repeatable)
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    from: Vec<String>,
    /// Retire a node, as `node retire --gone` does, once it has been offline for this long
    #[arg(long, value_name = "DURATION")]
    ephemeral: Option<Span>,
    /// Give the nodes that join no work until you run `dialhome node approve`
    #[arg(long)]
    approval: bool,
}

/// `None` is no bound at all.
#[derive(Clone)]
struct Bound<T>(Option<T>);

fn uses(text: &str) -> Result<Bound<u32>, &'static str> {
    match text.parse() {
        _ if text == "unlimited" => Ok(Bound(None)),
        Ok(uses @ 1..) => Ok(Bound(Some(uses))),
        _ => Err("write a number of at least 1, or `unlimited`"),
    }
}

fn ttl(text: &str) -> Result<Bound<Span>, String> {
    match text {
        "never" => Ok(Bound(None)),
        _ => text
            .parse()
            .map(|span| Bound(Some(span)))
            .map_err(|error| format!("{error}, or write `never`")),
    }
}

impl Verb {
    pub fn execute(self, client: &mut Client) -> Result {
        match self {
            Self::Create(terms) => output::print(harmless(&terms.create(client)?) + "\n"),
            Self::List(format) => list(client, &format),
            Self::Revoke { id, dry_run } => {
                // Given a whole token, send only its public part.
                let id = id
                    .trim_start_matches("dh1-")
                    .trim_start_matches("ca-")
                    .split('-')
                    .next()
                    .unwrap_or_default();
                revoke(client, id, dry_run)
            }
        }
    }
}

impl Terms {
    /// Makes the token, and says on stderr what it is good for.
    pub fn create(self, client: &mut Client) -> Result<String> {
        let Self {
            labels,
            name,
            replace,
            uses,
            ttl,
            from,
            ephemeral,
            approval,
        } = self;
        labels
            .iter()
            .for_each(|Label(key, value)| pairs::warn_of_several(key, value));
        let labels = name::collect_labels(labels).map_err(Failure::usage)?;
        let terms = NewToken {
            labels,
            name,
            replace,
            uses: uses.0,
            ttl: ttl.0,
            from,
            ephemeral,
            approval,
        };
        let made: TokenInfo = client.send(Method::POST, "/v1/tokens", &terms)?;
        let uses = terms.uses.map_or("unlimited uses".to_owned(), |uses| {
            count(uses as usize, "use")
        });
        let life = match terms.ttl {
            Some(Span(86_400_000)) => "expires in 24h".to_owned(),
            Some(ttl) => format!("expires in {ttl}"),
            None => "never expires".to_owned(),
        };
        output::note(format!(
            "Token {} is valid for {uses} and {life} (see --uses and --ttl)",
            made.id
        ));
        if terms.uses.is_none() && terms.from.is_empty() && !terms.approval {
            output::note(
                "warning: anyone who reads this token can join; consider --from CIDR or --approval",
            );
        }
        made.token
            .ok_or_else(|| Failure::new(NO_ACCESS, "the server's answer holds no token"))
    }
}

fn revoke(client: &mut Client, id: &str, is_dry: bool) -> Result {
    let path = format!("/v1/tokens/{}", escape(id));
    let TokenInfo { id, removes, .. } = match is_dry {
        true => client.get(&path)?,
        false => client.act(&format!("{path}/revoke"))?,
    };
    let [revoked, removed, cancelled] = match is_dry {
        true => ["Would revoke", "Would remove", "Would cancel"],
        false => ["Revoked", "Removed", "Cancelled"],
    };
    output::note(format!(
        "{revoked} token {id}; nodes that have joined with it stay"
    ));
    if let Some(ExpectedNode { node, runs }) = removes {
        output::note(format!(
            "{removed} the expected node {node}, which has no other token"
        ));
        if !runs.is_empty() {
            output::note(format!("{cancelled} its work in {}", some_names(&runs)));
        }
    }
    Ok(())
}

fn list(client: &mut Client, format: &Format) -> Result {
    let tokens: Vec<TokenInfo> = client.list("/v1/tokens")?;
    if format.json {
        return json::print(&tokens);
    }
    let rows = tokens.into_iter().map(
        |TokenInfo {
             id,
             status,
             used,
             expires_at,
             terms,
             ..
         }| {
            let expires = match expires_at {
                None => "never".to_owned(),
                Some(time) if time < table::now() => table::ago(time),
                Some(time) => format!("in {}", time.since(table::now()).rounded()),
            };
            let rest = [
                (!terms.from.is_empty()).then(|| format!("from {}", terms.from.join(","))),
                terms.ephemeral.map(|span| format!("ephemeral {span}")),
                terms.approval.then(|| "approval".to_owned()),
                terms.replace.then(|| "replace".to_owned()),
            ];
            let used = format!(
                "{used}/{}",
                terms
                    .uses
                    .map_or("unlimited".to_owned(), |uses| uses.to_string())
            );
            let rest = rest.into_iter().flatten().collect::<Vec<_>>().join("; ");
            [
                id,
                status,
                used,
                expires,
                table::optional(terms.name),
                table::labels(&terms.labels),
                rest,
            ]
        },
    );
    output::print(table::render(
        ["ID", "STATUS", "USED", "EXPIRES", "NAME", "LABELS", "TERMS"],
        rows,
    ))
}
