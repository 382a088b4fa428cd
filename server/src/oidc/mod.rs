//! The OpenID Connect provider: the authorization code flow, with PKCE, a state and a nonce.

mod faults;
mod http;

use std::time::{Duration, Instant};

use dialhome_shared::id::Sha256;
use dialhome_shared::tls::{Roots, Trust};
use dialhome_shared::url::ServerUrl;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreJsonWebKeySet,
    CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::{
    AccessToken, AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IdToken, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, SubjectIdentifier, TokenResponse,
    UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::domain::person::{Claims, Mapping};
pub use faults::Fault;
use faults::unavailable;
use http::Http;
pub use http::is_protected;

/// Anyone may start a sign-in, so this bounds how often strangers can make the server ask the provider.
const DISCOVERY_LIFE: Duration = Duration::from_secs(2);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The claims that the standard does not name, such as the groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    all: Claims,
}
impl AdditionalClaims for OtherClaims {}

type Token = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

#[derive(Clone)]
pub struct Settings {
    pub issuer: IssuerUrl,
    pub client_id: ClientId,
    pub client_secret: Option<ClientSecret>,
    pub scopes: Option<Vec<String>>,
    pub roots: Roots,
    /// Where browsers reach the console, if a proxy hides that.
    pub console_url: Option<ServerUrl>,
    pub mapping: Mapping,
}

/// What the end of a sign-in must know of its start.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    redirect: RedirectUrl,
}

pub struct Provider {
    pub settings: Settings,
    http: Http,
    discovered: Mutex<Option<(Instant, Result<CoreProviderMetadata, Fault>)>>,
}

impl Provider {
    /// It asks the provider nothing, so the server starts while that is down.
    pub fn new(settings: Settings, pin: Sha256) -> Self {
        let roots = Some(settings.roots.clone());
        Self {
            settings,
            http: Http(Trust { pin, roots }),
            discovered: Mutex::default(),
        }
    }

    async fn metadata(&self) -> Result<CoreProviderMetadata, Fault> {
        let mut last = self.discovered.lock().await;
        if let Some((at, answer)) = &*last
            && at.elapsed() < DISCOVERY_LIFE
        {
            return answer.clone();
        }
        let answer = CoreProviderMetadata::discover_async(self.settings.issuer.clone(), &self.http)
            .await
            .map_err(faults::of_discovery);
        *last = Some((Instant::now(), answer.clone()));
        answer
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Client {
        let needs_post = metadata
            .token_endpoint_auth_methods_supported()
            .is_some_and(|methods| !methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        CoreClient::from_provider_metadata(
            metadata,
            self.settings.client_id.clone(),
            self.settings.client_secret.clone(),
        )
        .set_auth_type(match needs_post {
            true => AuthType::RequestBody,
            false => AuthType::BasicAuth,
        })
    }

    fn scopes(&self, metadata: &CoreProviderMetadata) -> Vec<Scope> {
        // Some providers send groups only for this scope, and others refuse a scope that they do not know.
        let has_groups = metadata
            .scopes_supported()
            .is_some_and(|all| all.iter().any(|scope| scope.as_str() == "groups"));
        let usual = ["email", "profile"]
            .into_iter()
            .chain(has_groups.then_some("groups"));
        let chosen = self.settings.scopes.clone();
        chosen
            .unwrap_or_else(|| usual.map(str::to_owned).collect())
            .into_iter()
            .filter(|scope| scope != "openid")
            .map(Scope::new)
            .collect()
    }

    /// Gives the provider's page, to which the browser goes.
    pub async fn start(&self, redirect: String) -> Result<(String, Request), Fault> {
        let redirect = RedirectUrl::new(redirect).map_err(unavailable)?;
        let metadata = self.metadata().await?;
        if !is_protected(metadata.authorization_endpoint().url()) {
            return Err(unavailable("its sign-in page is not HTTPS"));
        }
        let scopes = self.scopes(&metadata);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = self
            .client(metadata)
            .set_redirect_uri(redirect.clone())
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes)
            .set_pkce_challenge(challenge)
            .url();
        let request = Request {
            state: state.into_secret(),
            nonce,
            verifier,
            redirect,
        };
        Ok((url.into(), request))
    }

    /// Trades the provider's code for the person's claims, and checks them.
    pub async fn finish(&self, request: Request, code: String) -> Result<Claims, Fault> {
        let metadata = self.metadata().await?;
        let tokens = self
            .client(metadata.clone())
            .set_redirect_uri(request.redirect)
            .exchange_code(AuthorizationCode::new(code))
            .map_err(unavailable)?
            .set_pkce_verifier(request.verifier)
            .request_async(&self.http)
            .await
            .map_err(faults::of_exchange)?;
        let token: Token = tokens
            .id_token()
            .and_then(|token| token.to_string().parse().ok())
            .ok_or_else(|| unavailable("it gave no ID token"))?;

        // Fetched after the token was signed, so a rotation can never leave them behind.
        let keys = CoreJsonWebKeySet::fetch_async(metadata.jwks_uri(), &self.http)
            .await
            .map_err(faults::of_discovery)?;
        let client = self.client(metadata.set_jwks(keys));
        let verifier = client
            .id_token_verifier()
            .set_other_audience_verifier_fn(|_| true);
        let verified = token
            .into_claims(&verifier, &request.nonce)
            .map_err(faults::of_token)?;
        // A token for several audiences must say that it was issued to this one.
        let is_ours = match verified.authorized_party() {
            Some(party) => *party == self.settings.client_id,
            None => verified.audiences().len() == 1,
        };
        if !is_ours {
            return Err(Fault::Refused(
                "the ID token has the wrong audience: it was issued to another client".to_owned(),
            ));
        }

        let mut claims = as_claims(&verified);
        let mapping = &self.settings.mapping;
        if mapping.has_groups(&claims) && mapping.has_name(&claims) {
            return Ok(claims);
        }
        let mut more = match self
            .user_info(&client, tokens.access_token(), verified.subject())
            .await
        {
            // The token has all that is needed, if not the best name.
            Err(Fault::Unavailable(_))
                if mapping.has_groups(&claims) && mapping.name(&claims).is_ok() =>
            {
                Claims::new()
            }
            more => more?,
        };
        // Userinfo cannot vouch for another address than its own.
        if claims
            .get("email")
            .is_some_and(|own| more.get("email") != Some(own))
        {
            more.remove("email_verified");
        }
        for (name, value) in more {
            claims.entry(name).or_insert(value);
        }
        Ok(claims)
    }

    async fn user_info(
        &self,
        client: &Client,
        token: &AccessToken,
        subject: &SubjectIdentifier,
    ) -> Result<Claims, Fault> {
        let Ok(request) = client.user_info(token.clone(), Some(subject.clone())) else {
            return Ok(Claims::new());
        };
        let info: UserInfoClaims<OtherClaims, CoreGenderClaim> = request
            .request_async(&self.http)
            .await
            .map_err(faults::of_user_info)?;
        Ok(as_claims(&info))
    }
}

fn as_claims(claims: &impl Serialize) -> Claims {
    match serde_json::to_value(claims) {
        Ok(serde_json::Value::Object(all)) => all,
        _ => Claims::new(),
    }
}
