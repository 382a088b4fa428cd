//! The `wait` action: probes until something is so, and always knows what it last saw.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use dialhome_shared::facts::{CloudInit, CloudInitStatus};
use dialhome_shared::http_client::{Request, describe_status};
use dialhome_shared::step::{Probe, Status, Verdict};
use dialhome_shared::text;
use dialhome_shared::tls::Roots;
use dialhome_shared::units::Span;
use dialhome_shared::url::without_query;

use crate::os::cloud_init;
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, last_line, succeeded};
use crate::telemetry::Sampler;

const PROBE_TIME: Span = Span::seconds(5);
const HEADROOM_SAMPLE_TIME: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A cause that keeps changing is told only this many times.
const MAX_NOTES: usize = 20;

pub fn until(context: &mut Context, probe: &Probe) -> Result<Verdict, Verdict> {
    match probe {
        Probe::CloudInit => wait_for_cloud_init(context),
        _ => probe_until_ready(context, probe, |context| probe_once(context, probe))
            .map(|()| succeeded(false, "")),
    }
}

fn wait_for_cloud_init(context: &mut Context) -> Result<Verdict, Verdict> {
    let verdict = match probe_until_ready(context, &Probe::CloudInit, |_| Ok(ended_cloud_init())) {
        Err(stopped) => stopped,
        Ok(None) => return Ok(succeeded(false, "cloud-init is not used in this boot")),
        Ok(Some(state)) => match state.status {
            CloudInitStatus::Disabled => return Ok(succeeded(false, "cloud-init is disabled")),
            CloudInitStatus::Error if state.has_died() => failed(state.errors.join("; ")),
            CloudInitStatus::Error => {
                failed(format!("cloud-init failed: {}", state.errors.join("; ")))
            }
            _ if state.warnings.is_empty() => return Ok(succeeded(false, "")),
            _ => {
                return Ok(succeeded(
                    false,
                    format!("cloud-init warned: {}", state.warnings.join("; ")),
                ));
            }
        },
    };
    if verdict.status != Status::Cancelled {
        context
            .executor
            .print_note(&format!("the end of {}:", cloud_init::LOG));
        match cloud_init::end_of_log() {
            Ok(lines) => context.executor.print(&lines),
            Err(error) => context
                .executor
                .print_note(&format!("cannot read it: {error}")),
        }
    }
    Err(verdict)
}

fn ended_cloud_init() -> Result<Option<CloudInit>, String> {
    match cloud_init::state() {
        Some(CloudInit {
            status: CloudInitStatus::Running,
            stage,
            ..
        }) => Err(stage.map_or("it is between stages".to_owned(), |stage| {
            format!("it is in the stage {stage}")
        })),
        ended => Ok(ended),
    }
}

/// Returns what the last look found.
fn probe_until_ready<T>(
    context: &mut Context,
    probe: &Probe,
    probe_once: impl Fn(&mut Context) -> Result<Result<T, String>, Verdict>,
) -> Result<T, Verdict> {
    let subject = match probe {
        Probe::Tcp(address) => format!("{address} to accept a connection"),
        Probe::Http(url) | Probe::Https { url, .. } => format!("{} to answer", without_query(url)),
        Probe::Path(path) => format!("{path} to exist"),
        Probe::CloudInit => "cloud-init to finish".to_owned(),
        Probe::Headroom(_) => "headroom".to_owned(),
        Probe::Command(command) => {
            format!("`{}` to succeed", text::shorten(&command.to_string(), 80))
        }
    };
    context.executor.waiting_for = Some(format!("waiting for {subject}"));
    let mut pause = Duration::from_millis(50);
    let mut notes = 0;
    loop {
        let seen = match probe_once(context)? {
            Ok(found) => return Ok(found),
            Err(seen) => seen,
        };
        let waiting = format!("waiting for {subject}: {}", text::shorten(&seen, 200));
        if notes < MAX_NOTES && context.executor.waiting_for.as_ref() != Some(&waiting) {
            context.executor.print_note(&waiting);
            notes += 1;
        }
        context.executor.waiting_for = Some(waiting);
        context.executor.pause(pause)?;
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

/// The inner error is what stands in the way for now.
fn probe_once(context: &mut Context, probe: &Probe) -> Result<Result<(), String>, Verdict> {
    let looked = match probe.clone() {
        Probe::Tcp(address) => context
            .executor
            .in_thread(move || connect(&address).map(drop))?,
        Probe::Http(url) => context
            .executor
            .in_thread(move || get(&url, Roots::default()))?,
        // An earlier step's service may still be about to write the CA's file.
        Probe::Https { url, ca } => match super::http::roots(context, &ca) {
            Ok(roots) => context.executor.in_thread(move || get(&url, roots))?,
            Err(unread) if unread.status == Status::Failed => Err(io::Error::other(unread.message)),
            Err(stopped) => return Err(stopped),
        },
        Probe::Path(path) => {
            let path = context.launcher.cwd.join(path);
            context
                .executor
                .in_thread(move || path.metadata().map(drop))?
        }
        Probe::CloudInit => ended_cloud_init().map(drop).map_err(io::Error::other),
        Probe::Headroom(headroom) => {
            let mut sampler = Sampler::start();
            context.executor.pause(HEADROOM_SAMPLE_TIME)?;
            match headroom.lacking(&sampler.figures()).join("; ") {
                lacking if lacking.is_empty() => Ok(()),
                lacking => Err(io::Error::other(lacking)),
            }
        }
        Probe::Command(command) => {
            match context
                .executor
                .run(context.launcher.command(&command)?, Sink::Quiet)
            {
                Ok(exit) if exit.code == 0 => Ok(()),
                Ok(exit) => Err(io::Error::other(format!(
                    "exit code {}: {}",
                    exit.code,
                    last_line(&exit.output)
                ))),
                Err(not_started) if not_started.exit_code.is_some() => {
                    Err(io::Error::other(not_started.message))
                }
                Err(stopped) => return Err(stopped),
            }
        }
    };
    Ok(looked.map_err(|error| error.to_string()))
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut last = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        last = TcpStream::connect_timeout(&address, PROBE_TIME.duration());
        if last.is_ok() {
            break;
        }
    }
    last
}

/// Succeeds on a status from 200 to 399. It asks the host itself, through no proxy, and follows no redirect.
fn get(url: &str, roots: Roots) -> io::Result<()> {
    let request = Request {
        roots,
        uses_proxy: false,
        follows_redirects: false,
        connect_patience: PROBE_TIME,
        answer_patience: PROBE_TIME,
        ..Request::get(url, &[])
    };
    let answer = request.send().map_err(io::Error::other)?;
    match answer.status().as_u16() {
        200..400 => Ok(()),
        _ => Err(io::Error::other(describe_status(&answer))),
    }
}
