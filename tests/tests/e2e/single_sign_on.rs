//! Single sign-on against a real provider, with curl as the browser. The `browser` suite has the pages.

use std::process::{Command, Stdio};

use dialhome_shared::id::Sha256;
use dialhome_shared::units::{Span, Time};
use dialhome_tests::cli::{Background, Finished};
use dialhome_tests::identity_provider::{IdentityProvider, SECRET};
use dialhome_tests::postgres::Postgres;
use dialhome_tests::{Api, Folder, Server, run, wait_until};
use serde_json::{Value, json};

use crate::rig::{assert_contains, text};

/// A browser's cookies.
struct Visitor(Folder);

impl Visitor {
    /// Gives where it is sent on to.
    fn get(&self, url: &str) -> String {
        let jar = self.0.path("cookies");
        let flags = [
            "--silent",
            "--insecure",
            "--noproxy",
            "*",
            "--output",
            "/dev/null",
        ];
        let mut curl = Command::new("curl");
        curl.args(flags)
            .args(["--cookie", &jar, "--cookie-jar", &jar]);
        run(curl.args(["--write-out", "%{redirect_url}", url]))
            .ok()
            .text()
    }

    /// From the server's first address, through the provider, to the callback that it has yet to open.
    fn callback(start: &str, person: &str) -> (Self, String) {
        let visitor = Self(Folder::new());
        let page = visitor.get(&visitor.get(start));
        let callback = visitor.get(&visitor.get(&format!("{page}/{person}")));
        assert_contains(&callback, "/v1/oidc/callback?");
        (visitor, callback)
    }

    fn is_signed_in(&self) -> bool {
        self.0.read("cookies").contains("__Host-dialhome\t")
    }
}

fn start_url(server: &Server) -> String {
    format!("{}/v1/oidc/start", server.url())
}

fn started() -> Option<(IdentityProvider, Server)> {
    let mut provider = IdentityProvider::new()?;
    let server = Server::new().config(&provider.config()).launch();
    provider.start(&[&server]);
    Some((provider, server))
}

/// Runs `login --oidc` for the config `PERSON.toml`. `finisher` is the server that the provider's answer reaches.
fn login(server: &Server, finisher: &Server, person: &str) -> Finished {
    let config = format!("{person}.toml");
    let mut command = server.cli_command(&["--config", &config, "login", &server.url(), "--oidc"]);
    let waiting = Background::start(command.stdin(Stdio::null()));
    waiting.wait_for_text("&port=");
    let link = waiting.stdout();
    let (visitor, callback) = Visitor::callback(link.trim(), person);
    // Another page cannot end the wait.
    let (_, port) = link.trim().split_once("&port=").unwrap();
    visitor.get(&format!("http://127.0.0.1:{port}/?error=meddling"));
    visitor.get(&visitor.get(&callback.replace(&server.url(), &finisher.url())));
    waiting.finish()
}

#[track_caller]
fn assert_last_refusal(server: &Server, cause: &str) {
    let last = &server.cli(&["audit", "--limit", "1", "--json"]).json()[0];
    assert_eq!(last["action"], "refused", "{last}");
    assert_contains(text(&last["detail"]), cause);
}

#[test]
fn a_forged_token_is_refused_and_audited() {
    let Some((mut provider, server)) = started() else {
        return;
    };
    let forgeries = [
        ("issuer", "has the wrong issuer"),
        ("audience", "has the wrong audience"),
        ("party", "issued to another client"),
        ("signature", "signature does not match"),
        ("unsigned", "No signature"),
        ("nonce", "has the wrong nonce"),
        ("expiry", "has expired"),
    ];
    for (forgery, cause) in forgeries {
        provider.set("forgery", json!(forgery));
        login(&server, &server, "ana").exits(3).says(cause);
        assert_last_refusal(&server, cause);
        assert!(!server.folder.has("ana.toml"));
    }
    // Signed again like the others, with nothing wrong.
    provider.set("forgery", json!("nothing"));
    login(&server, &server, "ana").ok();
}

#[test]
fn a_wrong_state_and_a_reused_code_are_refused_and_audited() {
    let Some((_provider, server)) = started() else {
        return;
    };
    let (owner, callback) = Visitor::callback(&start_url(&server), "ana");
    let before = owner.0.read("cookies");
    let (other, others_callback) = Visitor::callback(&start_url(&server), "wes");
    let stranger = Visitor(Folder::new());
    for (visitor, cause) in [
        (&stranger, "no sign-in under way"),
        (&other, "the wrong state"),
    ] {
        assert!(visitor.get(&callback).ends_with("#/not-signed-in"));
        assert_last_refusal(&server, cause);
        assert!(!visitor.is_signed_in());
    }

    assert!(owner.get(&callback).ends_with("#/signed-in"));
    assert!(owner.is_signed_in());
    owner.0.write("cookies", &before);
    owner.get(&callback);
    assert_last_refusal(&server, "its code have been used before");
    assert!(!owner.is_signed_in());

    // The used code under a state of one's own.
    let code = |url: &str| {
        url.split(['?', '&'])
            .find(|pair| pair.starts_with("code="))
            .unwrap()
            .to_owned()
    };
    other.get(&others_callback.replace(&code(&others_callback), &code(&callback)));
    assert_last_refusal(&server, "the provider refused the code");
    assert!(!other.is_signed_in());

    let (visitor, callback) = Visitor::callback(&start_url(&server), "ana");
    visitor.get(&callback.replace("iss=https", "iss=http"));
    assert_last_refusal(&server, "the answer has the wrong issuer");
    assert!(!server.log().contains(&code(&callback)[5..]) && !server.log().contains(SECRET));
}

#[test]
fn the_commands_code_works_once_and_only_with_its_verifier() {
    let Some((_provider, server)) = started() else {
        return;
    };
    let start = format!("{}?challenge={}", start_url(&server), Sha256::of(b"mine"));
    let (visitor, callback) = Visitor::callback(&start, "ana");
    let page = visitor.get(&callback);
    let (_, code) = page.split_once("#/code/").unwrap();
    assert!(!visitor.is_signed_in());
    let anyone = Api {
        key: None,
        ..server.api()
    };
    let ask = |verifier| anyone.post("/v1/oidc/key", &json!({"code": code, "verifier": verifier}));
    ask("another's").expect(401);
    assert_last_refusal(&server, "from another `dialhome login`");
    let person = ask("mine").expect(200);
    ask("mine").expect(401);

    let time = |field: &str| serde_json::from_value::<Time>(person[field].clone()).unwrap();
    assert_eq!(
        time("expires_at").since(time("created_at")).rounded(),
        Span::seconds(12 * 3600)
    );
    assert_eq!(
        server.folder.files_holding(&text(&person["key"])[5..45]),
        [""; 0]
    );
}

#[test]
fn a_person_has_the_role_and_scope_of_a_key_until_revoked() {
    let Some((mut provider, server)) = started() else {
        return;
    };
    let _agents = [("web-1", "team=web"), ("db-1", "team=db")]
        .map(|(name, label)| server.join_with(name, &["--label", label]));
    login(&server, &server, "nia")
        .exits(3)
        .says("no group of nia@example.com (sales)");
    assert_last_refusal(&server, "nia@example.com");
    login(&server, &server, "wes")
        .ok()
        .says("with the role operator for `team=web`");
    std::fs::copy(
        server.folder.join("wes.toml"),
        server.folder.join("laptop.toml"),
    )
    .unwrap();
    // With a new signing key, and the groups in the token and not at the userinfo endpoint.
    provider.set("claimsInToken", json!(true));
    provider.start(&[&server]);
    login(&server, &server, "wes").ok();
    provider.stop();

    let as_wes = |config: &str, args: &[&str]| server.cli(&[&["--config", config], args].concat());
    as_wes("laptop.toml", &["run", "web-1", "--", "true"]).ok();
    as_wes("wes.toml", &["run", "db-1", "--", "true"]).says("is outside `team=web`");
    as_wes("wes.toml", &["audit"])
        .exits(3)
        .says("this needs admin");
    assert_eq!(
        server.cli(&["audit", "--action", "run", "--json"]).json()[0]["operator"],
        "wes@example.com"
    );
    let plan = server.folder.write(
        "plan.yaml",
        "{ name: p, target: all, steps: [run: 'true'] }",
    );
    as_wes("wes.toml", &["apply", &plan, "--every", "1h"])
        .ok()
        .says("when your key expires");
    let schedule = || server.cli(&["schedule", "list", "--json"]).json()[0].clone();
    wait_until("the schedule has run", || {
        schedule()["last_status"] == "succeeded"
    });

    let people = server.cli(&["operator", "list", "--json"]).json();
    let names = Value::from_iter(
        people
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["name"], one["oidc"]])),
    );
    assert_eq!(names, json!([["admin", false], ["wes@example.com", true]]));
    server
        .cli(&["operator", "revoke", "wes@example.com"])
        .ok()
        .says("can sign in again");
    for config in ["laptop.toml", "wes.toml"] {
        as_wes(config, &["nodes"]).exits(3).says("login URL --oidc");
    }
    wait_until("the schedule stops", || schedule()["status"] == "stopped");
}

#[test]
fn a_sign_in_ends_when_the_config_no_longer_gives_its_rights() {
    let Some((provider, mut server)) = started() else {
        return;
    };
    for person in ["ana", "wes"] {
        login(&server, &server, person).ok();
    }
    server
        .cli(&["operator", "add", "ana@example.com", "--role", "viewer"])
        .exits(1)
        .says("is a person");
    server.folder.write(
        "server.toml",
        provider.config().replace("\"admin\"", "\"viewer\""),
    );
    server.restart();
    server.cli(&["--config", "ana.toml", "nodes"]).exits(3);
    server.cli(&["--config", "wes.toml", "nodes"]).ok();
    login(&server, &server, "ana")
        .ok()
        .says("with the role viewer");
    server.folder.write("server.toml", "");
    server.restart();
    server.cli(&["--config", "wes.toml", "nodes"]).exits(3);
    server
        .cli(&["audit"])
        .prints("`roles` no longer gives the group web");
}

#[test]
fn with_console_url_a_sign_in_may_begin_at_any_address() {
    let Some((provider, mut server)) = started() else {
        return;
    };
    let config = format!("{}console_url = '{}'", provider.config(), server.url());
    server.folder.write("server.toml", config);
    server.restart();
    let elsewhere = start_url(&server).replace("127.0.0.1", "localhost");
    let moved = Visitor(Folder::new()).get(&format!("{elsewhere}?challenge={}", Sha256::of(b"")));
    assert!(moved.starts_with(&start_url(&server)), "{moved}");
    let (visitor, callback) = Visitor::callback(&moved, "ana");
    assert_contains(&visitor.get(&callback), "#/code/");
}

#[test]
fn made_up_codes_soon_stop_reaching_the_provider() {
    let Some((_provider, server)) = started() else {
        return;
    };
    let (visitor, callback) = Visitor::callback(&start_url(&server), "ana");
    let ticket = visitor.0.read("cookies");
    wait_until("the address is held back", || {
        visitor.0.write("cookies", &ticket);
        visitor.get(&callback.replace("code=", "code=x"));
        server.cli(&["audit"]).text().contains("too many sign-ins")
    });
}

#[test]
fn a_sign_in_begun_on_one_server_ends_on_another() {
    let Some((mut provider, postgres)) = IdentityProvider::new().zip(Postgres::start()) else {
        return;
    };
    let first = Server::new()
        .config(&provider.config())
        .database(&postgres.url())
        .launch();
    let mut second = postgres.beside(&first).config(&provider.config());
    second.restart();
    provider.start(&[&first]);
    login(&first, &second, "ana").ok();
    let config = first
        .folder
        .read("ana.toml")
        .replace(&first.url(), &second.url());
    second.folder.write("ana.toml", config);
    second
        .cli(&["--config", "ana.toml", "operator", "list"])
        .ok()
        .prints("ana@example.com");
    second.cli(&["operator", "revoke", "ana@example.com"]).ok();
    first.cli(&["--config", "ana.toml", "nodes"]).exits(3);
}

#[test]
fn what_keeps_the_server_from_its_provider_is_named() {
    let Some(mut provider) = IdentityProvider::new() else {
        return;
    };
    let fails = |server: &Server, cause: &str| {
        let mut command =
            server.cli_command(&["--config", "new.toml", "login", &server.url(), "--oidc"]);
        let waiting = Background::start(command.stdin(Stdio::null()));
        waiting.wait_for_text("&port=");
        let visitor = Visitor(Folder::new());
        visitor.get(&visitor.get(waiting.stdout().trim()));
        waiting.finish().exits(3).says(cause);
        server.cli(&["nodes"]).ok();
    };
    fails(&Server::start(), "this server has no single sign-on");
    let config = provider.config();
    fails(
        &Server::new().config(&config).launch(),
        "Connection refused",
    );

    let with = |from: &str, to: &str| Server::new().config(&config.replace(from, to)).launch();
    let distrusting = with("ca = ", "# ca = ");
    let misnamed = with("\"\nclient_id", "/\"\nclient_id");
    let wrong_secret = with(
        &provider.folder.path("secret"),
        &provider.folder.write("other", "wrong"),
    );
    provider.start(&[&wrong_secret]);
    fails(&distrusting, "name that CA with `ca`");
    fails(&misnamed, "must be exactly what the provider calls itself");
    login(&wrong_secret, &wrong_secret, "ana")
        .exits(3)
        .says("`client_id` or its secret");

    let mut gone = Server::start();
    gone.stop();
    gone.cli(&["--config", "new.toml", "login", &gone.url(), "--oidc"])
        .exits(3)
        .says("cannot reach");
}

#[test]
fn a_mistake_under_oidc_stops_the_server_with_its_cause() {
    let folder = Folder::new();
    let good = format!(
        "[oidc]\nissuer = 'https://id.example.com'\nclient_id = 'dialhome'\nclient_secret_file = '{}'\nroles = [{{ group = 'a', role = 'admin' }}]",
        folder.write("secret", "\u{feff}secret \r\n")
    );
    Server::new().config(&good).launch();
    let mistakes = [
        ("https:", "http:", "must be an https:// URL"),
        (
            ".com",
            ".com/.well-known/openid-configuration",
            "must end before /.well-known/",
        ),
        ("client_id", "clientid", "client_id"),
        ("secret'", "none'", "cannot read `client_secret_file`"),
        (
            &folder.path("secret"),
            &folder.write("empty", "\n"),
            "the client's secret alone",
        ),
        ("'admin'", "'root'", "root"),
        (
            "{ group = 'a', role = 'admin' }",
            "",
            "nobody could sign in",
        ),
        (
            "}]",
            "}, { group = 'a', role = 'viewer' }]",
            "is in `roles` twice",
        ),
        (
            "'admin'",
            "'admin', scope = 'facts.os=debian'",
            "a scope cannot select by",
        ),
    ];
    for (right, wrong, cause) in mistakes {
        let mut server = Server::new().config(&good.replace(right, wrong));
        server.begin_start();
        assert!(!server.wait_for_exit().success());
        assert_contains(&server.log(), cause);
    }
}
