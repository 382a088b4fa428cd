//! One rule of truth, wherever a value is asked for yes or no.

use dialhome_shared::step::Action;
use dialhome_shared::step::actions::service::Service;

use crate::fixture::{self, Setup};
use crate::rendering::text_of;

const NO: [&str; 11] = [
    "false",
    "False",
    "FALSE",
    "no",
    "No",
    "n",
    "off",
    "OFF",
    "0",
    "'0'",
    "' false '",
];
const YES: [&str; 8] = ["true", "True", "TRUE", "yes", "Y", "on", "1", "'1'"];

/// Each holds if and only if `X` does.
const CONDITIONS: [&str; 18] = [
    "X",
    "X and true",
    "true and X",
    "X or false",
    "not not X",
    "X | bool",
    "X is true",
    "X is not false",
    "X == true",
    "X != false",
    "true == X == true",
    "false != X not in [false]",
    "X != 'false'",
    "X in [true]",
    "(true if X else false)",
    "[X] | select | length == 1",
    "[vars] | rejectattr('wipe') | length == 0",
    "[X] | map('bool') | first",
];

fn steps(value: &str, steps: &str, template: &str) -> Vec<Action> {
    let vars = format!("wipe: {value}");
    let files = [("a.vars", vars.as_bytes()), ("t", template.as_bytes())];
    let setup = Setup {
        files: &files,
        vars: Some(&[]),
        ..Setup::default()
    };
    let plan = format!("target: all\nvars: {{ wipe: false }}\nsteps:\n{steps}");
    setup
        .render(plan)
        .into_iter()
        .map(|step| step.action)
        .collect()
}

#[test]
fn a_flag_means_the_same_everywhere() {
    for (value, holds) in NO
        .map(|word| (word, false))
        .into_iter()
        .chain(YES.map(|word| (word, true)))
    {
        for condition in CONDITIONS.map(|condition| condition.replace('X', "vars.wipe")) {
            let plan = format!(
                "- {{ reboot: true, if: \"{condition}\" }}\n- file: {{ path: a, template: t }}"
            );
            let template = format!(
                "${{% if {condition} %}}a${{% endif %}}${{% for _ in [1] if {condition} %}}b${{% endfor %}}"
            );
            let mut actions = steps(value, &plan, &template);
            assert_eq!(
                text_of(actions.remove(1)),
                if holds { "ab" } else { "" },
                "{value}: {condition}"
            );
            assert_eq!(
                matches!(actions[0], Action::Reboot(_)),
                holds,
                "{value}: {condition}"
            );
        }
        let action = steps(
            value,
            "- service: { name: a, enabled: '${{ vars.wipe }}' }",
            "",
        )
        .remove(0);
        assert!(
            matches!(action, Action::Service(Service { enabled: Some(enabled), .. }) if enabled == holds),
            "{value}"
        );
    }
}

#[test]
fn a_label_is_a_flag_in_a_template_and_keeps_its_text() {
    let template = "${% if node.labels.off %}a${% elif node.labels.role %}b${% endif %} \
                    ${{ node.labels.off and 1 }} ${{ '' or node.labels.role }} ${{ 'no' == 'off' }}";
    assert_eq!(fixture::template(template).unwrap(), "b false web false");
}
