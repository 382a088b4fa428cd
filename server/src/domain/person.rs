//! What the claims of an identity provider make of a person: a name, a role and a scope.

use dialhome_shared::api::Role;
use dialhome_shared::selector::Selector;
use dialhome_shared::text;
use serde_json::{Map, Value};

use super::access::MAX_NAME;

pub type Claims = Map<String, Value>;

/// One entry of `roles`.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupRole {
    pub group: String,
    pub role: Role,
    pub scope: Option<Selector>,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub roles: Vec<GroupRole>,
    pub groups_claim: String,
    pub name_claim: Option<String>,
    /// The provider's host.
    pub domain: String,
}

fn text_of<'a>(claims: &'a Claims, name: &str) -> Option<&'a str> {
    Some(claims.get(name)?.as_str()?.trim()).filter(|text| !text.is_empty())
}

impl Mapping {
    /// Whether the provider's userinfo endpoint could add nothing that matters.
    pub fn is_answered_by(&self, claims: &Claims) -> bool {
        claims.contains_key(&self.groups_claim)
            && claims.contains_key(self.name_claim.as_deref().unwrap_or("email"))
    }

    /// It always has an `@`, so no person can pass for `admin` or a pipeline in the audit log.
    pub fn name(&self, claims: &Claims) -> Result<String, String> {
        let at_provider = |name: &str| format!("{name}@{}", self.domain);
        let is_unverified = claims.get("email_verified") == Some(&Value::Bool(false));
        let trusted = match &self.name_claim {
            Some(claim) => Some(text_of(claims, claim).ok_or_else(|| {
                format!("the provider sent no claim `{claim}`, which `name_claim` asks for")
            })?),
            None => text_of(claims, "email").filter(|_| !is_unverified),
        };
        let name = match trusted {
            Some(name) if name.contains('@') => name.to_owned(),
            Some(name) => at_provider(name),
            // People may choose these themselves, so one that looks like an address gets the suffix too.
            None => text_of(claims, "preferred_username")
                .or(text_of(claims, "sub"))
                .map(at_provider)
                .ok_or("the provider sent no name")?,
        };
        if name.len() > MAX_NAME || name.chars().any(|c| c.is_control() || text::is_hazard(c)) {
            return Err(format!(
                "the name `{}` has over {MAX_NAME} bytes or a control character; choose another claim with `name_claim`",
                text::harmless(&text::shorten(&name, 60))
            ));
        }
        Ok(name)
    }

    /// The first entry whose group the person is in.
    pub fn role(&self, name: &str, claims: &Claims) -> Result<&GroupRole, String> {
        let claim = &self.groups_claim;
        let groups: Vec<&str> = match claims.get(claim) {
            Some(Value::Array(all)) => all.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(one)) => vec![one],
            _ => {
                return Err(format!(
                    "the provider sent no claim `{claim}` with the groups of {name}; \
                     an admin can add it there, or set `groups_claim` or `scopes` under [oidc]"
                ));
            }
        };
        let found = self.roles.iter().find(|one| groups.contains(&&*one.group));
        found.ok_or_else(|| match groups.is_empty() {
            true => format!("{name} is in no group, and so has no role here; ask an admin"),
            false => format!(
                "no group of {name} ({}) has a role here; ask an admin",
                text::some_names(&groups)
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mapping() -> Mapping {
        let roles = json!([
            {"group": "platform", "role": "admin"},
            {"group": "web", "role": "operator", "scope": "team=web"},
        ]);
        Mapping {
            roles: serde_json::from_value(roles).unwrap(),
            groups_claim: "groups".to_owned(),
            name_claim: None,
            domain: "id.example.com".to_owned(),
        }
    }

    fn claims(value: Value) -> Claims {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn only_a_claim_that_the_provider_vouches_for_stands_as_an_address() {
        let cases = [
            (json!({"email": "a@b.c", "sub": "1"}), "a@b.c"),
            (json!({"email": "admin"}), "admin@id.example.com"),
            (
                json!({"email": "a@b.c", "email_verified": false, "sub": "1"}),
                "1@id.example.com",
            ),
            (
                json!({"preferred_username": "a@b.c", "sub": "1"}),
                "a@b.c@id.example.com",
            ),
        ];
        for (given, name) in cases {
            assert_eq!(mapping().name(&claims(given)).unwrap(), name);
        }
        for bad in ["a\n@b.c", "a\u{202e}@b.c", &"a".repeat(MAX_NAME)] {
            assert!(mapping().name(&claims(json!({"email": bad}))).is_err());
        }
    }

    #[test]
    fn a_chosen_name_claim_has_no_fallback() {
        let mapping = Mapping {
            name_claim: Some("upn".to_owned()),
            ..mapping()
        };
        assert_eq!(mapping.name(&claims(json!({"upn": "a@b"}))).unwrap(), "a@b");
        let refusal = mapping.name(&claims(json!({"email": "a@b"})));
        assert!(refusal.unwrap_err().contains("`upn`"));
    }

    #[test]
    fn the_first_listed_group_decides() {
        let mapping = mapping();
        let role = |groups| {
            let found = mapping.role("ana", &claims(json!({"groups": groups})));
            found.map(|found| found.role)
        };
        assert_eq!(role(json!(["web", "platform"])), Ok(Role::Admin));
        assert_eq!(role(json!("web")), Ok(Role::Operator));
        let refusal = role(json!(["Platform", "platform-2", 7])).unwrap_err();
        assert!(refusal.contains("(Platform, platform-2)"), "{refusal}");
        assert!(role(json!([])).unwrap_err().contains("in no group"));
        assert!(role(json!(null)).unwrap_err().contains("no claim `groups`"));
    }
}
