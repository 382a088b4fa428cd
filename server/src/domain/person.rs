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

/// A name with dots may also be a path, such as `realm_access.roles`. An email address that is marked as unverified is no claim.
fn claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let nested = || {
        let (first, rest) = name.split_once('.')?;
        rest.split('.')
            .try_fold(claims.get(first)?, |value, key| value.get(key))
    };
    let is_doubted = name == "email" && claims.get("email_verified") == Some(&Value::Bool(false));
    claims.get(name).or_else(nested).filter(|_| !is_doubted)
}

fn text_of<'a>(claims: &'a Claims, name: &str) -> Option<&'a str> {
    Some(claim(claims, name)?.as_str()?.trim()).filter(|text| !text.is_empty())
}

/// Some providers let people set their own address, and then say nothing of it.
fn has_verified_email(claims: &Claims) -> bool {
    claims.get("email_verified") == Some(&Value::Bool(true))
}

impl Mapping {
    pub fn has_groups(&self, claims: &Claims) -> bool {
        claim(claims, &self.groups_claim).is_some()
    }

    pub fn has_name(&self, claims: &Claims) -> bool {
        claim(claims, self.name_claim.as_deref().unwrap_or("email")).is_some()
    }

    /// It always has an `@`, so no person can pass for `admin` or a pipeline in the audit log.
    pub fn name(&self, claims: &Claims) -> Result<String, String> {
        let at_provider = |name: &str| format!("{name}@{}", self.domain);
        let trusted = match &self.name_claim {
            Some(claim) => Some(text_of(claims, claim).ok_or_else(|| {
                format!("the provider sent no claim `{claim}`, which `name_claim` asks for")
            })?),
            None => text_of(claims, "email").filter(|_| has_verified_email(claims)),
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
        let found = claim(claims, &self.groups_claim);
        let claim = &self.groups_claim;
        let groups: Vec<&str> = match found {
            _ if claim == "email" && !has_verified_email(claims) => {
                return Err(format!(
                    "the provider has not verified the email address of {name}"
                ));
            }
            None if claims
                .get("_claim_names")
                .is_some_and(|names| names.get(claim).is_some()) =>
            {
                return Err(format!(
                    "the provider left the groups of {name} out, as it does when there are too many; \
                     an admin can have it send only the groups that dialhome needs"
                ));
            }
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
            (json!({"email": "a@b.c", "email_verified": true}), "a@b.c"),
            (json!({"email": "a@b.c", "sub": "1"}), "1@id.example.com"),
            (
                json!({"email": "admin", "email_verified": true}),
                "admin@id.example.com",
            ),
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
            assert!(mapping().name(&claims(json!({"sub": bad}))).is_err());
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
    fn groups_may_be_nested_and_an_address_counts_as_one_only_if_verified() {
        let role = |groups_claim: &str, given| {
            let mapping = Mapping {
                groups_claim: groups_claim.to_owned(),
                ..mapping()
            };
            mapping.role("ana", &claims(given)).map(|found| found.role)
        };
        assert_eq!(
            role("realm.roles", json!({"realm": {"roles": ["web"]}})),
            Ok(Role::Operator)
        );
        assert_eq!(
            role("https://a.b/g", json!({"https://a.b/g": ["web"]})),
            Ok(Role::Operator)
        );
        for (verified, is_good) in [
            (json!(true), true),
            (json!(false), false),
            (json!(null), false),
        ] {
            let given = json!({"email": "web", "email_verified": verified});
            assert_eq!(role("email", given).is_ok(), is_good);
        }
        let left_out = role("groups", json!({"_claim_names": {"groups": "src1"}}));
        assert!(left_out.unwrap_err().contains("too many"));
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
