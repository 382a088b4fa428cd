//! `dialhome console`: opens the console, signed in.

use std::process::{Command, Stdio};

use dialhome_shared::api::ConsoleLink;

use crate::client::Client;
use crate::failure::Result;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print the link instead of opening it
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
        let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        let open = || {
            Command::new("xdg-open")
                .arg(&link)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        if !self.print && has_screen && open().is_ok() {
            output::note("Opening the console in your browser; --print gives a link instead");
            return Ok(());
        }
        output::note("This link signs in once, within ten minutes:");
        output::value(&link)
    }
}
