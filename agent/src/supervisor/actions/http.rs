//! `http`. The answer's body is the step's stdout.

use std::io::Read;
use std::time::Duration;

use dialhome_shared::http_client::{Request, describe_status};
use dialhome_shared::step::actions::http::{Http, is_safe};
use dialhome_shared::step::{Status, Verdict};
use dialhome_shared::tls::Roots;
use dialhome_shared::url::without_query;

use crate::supervisor::changes::Context;
use crate::supervisor::verdict::{failed, succeeded};

const PIECE_BYTES: u64 = 256 << 10;

pub fn request(context: &mut Context, http: &Http) -> Result<Verdict, Verdict> {
    let Http {
        url,
        method,
        headers,
        body,
        status,
        ca,
    } = http;
    let asked = format!("{method} {}", without_query(url));
    let is_safe = is_safe(method);
    let request = Request {
        method: method.clone(),
        body: body.clone(),
        roots: roots(context, ca)?,
        follows_redirects: is_safe && !status.iter().any(|code| (300..400).contains(code)),
        // The host may be at work on it. Giving up early would leave its fate unknown.
        answer_patience: context.attempt.step.policy.timeout,
        ..Request::get(url, headers)
    };
    context.executor.waiting_for = Some(format!("waiting for the answer to {asked}"));
    let sent = request.clone();
    let answer = context.executor.in_thread(move || sent.send())?;
    let answer = answer.map_err(|cause| failed(format!("{asked} failed: {cause}")))?;
    let code = answer.status();
    let is_good = status.contains(&code.as_u16()) || status.is_empty() && code.is_success();
    let answered = describe_status(&answer);

    context.executor.waiting_for = Some(format!("reading the answer to {asked}"));
    let mut body = answer.into_body().into_reader();
    loop {
        let (rest, piece, read) = context.executor.in_thread(move || {
            let mut piece = Vec::new();
            let read = body.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
            (body, piece, read)
        })?;
        body = rest;
        context.executor.print(&piece);
        match read {
            Ok(0) => break,
            Ok(_) => context.executor.pause(Duration::from_micros(1))?,
            Err(error) => {
                let cause = request.read_cause(error);
                return Err(Verdict {
                    changed: !is_safe,
                    ..Verdict::new(
                        Status::Failed,
                        format!("{asked}: {answered}, but the answer was cut: {cause}"),
                    )
                });
            }
        }
        context.executor.wait_for_room()?;
    }
    if is_good {
        return Ok(succeeded(!is_safe, ""));
    }
    let wanted: Vec<String> = status.iter().map(u16::to_string).collect();
    let wanted = if wanted.is_empty() {
        String::new()
    } else {
        format!(", not {}", wanted.join(" or "))
    };
    Err(failed(format!("{asked} failed: {answered}{wanted}")))
}

pub fn roots(context: &mut Context, ca: &Option<String>) -> Result<Roots, Verdict> {
    let Some(ca) = ca.clone() else {
        return Ok(Roots::default());
    };
    let folder = context.launcher.cwd.clone();
    let loaded = context
        .executor
        .in_thread(move || Roots::load(&ca, &folder))?;
    loaded.map_err(|cause| failed(format!("`ca`: {cause}")))
}
