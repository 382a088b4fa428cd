//! Why a sign-in has failed, in words for the person and the audit log.

use openidconnect::core::CoreErrorResponseType;
use openidconnect::{
    ClaimsVerificationError, DiscoveryError, RequestTokenError, StandardErrorResponse,
    UserInfoError,
};

use super::http::Failed;

#[derive(Clone, Debug)]
pub enum Fault {
    /// What was shown proves nothing.
    Refused(String),
    /// The provider cannot be used just now.
    Unavailable(String),
}

pub fn unavailable(cause: impl std::fmt::Display) -> Fault {
    Fault::Unavailable(format!(
        "the server cannot use the identity provider: {cause}. API keys still work"
    ))
}

pub fn of_discovery(error: DiscoveryError<Failed>) -> Fault {
    match error {
        DiscoveryError::Request(cause) => unavailable(cause),
        DiscoveryError::Response(_, _, cause) => {
            unavailable(format!("{cause}; check `issuer` under [oidc]"))
        }
        DiscoveryError::Validation(cause) => unavailable(format!(
            "{cause}; `issuer` under [oidc] must be exactly what the provider calls itself"
        )),
        DiscoveryError::Parse(cause) => unavailable(format!(
            "its discovery document or its keys cannot be read ({cause})"
        )),
        other => unavailable(other),
    }
}

pub fn of_exchange(
    error: RequestTokenError<Failed, StandardErrorResponse<CoreErrorResponseType>>,
) -> Fault {
    match error {
        RequestTokenError::ServerResponse(answer) => Fault::Refused(match answer.error() {
            CoreErrorResponseType::InvalidGrant => {
                "the provider refused the code, which is used, expired or from another sign-in; start again".to_owned()
            }
            CoreErrorResponseType::InvalidClient => {
                "the provider refused this server's `client_id` or its secret; check them under [oidc]".to_owned()
            }
            _ => format!("the provider refused the code: {answer}"),
        }),
        RequestTokenError::Request(cause) => unavailable(cause),
        // The parser's own words could quote a token.
        RequestTokenError::Parse(..) => unavailable(
            "the answer of its token endpoint cannot be read; a standard claim in the ID token, such as `address`, may have the wrong type",
        ),
        RequestTokenError::Other(cause) => unavailable(cause),
    }
}

pub fn of_token(error: ClaimsVerificationError) -> Fault {
    use ClaimsVerificationError as Wrong;
    Fault::Refused(match error {
        Wrong::Expired(detail) => format!(
            "the ID token has expired ({detail}); compare the clocks of this server and the provider"
        ),
        Wrong::InvalidAudience(detail) => format!("the ID token has the wrong audience: {detail}"),
        Wrong::InvalidIssuer(detail) => format!("the ID token has the wrong issuer: {detail}"),
        Wrong::InvalidNonce(_) => {
            "the ID token has the wrong nonce, so it is from another sign-in".to_owned()
        }
        Wrong::SignatureVerification(cause) => {
            format!("the ID token's signature does not match the provider's keys ({cause})")
        }
        other => format!("the ID token is not valid: {other}"),
    })
}

pub fn of_user_info(error: UserInfoError<Failed>) -> Fault {
    match error {
        UserInfoError::ClaimsVerification(cause) => {
            Fault::Refused(format!("the provider's userinfo is not valid: {cause}"))
        }
        UserInfoError::Request(cause) => unavailable(cause),
        UserInfoError::Response(status, ..) => {
            unavailable(format!("its userinfo endpoint answered with HTTP {status}"))
        }
        _ => unavailable("its userinfo endpoint gave an answer that cannot be read"),
    }
}
