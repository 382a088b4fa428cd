//! `dialhome bootstrap`: a document that makes a new machine join.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use dialhome_shared::api::TokenInfo;
use dialhome_shared::step::Stream;
use dialhome_shared::token::Token;

use super::token::Terms;
use crate::client::Client;
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::{output, seed_iso};
use dialhome_shared::user_data::address::Address;
use dialhome_shared::user_data::guestinfo::{Format, Keys};
use dialhome_shared::user_data::own::{self, UserDocument};
use dialhome_shared::user_data::route::Route;
use dialhome_shared::user_data::{
    JoinSettings, NO_AGENT, cloud_init, ignition, no_cloud, proxmox, script, vapp,
};

const EXAMPLES: &str = "\
Examples:
  dialhome bootstrap cloud-init --label role=web > user-data
  dialhome bootstrap iso --name db-1 > seed.iso";

#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// Print user-data for cloud-init, with a new token in it
    CloudInit {
        #[command(flatten)]
        image: Image,
        #[command(flatten)]
        joining: Joining,
    },
    /// Write a disc image for cloud-init, with a new token in it, for any hypervisor
    Iso {
        #[command(flatten)]
        image: Image,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        joining: Joining,
    },
    /// Print the `qm set` command for a Proxmox machine that has the agent, with a new token in it
    Proxmox {
        /// The image already has the agent (required)
        #[arg(long)]
        baked: bool,
        /// How to write the settings
        #[arg(long, default_value = "qm")]
        format: proxmox::Format,
        /// Leave out the CA of the server's reverse proxy, if the image's own settings already have it
        #[arg(long)]
        without_ca: bool,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        joining: Joining,
    },
    /// Print guestinfo keys for a VMware machine, with a new token in them
    Guestinfo {
        /// How to write the keys
        #[arg(long, default_value = "govc")]
        format: Format,
        /// Print the vApp property `user-data` instead, for a machine deployed from an OVA
        #[arg(long, conflicts_with = "baked")]
        ovf: bool,
        #[command(flatten)]
        image: Image,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        joining: Joining,
    },
    /// Print an Ignition config for Fedora CoreOS or Flatcar, with a new token in it
    Ignition(Joining),
    /// Print a script to pipe to `sudo sh` on a running machine, with a new token in it
    Shell(Joining),
}

#[derive(clap::Args)]
pub struct Image {
    /// The image already has the agent, so include only its settings
    #[arg(long)]
    baked: bool,
    /// Merge in your own user-data; - reads it from stdin
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Joining {
    /// The machine's HTTP proxy; if it has a password, use the environment variable, since other users can see flags
    // Parsed later, because clap would print its password.
    #[arg(
        long,
        env = "DIALHOME_BOOTSTRAP_PROXY",
        hide_env_values = true,
        value_name = "URL"
    )]
    proxy: Option<String>,
    /// Hosts, domains and networks that bypass the proxy, separated by commas
    #[arg(long, value_name = "LIST")]
    no_proxy: Option<String>,
    /// Use this join token instead of creating one
    #[arg(long, conflicts_with = "Terms")]
    token: Option<String>,
    #[command(flatten)]
    terms: Terms,
}

impl Verb {
    /// All input is checked before a token is made.
    pub fn execute(self, client: &mut Client) -> Result {
        let dhcp = Address::default();
        output::print(match self {
            Self::CloudInit { image, joining } => {
                let own = image.own_user_data()?;
                let join_settings = joining.join_settings(client, image.baked, &dhcp)?;
                let document = cloud_init::document(&join_settings, image.baked, &dhcp, &own.parts);
                warn(cloud_init::size_warning(&document));
                document
            }
            Self::Iso {
                image,
                address,
                joining,
            } => return write_iso(client, &image, &address, joining),
            Self::Guestinfo {
                format,
                ovf,
                image,
                address,
                joining,
            } => {
                let own = image.own_user_data()?;
                let join_settings = joining.join_settings(client, image.baked, &address)?;
                let not_packed = |error| {
                    Failure::new(
                        WORK_FAILED,
                        format!("cannot compress the user-data: {error}"),
                    )
                };
                if ovf {
                    let property = vapp::Property::new(&join_settings, &address, &own.parts)
                        .map_err(not_packed)?;
                    warn(property.size_warning());
                    property.write(format)
                } else {
                    let keys = Keys::new(&join_settings, image.baked, &address, &own.parts)
                        .map_err(not_packed)?;
                    warn(keys.size_warning());
                    if !image.baked || !own.parts.is_empty() {
                        output::note(format!("note: {}", vapp::NOTE));
                    }
                    keys.write(format)
                }
            }
            Self::Proxmox { baked: false, .. } => return Err(Failure::usage(proxmox::NEEDS_BAKED)),
            Self::Proxmox {
                format,
                without_ca,
                address,
                joining,
                ..
            } => {
                let serial = |join_settings: &JoinSettings| {
                    proxmox::Serial::new(join_settings, &address).map_err(Failure::usage)
                };
                let mut draft = joining.draft(client, true, &address)?;
                draft.ca.take_if(|_| without_ca);
                serial(&draft)?;
                let join_settings = joining.add_token(client, draft, true, &address)?;
                output::note(format!("note: {}", proxmox::NOTE));
                serial(&join_settings)?.write(format)
            }
            Self::Ignition(joining) => {
                ignition::document(&joining.join_settings(client, false, &dhcp)?)
            }
            Self::Shell(joining) => script::shell(&joining.join_settings(client, false, &dhcp)?),
        })
    }
}

fn write_iso(client: &mut Client, image: &Image, address: &Address, joining: Joining) -> Result {
    if io::stdout().is_terminal() {
        return Err(Failure::usage(
            "a disc image is not text, so it cannot go to a terminal; add `> seed.iso`",
        ));
    }
    let own = image.own_user_data()?;
    let hostname = joining.terms.name.clone();
    let join_settings = joining.join_settings(client, image.baked, address)?;
    let files = no_cloud::files(
        &join_settings,
        image.baked,
        address,
        hostname.as_deref(),
        &own.parts,
    );
    let iso = seed_iso::write(files).map_err(|error| {
        Failure::new(WORK_FAILED, format!("cannot make the disc image: {error}"))
    })?;
    output::answer(Stream::Stdout, &iso)
}

impl Image {
    fn own_user_data(&self) -> Result<UserDocument> {
        let Some(path) = &self.merge else {
            return Ok(UserDocument::default());
        };
        let refuse =
            |cause: String| Failure::usage(format!("cannot merge {}: {cause}", path.display()));
        let mut bytes = Vec::new();
        let mut fill =
            |source: &mut dyn Read| source.take(own::MAX_BYTES + 1).read_to_end(&mut bytes);
        match path.to_str() {
            Some("-") => fill(&mut io::stdin()),
            _ => File::open(path).and_then(|mut file| fill(&mut file)),
        }
        .map_err(|error| refuse(error.to_string()))?;
        let own = own::read(&bytes).map_err(refuse)?;
        warn(
            own.warnings
                .iter()
                .map(|warning| format!("{}: {warning}", path.display())),
        );
        Ok(own)
    }
}

impl Joining {
    fn join_settings(
        self,
        client: &mut Client,
        baked: bool,
        address: &Address,
    ) -> Result<JoinSettings> {
        let draft = self.draft(client, baked, address)?;
        self.add_token(client, draft, baked, address)
    }

    /// All but a new token.
    fn draft(&self, client: &mut Client, baked: bool, address: &Address) -> Result<JoinSettings> {
        address.check().map_err(Failure::usage)?;
        let route =
            Route::new(self.proxy.as_deref(), self.no_proxy.as_deref()).map_err(Failure::usage)?;
        let given = self.token.as_deref().map(str::parse::<Token>);
        let given = given.transpose().map_err(Failure::usage)?;
        let mut draft = JoinSettings::draft(client.get("/v1/info")?, route);
        if draft.agents.is_empty() && !baked {
            return Err(Failure::new(WORK_FAILED, NO_AGENT));
        }
        if let Some(token) = given {
            draft.token = check_usable(client, token)?;
        }
        Ok(draft)
    }

    fn add_token(
        self,
        client: &mut Client,
        mut join_settings: JoinSettings,
        baked: bool,
        address: &Address,
    ) -> Result<JoinSettings> {
        if self.token.is_none() {
            let made = self.terms.create(client)?.parse();
            join_settings.token = made.map_err(|error| Failure::new(WORK_FAILED, error))?;
        }
        warn(join_settings.warnings(baked));
        let JoinSettings { urls, route, .. } = &join_settings;
        let dialled = urls
            .iter()
            .filter(|url| route.proxy.is_none() || route.is_direct(url));
        warn(dialled.filter_map(|url| address.obstacle(&url.host)));
        Ok(join_settings)
    }
}

fn warn(warnings: impl IntoIterator<Item = String>) {
    warnings
        .into_iter()
        .for_each(|warning| output::note(format!("warning: {warning}")));
}

/// A token that cannot work would otherwise show itself only on the new machine's console.
fn check_usable(client: &mut Client, token: Token) -> Result<Token> {
    let id = token.id();
    let known = match client.list::<TokenInfo>("/v1/tokens") {
        // A provisioner may not look.
        Err(error) if error.has_code("forbidden") => return Ok(token),
        listed => listed?.into_iter().find(|known| known.id == id),
    };
    let fault = match known {
        None if token.pin != client.config.pin => "belongs to another server".to_owned(),
        None => "is not known to this server".to_owned(),
        Some(known) if known.status != "active" => format!("is {}", known.status),
        Some(_) => return Ok(token),
    };
    Err(Failure::usage(format!(
        "token {id} {fault}; leave out --token to make a new one"
    )))
}
