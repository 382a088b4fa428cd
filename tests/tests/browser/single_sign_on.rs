//! Signing in through a real provider, in the console and from the command. The e2e suite has the forgeries.

use std::process::Stdio;

use dialhome_tests::browser::Browser;
use dialhome_tests::identity_provider::{HOST, IdentityProvider};
use dialhome_tests::terminal::Terminal;
use dialhome_tests::{Server, cli::Background, wait_for};

use crate::rig::{assert_lacks, with_browser};

fn with_provider(test: impl FnOnce(&Server, &mut IdentityProvider, &mut Browser)) {
    let Some(mut provider) = IdentityProvider::new() else {
        return;
    };
    with_browser(|browser| {
        let server = Server::new().config(&provider.config()).launch();
        provider.start(&[&server]);
        test(&server, &mut provider, browser);
    });
}

#[test]
fn a_person_signs_in_to_the_console_with_the_role_of_their_group() {
    with_provider(|server, provider, browser| {
        server.token(&["--name", "web-1", "--label", "team=web"]);
        server.token(&["--name", "db-1", "--label", "team=db"]);
        let offer = format!("Sign in with {HOST}");
        browser.open(&format!("{}/#/?order=name", server.url()));
        browser.sees("button", &offer);
        browser.inspect("single-sign-on");
        browser.click(&offer);
        browser.click("deny");
        browser.sees(".problem", "the person said no");
        browser.click(&offer);
        browser.click("nia");
        browser.sees(
            ".problem",
            "no group of nia@example.com (sales) has a role here",
        );

        // It forgets who has signed in there, and signs with another key.
        provider.start(&[server]);
        browser.click(&offer);
        browser.click("wes");
        browser.sees(".who", "wes@example.com · operator · team=web");
        browser.sees("td", "web-1");
        assert_eq!(
            browser.eval("location.hash + document.cookie"),
            "#/?order=name"
        );
        assert_lacks(&browser.text(), "db-1");
        server
            .cli(&["audit", "--operator", "wes@example.com"])
            .prints("wes@example.com signed in to the console as operator for team=web, through the group web");

        browser.click("Sign out");
        browser.sees("h1", "Sign in");
        assert_lacks(&server.cli(&["operator", "list"]).text(), "wes");
        provider.stop();
        browser.click(&offer);
        // For a moment the server still knows where the provider's page was.
        wait_for("the server finds the provider gone", || {
            browser.open(&format!("{}/v1/oidc/start", server.url()));
            browser.eval("new Promise(done => setTimeout(done, 200))");
            browser
                .text_of(".problem")
                .contains("API keys still work")
                .then_some(())
        });
        browser.fill("key", &server.admin_value("key"));
        browser.press("\r");
        browser.sees(".who", "admin");
    });
}

#[test]
fn the_command_gets_its_key_through_the_browser() {
    with_provider(|server, _, browser| {
        let login = ["--config", "ana.toml", "login", &server.url(), "--oidc"];
        let waiting = Background::start(server.cli_command(&login).stdin(Stdio::null()));
        waiting.wait_for_text("&port=");
        browser.open(waiting.stdout().trim());
        browser.click("ana");
        browser.sees("body", "return to the terminal");
        waiting
            .finish()
            .ok()
            .says("Logged in as ana@example.com, with the role admin until");
        let first = server.folder.read("ana.toml");

        // With no display, as over SSH. The provider still knows her, and the config is renewed unasked.
        let mut terminal = Terminal::start(server.cli_command(&login));
        terminal.expect("paste the code");
        let link = wait_for("the link is shown", || {
            let shown = terminal.shown();
            let (line, _) = shown[shown.find("https://")?..].split_once('\n')?;
            Some(line.trim().to_owned())
        });
        browser.open(&link);
        browser.sees("h1", "Finish in your terminal");
        browser.inspect("code");
        terminal.press(&format!(" {}\r", browser.text_of(".secret")));
        assert_eq!(terminal.finish(), Some(0));
        assert_ne!(server.folder.read("ana.toml"), first);
        server
            .cli(&["--config", "ana.toml", "audit"])
            .ok()
            .prints("to the command line as admin");
    });
}
