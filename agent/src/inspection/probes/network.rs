//! Goes the step's way to a server, hop by hop, as far as the hop that is suspected.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpStream};

use dialhome_shared::causes::Observation;
use dialhome_shared::causes::Problem::{self, *};
use dialhome_shared::causes::subjects::{self, Endpoint};
use dialhome_shared::units::Span;

use super::case::{Case, Probed, confirmed, suspected};
use super::origin::with_origin;
use super::requests::{fetches, has_flag, head, takes_another_way};
use super::{dns, ports, tls};
use crate::inspection::files::read_system;
use crate::inspection::scene::Scene;

const CONNECT_MS: u64 = 800;
const PASSING: &str = "if the fault was transient, `retries` or a `wait` helps";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Hop {
    Name,
    Connection,
    Tls,
    Http,
}

pub fn probe(case: &Case) -> Probed {
    if fetches(case).into_iter().any(takes_another_way) {
        return case.unconfirmed("");
    }
    let mut first = None;
    // Of a quiet script's several URLs, the first that fails is where it stopped.
    for (endpoint, is_direct) in endpoints(case).into_iter().take(3) {
        let probed =
            visit(case, &endpoint, is_direct).map(|found| with_origin(case, found, &endpoint.host));
        if probed.as_ref().is_ok_and(|found| found.is_confirmed) {
            return probed;
        }
        first.get_or_insert(probed);
    }
    first.unwrap_or_else(|| {
        case.unconfirmed("")
            .map(|found| with_origin(case, found, ""))
    })
}

/// Where the step may have gone, each marked if the program says that it went to that very host, through no proxy.
fn endpoints(case: &Case) -> Vec<(Endpoint, bool)> {
    let scene = case.scene;
    let own = subjects::endpoints(&case.suspect.line);
    let mut around: Vec<Endpoint> = case
        .neighbours()
        .into_iter()
        .flat_map(subjects::endpoints)
        .collect();
    // A program's advice has links of its own, but what a script has just announced is where it went.
    let before = case
        .neighbours()
        .into_iter()
        .take(2)
        .filter(|_| case.says("curl: ("));
    let announced: Vec<Endpoint> = before
        .flat_map(subjects::endpoints)
        .filter(|url| !url.host.ends_with("curl.se"))
        .collect();
    around.retain(|found| scene.may_visit(found) || announced.contains(found));
    let in_command = subjects::endpoints(scene.command());
    let completed = |bare: &Endpoint| {
        let mut all = own.iter().chain(&around).chain(&in_command);
        let url = all.find(|url| {
            !url.scheme.is_empty() && url.host == bare.host && [0, url.port].contains(&bare.port)
        });
        url.filter(|_| bare.scheme.is_empty())
            .unwrap_or(bare)
            .clone()
    };
    let named = Endpoint::parse(case.subject()).or_else(|| {
        subjects::is_host(case.subject()).then(|| Endpoint {
            host: case.subject().to_ascii_lowercase(),
            ..Endpoint::default()
        })
    });
    let is_of_request =
        last_hop(case.suspect.problem) == Hop::Http && case.suspect.problem != Unreachable;
    let url = own.iter().find(|found| !found.scheme.is_empty());
    // A program that names both a URL and an address has resolved the one to the other, or has gone to a proxy.
    let address = own
        .iter()
        .rfind(|found| found.scheme.is_empty())
        .filter(|address| {
            url.is_none_or(|url| {
                !is_of_request
                    && (url.port != address.port || address.host.parse::<IpAddr>().is_err())
            })
        });
    let told = named.as_ref().or(address).or(url).or(around
        .iter()
        .find(|found| !is_of_request || !found.scheme.is_empty()));
    match told.filter(|_| case.suspect.place.is_some()) {
        Some(told) => vec![(
            completed(told),
            told.scheme.is_empty() && !is_of_request && !case.says("connectionpool"),
        )],
        None => {
            let words = subjects::words(&case.suspect.line);
            let by_nc = words
                .windows(2)
                .filter(|_| words[0] == "nc")
                .find_map(|pair| {
                    Endpoint::parse(&pair.join(":"))
                        .filter(|found| found.host.parse::<u32>().is_err())
                });
            let calls = fetches(case);
            let mut all: Vec<Endpoint> = by_nc
                .into_iter()
                .chain(calls.into_iter().flat_map(subjects::endpoints))
                .collect();
            if all.is_empty() {
                all = in_command.clone();
            }
            if all.is_empty() {
                // Of a program's own text, only a sole URL says where it went.
                let texts = scene.named_texts();
                all.extend(
                    texts
                        .iter()
                        .flat_map(|text| text.lines())
                        .flat_map(subjects::endpoints)
                        .filter(|url| !url.scheme.is_empty()),
                );
                all.dedup();
                all.truncate(usize::from(all.len() == 1));
            }
            if all.is_empty() && scene.calls("kubectl") {
                let servers = scene
                    .sources()
                    .iter()
                    .filter(|line| line.trim_start().starts_with("server:"));
                all.extend(servers.flat_map(|line| subjects::endpoints(line)).take(1));
            }
            all.into_iter().map(|found| (found, false)).collect()
        }
    }
}

fn last_hop(problem: Problem) -> Hop {
    match problem {
        NameUnknown => Hop::Name,
        NoRoute | HostUnreachable | Refused | NoHandshake | NoAnswer | Dropped => Hop::Connection,
        IssuerUnknown | NoTrustStore | CertificateExpired | CertificateEarly | CertificateName
        | NotTls | TlsRefused => Hop::Tls,
        _ => Hop::Http,
    }
}

fn visit(case: &Case, endpoint: &Endpoint, is_direct: bool) -> Probed {
    let scene = case.scene;
    let problem = case.suspect.problem;
    let hop = last_hop(problem);
    let subject = match hop {
        Hop::Name => endpoint.host.clone(),
        Hop::Http if endpoint.scheme.starts_with("http") => endpoint.url(),
        _ => endpoint.authority(),
    };
    let unconfirmed = |evidence: String| suspected(problem, &subject, evidence);
    let by_variable = scene.proxy_for(endpoint);
    let proxies = scene.proxies();
    let (target, mut about_proxy) = match &by_variable {
        Some((name, proxy)) if !is_direct => (
            proxy,
            format!("{} is the proxy in {name}", proxy.authority()),
        ),
        Some((name, _)) => (
            endpoint,
            format!(
                "the step has {name}, but the program did not go through that proxy; sudo, for one, drops such variables"
            ),
        ),
        None => (endpoint, String::new()),
    };
    let is_proxy = proxies
        .iter()
        .any(|proxy| proxy.host == target.host && [0, proxy.port].contains(&target.port));
    if is_proxy && (is_direct || by_variable.is_none()) {
        about_proxy = format!(
            "{} is the proxy that the step's variables or its tool's settings name",
            target.authority()
        );
    }
    if let Some((_, proxy)) = by_variable
        .as_ref()
        .filter(|(_, proxy)| problem == ProxyRefuses && !proxy.is_private)
        && (case.says("407") || case.says("authentication required"))
    {
        return confirmed(
            LoginMissing,
            &proxy.authority(),
            format!("{about_proxy}, which has no USER:PASSWORD@"),
        );
    }
    // A login is never tried again, and nothing goes past a proxy that the step may have used.
    let is_behind_proxy = !is_direct
        && (is_proxy && hop > Hop::Connection
            || by_variable.is_none() && !is_proxy && !proxies.is_empty());
    if matches!(
        problem,
        LoginRefused | LoginMissing | HostKey | ProxyRefuses
    ) || is_behind_proxy && problem != Unreachable
    {
        return unconfirmed(about_proxy);
    }
    let is_own_action = case.suspect.is_witnessed
        && case.suspect.place == Some(scene.request.transcript.lines.len());
    let may_visit = (is_proxy || !is_behind_proxy)
        && (is_own_action || scene.may_visit(target))
        && !is_echo(case);
    let last = if is_proxy { Hop::Connection } else { hop };
    match walk(case, target, if hop < last { hop } else { last }, may_visit) {
        Ok(None) => unconfirmed(about_proxy),
        Ok(Some(well)) => match problem {
            NoAnswer | Dropped | TlsRefused | NoTrustStore | Redirected => unconfirmed(well),
            NoHandshake if !case.says("connect") => suspected(NoAnswer, &subject, well),
            IssuerUnknown if !case.suspect.needs_proof => suspected(OwnTrustStore, &subject, well),
            _ => Err(format!("{well}; {PASSING}")),
        },
        Err(mut found) => {
            found.evidence = format!("{}\n{about_proxy}", found.evidence)
                .trim_end()
                .to_owned();
            let is_vague = matches!(problem, Unreachable | Dropped | TlsRefused)
                || problem == NoHandshake && case.suspect.place.is_none();
            let is_timeout = problem == NoHandshake && found.problem == NoNameServer;
            match is_vague || is_timeout || found.problem.code() == problem.code() {
                true if problem != NoTrustStore => Ok(found),
                _ => unconfirmed(found.evidence),
            }
        }
    }
}

fn is_echo(case: &Case) -> bool {
    case.suspect.needs_proof && case.suspect.place.is_some()
}

/// The first hop that fails, or else how far all is well. `None` if that cannot be told without sending what may not be sent.
fn walk(
    case: &Case,
    target: &Endpoint,
    last: Hop,
    may_visit: bool,
) -> Result<Option<String>, Observation> {
    let Some(addresses) = dns::resolve(case.scene, &target.host, may_visit)? else {
        return Ok(None);
    };
    let listed: Vec<String> = addresses.iter().take(3).map(IpAddr::to_string).collect();
    let resolves = format!("{} resolves to {}", target.host, listed.join(", "));
    if last == Hop::Name {
        return Ok(Some(format!("{resolves} now")));
    }
    let resolves = if listed == [target.host.clone()] {
        String::new()
    } else {
        resolves + "\n"
    };
    let failure = |problem, evidence: String| {
        Observation::new(
            problem,
            &target.authority(),
            true,
            format!("{resolves}{evidence}"),
        )
    };
    let locally = ports::nobody_listens(&addresses, target.port);
    if !may_visit || target.port == 0 {
        return locally
            .filter(|_| target.port > 0)
            .map_or(Ok(None), |evidence| Err(failure(Refused, evidence)));
    }
    let stream =
        connect(case, &addresses, target.port).map_err(|(problem, evidence)| match locally {
            Some(locally) if problem == Refused => failure(problem, locally),
            _ => failure(problem, evidence),
        })?;
    let problem = case.suspect.problem;
    let speaks_tls = target.scheme == "https" || last == Hop::Tls;
    let is_other_fetch = last == Hop::Http && problem.code() != HttpFailed.code();
    if last == Hop::Tls || speaks_tls && (problem == Dropped || is_other_fetch) {
        let shaken = tls::handshake(case.scene, stream, target);
        // What the node's own CAs say is no matter to a program that is told not to check, or has a CA of its own.
        let calls = fetches(case);
        let is_unchecked = calls.iter().any(|call| {
            has_flag(call, 'k', "--insecure")
                || call.contains("--no-check")
                || call.contains("--ca")
        });
        if last < Hop::Http || shaken.is_err() && !is_unchecked {
            return shaken;
        }
    }
    // A loop that waits for a URL is also held up by its status.
    match last == Hop::Http
        && (problem != Unreachable
            || case.scene.request.transcript.has_timed_out && target.scheme.starts_with("http"))
    {
        true => head(case, target),
        false => Ok(Some(format!(
            "{} accepts connections now",
            target.authority()
        ))),
    }
}

fn connect(case: &Case, addresses: &[IpAddr], port: u16) -> Result<TcpStream, (Problem, String)> {
    let mut failure = (Unreachable, String::new());
    for ip in addresses.iter().take(2) {
        let address = SocketAddr::new(*ip, port);
        let patience = case.scene.time(CONNECT_MS);
        let error = match TcpStream::connect_timeout(&address, patience) {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let found = match error.kind() {
            ErrorKind::ConnectionRefused => (
                Refused,
                format!(
                    "{address} refuses the connection, so the host is up but that port is closed"
                ),
            ),
            ErrorKind::TimedOut => {
                let waited = Span(patience.as_millis() as u64);
                (
                    NoHandshake,
                    format!("{address} gives no answer to a handshake in {waited}"),
                )
            }
            ErrorKind::NetworkUnreachable => {
                let has_default = read_system("/proc/net/route")
                    .lines()
                    .any(|route| route.split('\t').nth(1) == Some("00000000"));
                let lack = if has_default || ip.is_ipv6() {
                    ""
                } else {
                    ", and no default route"
                };
                (NoRoute, format!("the node has no route to {ip}{lack}"))
            }
            ErrorKind::HostUnreachable => (
                HostUnreachable,
                format!("a connection to {address} is rejected as unreachable"),
            ),
            _ => (Unreachable, format!("{address}: {error}")),
        };
        // A name's other address often has no route, which is not why the step failed.
        if matches!(failure.0, Unreachable | NoRoute) {
            failure = found;
        }
    }
    Err(failure)
}

/// Gives the address that a process was waiting for the name by which the step knows it.
pub fn name_of_awaited(scene: &Scene) -> Option<Observation> {
    let awaited: SocketAddr = scene.request.awaited_address.parse().ok()?;
    let proxies = scene.proxies();
    let others = scene
        .sources()
        .iter()
        .flat_map(|line| subjects::endpoints(line));
    let mut known = proxies
        .iter()
        .cloned()
        .chain(others)
        .filter(|known| known.port == awaited.port())
        .take(3);
    let is_it = |known: &Endpoint| {
        dns::resolve(scene, &known.host, true)
            .is_ok_and(|found| found.is_some_and(|found| found.contains(&awaited.ip())))
    };
    let named = known.find(is_it)?;
    let mut evidence = Vec::from_iter(
        (named.host != awaited.ip().to_string())
            .then(|| format!("{} resolves to {}", named.host, awaited.ip())),
    );
    if proxies.contains(&named) {
        evidence.push(match &*named.scheme {
            "https" => "that is the step's proxy, given with https://, though most proxies speak plain HTTP",
            _ => "that is the step's proxy",
        }.to_owned());
    }
    Some(Observation::new(
        NoAnswer,
        &named.authority(),
        true,
        evidence.join("\n"),
    ))
}

/// Goes all the way to a URL's status. Gives the first thing that is wrong.
pub fn fault_of(case: &Case, url: &Endpoint) -> Option<Observation> {
    let is_direct = case.scene.proxies().is_empty() && case.scene.may_visit(url);
    is_direct
        .then(|| walk(case, url, Hop::Http, true).err())
        .flatten()
}
