//! Signing in to the console: a one-time link or a key is traded for a cookie.

use std::net::IpAddr;

use dialhome_shared::api::SignIn;
use dialhome_shared::id::Sha256;
use dialhome_shared::units::Span;

use super::Access;
use crate::clock::now;
use crate::service::audit::AuditEvent;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::random::random;
use crate::store::{Db, console_logins, sign_ins};

const LINK_LIFE: Span = Span::seconds(10 * 60);
const COOKIE_LIFE: Span = Span::seconds(24 * 3600);

pub(super) async fn issue(db: &mut Db, caller: &Caller, is_link: bool) -> Result<String> {
    let secret = hex::encode(random::<32>()?);
    let life = if is_link { LINK_LIFE } else { COOKIE_LIFE };
    console_logins::insert(
        db,
        Sha256::of(secret.as_bytes()),
        is_link,
        caller.operator.key_hash,
        now().plus(life),
        now(),
    )
    .await?;
    Ok(secret)
}

impl Access {
    pub async fn make_link(&self, caller: &Caller) -> Result<String> {
        let mut db = self.database.write().await?;
        let code = issue(&mut db, caller, true).await?;
        AuditEvent::new("console.link", "")
            .record(&mut db, caller)
            .await?;
        db.commit().await.map(|()| code)
    }

    /// Gives the cookie's value.
    pub async fn sign_in(
        &self,
        SignIn { key, code }: SignIn,
        from: IpAddr,
    ) -> Result<(Caller, String)> {
        let spent = || {
            Error::Unauthorized(
                "this link has been used or has expired; `dialhome console` makes another"
                    .to_owned(),
            )
        };
        let link = code.map(|code| Sha256::of(code.as_bytes()));
        let key_hash = match link {
            Some(link) => {
                console_logins::key_hash(&mut self.database.read().await?, link, true, now())
                    .await?
                    .ok_or_else(spent)?
            }
            None => Sha256::of(key.unwrap_or_default().trim().as_bytes()),
        };
        let caller = self.authenticate(key_hash, from).await?;

        let mut db = self.database.write().await?;
        if let Some(link) = link
            && !console_logins::delete(&mut db, link).await?
        {
            return Err(spent());
        }
        let cookie = issue(&mut db, &caller, false).await?;
        AuditEvent::new("console.sign_in", "")
            .record(&mut db, &caller)
            .await?;
        db.commit().await.map(|()| (caller, cookie))
    }

    pub async fn key_behind(&self, cookie: &str) -> Result<Sha256> {
        let found = console_logins::key_hash(
            &mut self.database.read().await?,
            Sha256::of(cookie.as_bytes()),
            false,
            now(),
        )
        .await?;
        found.ok_or_else(|| Error::Unauthorized("the session has ended; sign in again".to_owned()))
    }

    pub async fn sign_out(&self, caller: &Caller, cookie: &str) -> Result<()> {
        let mut db = self.database.write().await?;
        console_logins::delete(&mut db, Sha256::of(cookie.as_bytes())).await?;
        sign_ins::end_if_console(&mut db, caller.operator.key_hash, now()).await?;
        AuditEvent::new("console.sign_out", "")
            .record(&mut db, caller)
            .await?;
        db.commit().await
    }
}
