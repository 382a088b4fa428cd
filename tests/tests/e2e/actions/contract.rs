//! The contract, for the rows that need no VM.

use dialhome_shared::step::actions::Task;
use dialhome_tests::contract::{Contract, ROWS, STATELESS};
use dialhome_tests::web::Web;

use crate::system::System;

#[test]
fn every_action_has_a_row() {
    for key in Task::KEYS {
        let start = format!("{}:", key.name);
        let mut steps = ROWS.iter().map(|row| row.step.trim_start_matches("{ "));
        let has_row = steps.any(|step| step.starts_with(&start));
        assert_ne!(has_row, STATELESS.contains(&key.name), "{}", key.name);
    }
}

#[test]
fn every_action_foretells_changes_once_and_mends_a_change_by_hand() {
    let Some(system) = System::with_apt().filter(|_| super::has_nginx()) else {
        return;
    };
    let web = Web::start();
    let contract = Contract::prepare(&system.rig.server, "web-1", &web, false);
    contract.check_first_runs();
    contract.check_changes_by_hand();
}
