//! The console in real Chromium.

mod access;
mod journey;
mod markup;

use std::sync::{Mutex, PoisonError};

use dialhome_tests::browser::Browser;
use dialhome_tests::{Server, has_program, require};

/// One test starves the machine, so they take turns.
static MACHINE: Mutex<()> = Mutex::new(());

/// Gives the test a browser that a link has signed in as the administrator.
fn signed_in(test: impl FnOnce(&mut Server, &mut Browser)) {
    if !require("chromium", has_program("chromium")) {
        return;
    }
    let _turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut server = Server::start();
    let mut browser = Browser::start();
    browser.open(&server.cli(&["console", "--print"]).ok().line());
    browser.sees("main", "No machine has dialled home yet");
    test(&mut server, &mut browser);
    assert_eq!(browser.complaints, [""; 0]);
}
