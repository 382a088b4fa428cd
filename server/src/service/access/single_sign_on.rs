//! Signing in through the identity provider, to the console or for `dialhome login --oidc`.
//!
//! Nothing is stored until the provider has vouched for someone. Until then the browser carries the
//! sign-in as a sealed ticket, which any server on the database can open.

use std::net::IpAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use dialhome_shared::api::{CommandLogin, LoginCode, OperatorInfo};
use dialhome_shared::id::Sha256;
use dialhome_shared::units::{Span, Time};
use serde::{Deserialize, Serialize};

use super::{Access, console_logins, new_api_key};
use crate::clock::now;
use crate::domain::access::Operator;
use crate::domain::person::Claims;
use crate::lock;
use crate::oidc::{Fault, Provider, Request};
use crate::service::audit::{Actor, AuditEvent};
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::random::random;
use crate::store::{operators, sign_ins};

const KEY_LIFE: Span = Span::seconds(12 * 3600);
/// For the person to get through the provider's pages, and then for the command to fetch its key.
const TICKET_LIFE: Span = Span::seconds(10 * 60);
const TICKET: &str = "sign-in ticket";

/// A sign-in that has begun.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    request: Request,
    expires_at: Time,
    pub command: Option<CommandLogin>,
}

/// What the provider has sent the browser back with. Providers add parameters of their own.
#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Callback {
    state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

pub enum SignedIn {
    /// The session's cookie.
    Console(String),
    Command(LoginCode),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(cause) => Self::Unauthorized(cause),
            Fault::Unavailable(cause) => Self::Unavailable(cause),
        }
    }
}

fn refused(cause: &str) -> Error {
    Error::Unauthorized(format!("{cause}; start again"))
}

fn used_before() -> Error {
    refused("this sign-in and its code have been used before")
}

/// The code is of no use without the secret whose hash the command has sent ahead.
fn code_hash(code: &LoginCode, challenge: Sha256) -> Sha256 {
    Sha256::of(format!("{code} {challenge}").as_bytes())
}

impl Access {
    pub fn provider(&self) -> Result<&Provider> {
        self.provider.as_ref().ok_or_else(|| {
            Error::NotFound(
                "this server has no single sign-on; use an API key, or add [oidc] to its server.toml".to_owned(),
            )
        })
    }

    /// Gives the provider's page, and the sealed ticket.
    pub async fn start_sign_on(
        &self,
        redirect: String,
        command: Option<CommandLogin>,
    ) -> Result<(String, String)> {
        let (url, request) = self.provider()?.start(redirect).await?;
        let ticket = serde_json::to_vec(&Ticket {
            request,
            expires_at: now().plus(TICKET_LIFE),
            command,
        })?;
        let sealed = self.database.seal.seal(TICKET, &ticket)?;
        Ok((url, BASE64_URL_SAFE_NO_PAD.encode(sealed)))
    }

    /// The browser's ticket, if the provider's answer is for it.
    pub fn open_ticket(&self, sealed: Option<&str>, answer: &Callback) -> Result<Ticket> {
        let open = |sealed: &str| {
            let sealed = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
            serde_json::from_slice::<Ticket>(&self.database.seal.unseal(TICKET, &sealed).ok()?).ok()
        };
        let ticket = sealed.and_then(open).ok_or_else(|| {
            refused("this browser has no sign-in under way at this address, so the state cannot be checked")
        })?;
        if answer.state.as_ref() != Some(&ticket.request.state) {
            return Err(refused(
                "the provider's answer has the wrong state, so it is not for this browser's latest sign-in",
            ));
        }
        Ok(ticket)
    }

    pub async fn finish_sign_on(
        &self,
        ticket: Ticket,
        answer: Callback,
        address: IpAddr,
    ) -> Result<SignedIn> {
        let provider = self.provider()?;
        if ticket.expires_at <= now() {
            return Err(refused(&format!("the sign-in took over {TICKET_LIFE}")));
        }
        let code = answer.into_code(&provider.settings.issuer)?;
        let state_hash = Sha256::of(ticket.request.state.as_bytes());
        if sign_ins::has_state(&mut self.database.read().await?, state_hash).await? {
            return Err(used_before());
        }
        if !lock(&self.exchanges).admits(address, now()) {
            return Err(Error::Unauthorized(
                "too many sign-ins from this address have failed; try again in a minute".to_owned(),
            ));
        }
        let claims = provider.finish(ticket.request, code).await?;
        lock(&self.exchanges).note_success(address);
        self.admit(&claims, state_hash, ticket.command, address)
            .await
    }

    async fn admit(
        &self,
        claims: &Claims,
        state_hash: Sha256,
        command: Option<CommandLogin>,
        address: IpAddr,
    ) -> Result<SignedIn> {
        let mapping = &self.provider()?.settings.mapping;
        let name = mapping.name(claims).map_err(Error::Forbidden)?;
        let granted = mapping.role(&name, claims).map_err(Error::Forbidden)?;
        let operator = Operator {
            name,
            // Of no key. The command gets its own later, and the console needs none.
            key_hash: Sha256::of(&random::<32>()?),
            role: granted.role,
            scope: granted.scope.clone(),
            created_at: now(),
            expires_at: Some(now().plus(KEY_LIFE)),
            revoked: false,
            is_person: true,
        };
        let detail = format!(
            "to the {} as {}, through the group {}; the provider's subject is {}",
            command.map_or("console", |_| "command line"),
            operator.rights(),
            granted.group,
            claims
                .get("sub")
                .and_then(|sub| sub.as_str())
                .unwrap_or_default()
        );
        let caller = Caller { operator, address };
        let code = LoginCode {
            secret: random()?,
            pin: self.pin,
        };

        let mut db = self.database.write().await?;
        if sign_ins::has_state(&mut db, state_hash).await? {
            return Err(used_before());
        }
        let code_hash = command.map(|command| code_hash(&code, command.challenge));
        sign_ins::insert(
            &mut db,
            &caller.operator,
            &granted.group,
            state_hash,
            code_hash,
        )
        .await?;
        AuditEvent::new("operator.sign_in", detail)
            .record(&mut db, &caller)
            .await?;
        let signed_in = match command {
            Some(_) => SignedIn::Command(code),
            None => SignedIn::Console(console_logins::issue(&mut db, &caller, false).await?),
        };
        db.commit().await.map(|()| signed_in)
    }

    /// At a start: a sign-in must not keep rights that the config no longer gives.
    pub async fn revoke_outdated_sign_ins(&self) -> Result<()> {
        let roles = self
            .provider
            .as_ref()
            .map(|one| &one.settings.mapping.roles);
        let mut all = sign_ins::active(&mut self.database.read().await?, now()).await?;
        all.retain(|(.., granted)| !roles.is_some_and(|roles| roles.contains(granted)));
        if all.is_empty() {
            return Ok(());
        }
        let mut db = self.database.write().await?;
        for (key_hash, name, granted) in all {
            sign_ins::revoke(&mut db, key_hash).await?;
            let detail = format!(
                "{name}: `roles` no longer gives the group {} the same rights",
                granted.group
            );
            AuditEvent::new("operator.revoke", detail)
                .record_by(&mut db, Actor::Server)
                .await?;
        }
        db.commit().await
    }

    /// Trades the code that the browser has passed to the command for the person's key.
    pub async fn key_for_code(&self, code: &LoginCode, verifier: &str) -> Result<OperatorInfo> {
        let code_hash = code_hash(code, Sha256::of(verifier.as_bytes()));
        let spent = || refused("this code is used, expired, or from another `dialhome login`");
        // A stranger's guess must not take the writer's turn.
        if !sign_ins::has_code(&mut self.database.read().await?, code_hash).await? {
            return Err(spent());
        }
        let key = new_api_key(self.pin)?;
        let key_hash = Sha256::of(key.as_bytes());
        let mut db = self.database.write().await?;
        sign_ins::set_key(&mut db, code_hash, key_hash, now().minus(TICKET_LIFE)).await?;
        let person = operators::with_key(&mut db, key_hash)
            .await?
            .ok_or_else(spent)?;
        db.commit().await?;
        Ok(OperatorInfo {
            key: Some(key),
            ..person.info(now())
        })
    }
}

impl Callback {
    fn into_code(self, issuer: &str) -> Result<String> {
        if let Some(other) = self.iss.filter(|named| named != issuer) {
            return Err(refused(&format!(
                "the answer has the wrong issuer, {other}"
            )));
        }
        match (self.error, self.code) {
            (Some(error), _) => Err(Error::Unauthorized(format!(
                "the provider answered `{error}`: {}",
                self.error_description
                    .as_deref()
                    .unwrap_or("no reason given")
            ))),
            (None, Some(code)) => Ok(code),
            (None, None) => Err(refused("the provider's answer has no code")),
        }
    }
}
