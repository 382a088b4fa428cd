//! `dialhome-agent doctor`: walks the way home, and changes nothing on either end.

use std::io::{self, Write};

use anyhow::{Result, bail};
use dialhome_shared::text;
use dialhome_shared::tls::Trust;
use dialhome_shared::url::ServerUrl;

use super::hop::{Finding, Hop};
use super::target::Way;
use super::{dial, handshake};
use crate::settings::Settings;
use crate::state::StateDir;
use crate::state::identity::Identity;

pub fn doctor(state: &StateDir, settings: &Settings) -> Result<()> {
    // A machine that has not joined asks with a key that is thrown away.
    let identity = Identity::load(state)?.map_or_else(|| Identity::generate(None), Ok)?;
    let way = match Way::find(settings, Some(&identity)) {
        Ok(found) => found,
        Err(finding) => {
            print(&Err(finding), |_| false)?;
            bail!("this machine cannot get home: settings failed");
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut first_failure = None;
    let mut any_works = false;
    for url in &way.urls {
        writeln!(io::stdout(), "{url}")?;
        let proxy = settings.proxy_for(url);
        let first = proxy.map_or(url, |proxy| &proxy.address);
        let walked = runtime.block_on(walk(url, &way.trust(), &identity, settings));
        print(&walked, |hop| match hop {
            Hop::Link | Hop::Address | Hop::Route => first.is_loopback(),
            Hop::Dns => first.host.parse::<std::net::IpAddr>().is_ok(),
            Hop::Proxy => proxy.is_none(),
            _ => false,
        })?;
        any_works |= walked.is_ok();
        first_failure = first_failure.or(walked.err());
    }
    // A DNS lookup that was given up on may still be running.
    runtime.shutdown_background();
    match first_failure.filter(|_| !any_works) {
        Some(finding) => bail!("this machine cannot get home: {} failed", finding.hop.name()),
        None => Ok(()),
    }
}

async fn walk(
    url: &ServerUrl,
    trust: &Trust,
    identity: &Identity,
    settings: &Settings,
) -> Result<String, Finding> {
    let mut socket = dial::dial(url, trust, settings.proxy_for(url)).await?.socket;
    match handshake::enquire(&mut socket, identity, settings, trust.pin).await {
        Ok(Ok(assurance)) => Ok(assurance),
        Ok(Err(refusal)) => Err(Hop::Admission.failed(refusal.message, "")),
        Err(error) => Err(Hop::Admission.failed(format!("{error:#}"), "see the server's log")),
    }
}

fn print(walked: &Result<String, Finding>, is_needless: impl Fn(Hop) -> bool) -> io::Result<()> {
    for hop in Hop::ALL {
        let state = match walked {
            Err(finding) if hop == finding.hop => format!("FAILED: {}", finding.saw),
            // Which route is needed is known only once the name has an address.
            Err(finding) if hop > finding.hop || (hop, finding.hop) == (Hop::Route, Hop::Dns) => {
                "not checked".to_owned()
            }
            Ok(assurance) if hop == Hop::Admission => format!("ok: {assurance}"),
            _ if is_needless(hop) => "not needed".to_owned(),
            _ => "ok".to_owned(),
        };
        writeln!(io::stdout(), "  {:<10} {}", hop.name(), text::harmless(&state))?;
        if let Some(finding) =
            walked.as_ref().err().filter(|finding| finding.hop == hop && !finding.advice.is_empty())
        {
            writeln!(io::stdout(), "  {:<10} {}", "", finding.advice)?;
        }
    }
    Ok(())
}
