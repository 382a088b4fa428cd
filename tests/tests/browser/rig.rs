//! A server, and a browser that is signed in to it.

use std::sync::{PoisonError, RwLock};

use dialhome_tests::browser::{self, Browser};
use dialhome_tests::{Server, has_program, require};

/// A test that starves the machine has it to itself.
static MACHINE: RwLock<()> = RwLock::new(());

/// The browser is signed in as the administrator.
pub fn signed_in(test: impl FnOnce(&mut Server, &mut Browser)) {
    with_browser(|browser| sign_in_for(browser, test));
}

pub fn signed_in_alone(test: impl FnOnce(&mut Server, &mut Browser)) {
    let _all = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
    run(|browser| sign_in_for(browser, test));
}

pub fn with_browser(test: impl FnOnce(&mut Browser)) {
    let _share = MACHINE.read().unwrap_or_else(PoisonError::into_inner);
    run(test);
}

fn run(test: impl FnOnce(&mut Browser)) {
    if require(browser::program(), has_program(browser::program())) {
        let mut browser = Browser::start();
        test(&mut browser);
        assert_eq!(browser.take_complaints(), [""; 0]);
    }
}

fn sign_in_for(browser: &mut Browser, test: impl FnOnce(&mut Server, &mut Browser)) {
    let mut server = Server::start();
    browser.open(&server.cli(&["console", "--print"]).ok().line());
    browser.sees("main", "No machine has dialled home yet");
    test(&mut server, browser);
}

/// `page` is what follows `#/`.
pub fn go(browser: &mut Browser, page: &str) {
    browser.eval(&format!(
        "location.hash = {}",
        serde_json::json!(format!("#/{page}"))
    ));
}

#[track_caller]
pub fn assert_lacks(text: &str, unwanted: &str) {
    assert!(!text.contains(unwanted), "{unwanted:?} is in:\n{text}");
}

/// The join token in the boot document on the page.
pub fn shown_token(browser: &mut Browser) -> String {
    let token =
        browser.wait_for(r"document.querySelector('pre').innerText.match(/dh1[\w.-]+/)?.[0]");
    token.as_str().unwrap().to_owned()
}
