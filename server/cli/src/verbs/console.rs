//! `dialhome console`: opens the console, signed in.

use dialhome_shared::api::ConsoleLink;

use crate::client::Client;
use crate::failure::Result;
use crate::{browser, output};

#[derive(clap::Args)]
pub struct Args {
    /// Print the sign-in link instead of opening it
    #[arg(long)]
    print: bool,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let ConsoleLink { path } = client.act("/v1/console/links")?;
        let link = format!(
            "{}{path}",
            client
                .url_in_use()
                .map(ToString::to_string)
                .unwrap_or_default()
        );
        if !self.print && browser::open(&link) {
            output::note("Opening the console in your browser; --print gives a link instead");
            return Ok(());
        }
        output::note("This link signs in once, within ten minutes:");
        output::value(&link)
    }
}
