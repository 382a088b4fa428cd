//! `dialhome-agent doctor`: checks each hop to the server, and changes nothing on either end.

use std::io::{self, Write};

use anyhow::{Result, bail};
use dialhome_shared::text;
use dialhome_shared::tls::Trust;
use dialhome_shared::url::ServerUrl;

use super::hop::{Hop, HopFailure};
use super::target::DialTarget;
use super::{dial, handshake};
use crate::settings::Settings;
use crate::state::StateDir;
use crate::state::identity::Identity;

pub fn doctor(state: &StateDir, settings: &Settings) -> Result<()> {
    // A machine that has not joined asks with a key that is thrown away.
    let identity = Identity::load(state)?.map_or_else(|| Identity::generate(None), Ok)?;
    let target = match DialTarget::find(settings, Some(&identity)) {
        Ok(found) => found,
        Err(failure) => {
            print(&Err(failure), |_| false)?;
            bail!("this machine cannot connect: settings failed");
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut first_failure = None;
    let mut any_works = false;
    for url in &target.urls {
        writeln!(io::stdout(), "{url}")?;
        let proxy = settings.proxy_for(url);
        let first = proxy.map_or(url, |proxy| &proxy.address);
        let checked = runtime.block_on(check_hops(url, &target.trust(), &identity, settings));
        print(&checked, |hop| match hop {
            Hop::Link | Hop::Address | Hop::Route => first.is_loopback(),
            Hop::Dns => first.host.parse::<std::net::IpAddr>().is_ok(),
            Hop::Proxy => proxy.is_none(),
            _ => false,
        })?;
        any_works |= checked.is_ok();
        first_failure = first_failure.or(checked.err());
    }
    // A DNS lookup that was given up on may still be running.
    runtime.shutdown_background();
    match first_failure.filter(|_| !any_works) {
        Some(failure) => bail!("this machine cannot connect: {} failed", failure.hop.name()),
        None => Ok(()),
    }
}

async fn check_hops(
    url: &ServerUrl,
    trust: &Trust,
    identity: &Identity,
    settings: &Settings,
) -> Result<String, HopFailure> {
    let mut socket = dial::dial(url, trust, settings.proxy_for(url))
        .await?
        .socket;
    match handshake::check_admission(&mut socket, identity, settings, trust.pin).await {
        Ok(Ok(assurance)) => Ok(assurance),
        Ok(Err(refusal)) => Err(Hop::Admission.failed(refusal.message, "")),
        Err(error) => Err(Hop::Admission.failed(format!("{error:#}"), "see the server's log")),
    }
}

fn print(
    checked: &Result<String, HopFailure>,
    is_needless: impl Fn(Hop) -> bool,
) -> io::Result<()> {
    for hop in Hop::ALL {
        let state = match checked {
            Err(failure) if hop == failure.hop => format!("FAILED: {}", failure.saw),
            // Which route is needed is known only once the name has an address.
            Err(failure) if hop > failure.hop || (hop, failure.hop) == (Hop::Route, Hop::Dns) => {
                "not checked".to_owned()
            }
            Ok(assurance) if hop == Hop::Admission => format!("ok: {assurance}"),
            _ if is_needless(hop) => "not needed".to_owned(),
            _ => "ok".to_owned(),
        };
        writeln!(
            io::stdout(),
            "  {:<10} {}",
            hop.name(),
            text::harmless(&state)
        )?;
        if let Some(failure) = checked
            .as_ref()
            .err()
            .filter(|failure| failure.hop == hop && !failure.advice.is_empty())
        {
            writeln!(io::stdout(), "  {:<10} {}", "", failure.advice)?;
        }
    }
    Ok(())
}
