//! Gets the code of a sign-in from the person's browser: on a loopback port, or pasted.

use std::convert::Infallible;
use std::io::{self, BufRead, IsTerminal, Read};
use std::net::Ipv4Addr;

use dialhome_shared::api::LoginCode;
use dialhome_shared::id::Sha256;
use dialhome_shared::units::Span;
use dialhome_shared::url::ServerUrl;
use http::{Request, Response, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::failure::{Failure, NO_ACCESS, Result, WORK_FAILED};
use crate::{browser, output};

/// The server gives a sign-in no longer.
const PATIENCE: Span = Span::seconds(10 * 60);

/// The code, or why the server has refused.
type Outcome = Result<LoginCode, String>;

pub fn code(server: &ServerUrl, challenge: Sha256, wants_paste: bool) -> Result<LoginCode> {
    let link = format!("{}/v1/oidc/start?challenge={challenge}", server.origin());
    if wants_paste || !browser::is_at_hand() && io::stdin().is_terminal() {
        return pasted(&link);
    }
    let waited = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .and_then(|runtime| runtime.block_on(received(&link, challenge)));
    let cannot = |error| {
        let advice = "--paste needs no port";
        Failure::new(
            WORK_FAILED,
            format!("cannot listen for the browser on 127.0.0.1: {error}; {advice}"),
        )
    };
    waited
        .map_err(cannot)?
        .map_err(|cause| Failure::new(NO_ACCESS, format!("you are not signed in: {cause}")))
}

fn pasted(link: &str) -> Result<LoginCode> {
    output::note(
        "Open this link in a browser and sign in. Then paste the code that the page shows:",
    );
    output::value(link)?;
    let mut line = String::new();
    io::BufReader::new(io::stdin().take(4096))
        .read_line(&mut line)
        .map_err(|error| Failure::usage(format!("cannot read the code from stdin: {error}")))?;
    line.parse().map_err(Failure::usage)
}

async fn received(link: &str, challenge: Sha256) -> io::Result<Outcome> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let link = format!("{link}&port={}", listener.local_addr()?.port());
    output::note(match browser::open(&link) {
        true => "Waiting for you to sign in. If no browser opens, open this link:",
        false => {
            "Waiting for you to sign in. Open this link on this machine, or start again with --paste:"
        }
    });
    let _ = output::value(&link);

    let (sender, mut outcomes) = mpsc::channel(1);
    let deadline = tokio::time::Instant::now() + PATIENCE.duration();
    loop {
        tokio::select! {
            // A browser may open connections that it never uses.
            accepted = listener.accept() => drop(tokio::spawn(answer(accepted?.0, challenge, sender.clone()))),
            Some(outcome) = outcomes.recv() => return Ok(outcome),
            () = tokio::time::sleep_until(deadline) => return Ok(Err(format!(
                "no browser came back from the identity provider within {PATIENCE}; if yours is on another machine, use --paste"
            ))),
        }
    }
}

/// Passes the outcome on only once the page has gone out, since the command then ends.
async fn answer(socket: TcpStream, challenge: Sha256, outcomes: mpsc::Sender<Outcome>) {
    let seen = std::sync::OnceLock::new();
    let page = |request: Request<_>| {
        let outcome = outcome(request.uri().query().unwrap_or_default(), challenge);
        let text = match outcome.map(|outcome| seen.get_or_init(|| outcome)) {
            Some(Ok(_)) => {
                "The provider has accepted you. Close this tab and return to the terminal."
                    .to_owned()
            }
            Some(Err(cause)) => format!("You are not signed in: {cause}"),
            None => "dialhome is waiting here for the end of a sign-in.".to_owned(),
        };
        let page = Response::builder()
            .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .body(text);
        async { Ok::<_, Infallible>(page.unwrap_or_default()) }
    };
    let _ = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), service_fn(page))
        .await;
    if let Some(outcome) = seen.into_inner() {
        let _ = outcomes.send(outcome).await;
    }
}

fn outcome(query: &str, challenge: Sha256) -> Option<Outcome> {
    let rest = query.strip_prefix(&format!("challenge={challenge}&"))?;
    form_urlencoded::parse(rest.as_bytes()).find_map(|(name, value)| match &*name {
        "code" => Some(value.parse()),
        "error" => Some(Err(value.into_owned())),
        _ => None,
    })
}
