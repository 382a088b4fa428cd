//! `for_each`, `include`, files of vars, and restarts on change.

use dialhome_shared::step::actions::run::Run;
use dialhome_shared::step::actions::service::Service;
use dialhome_shared::step::{Action, Command, ServiceState, Status};

use crate::errors::assert_refused;
use crate::fixture::{SECRET, Setup, render, with_steps};

const GREET: &[u8] = b"params: { who:, word: hello }
steps:
  - { name: say, run: [echo, '${{ params.word }}', '${{ params.who }}'] }
  - { run: [echo, again], if: steps.say.changed }";

/// `NAME = WORDS` for each step, or its status if the server has decided it.
fn plan_context(files: &[(&str, &[u8])], plan: &str) -> Vec<String> {
    let plan = Setup {
        files,
        vars: Some(&[]),
        ..Setup::default()
    }
    .check(plan)
    .unwrap();
    let shown = plan
        .steps
        .iter()
        .zip(render(&plan))
        .map(|(planned, step)| match step.action {
            Action::Run(Run {
                command: Command::Argv(words),
            }) => format!("{} = {}", planned.name, words.join(" ")),
            Action::Decided { status, .. } => status.to_string(),
            other => panic!("{other:?}"),
        });
    shown.collect()
}

#[test]
fn for_each_makes_a_step_of_each_item() {
    let steps =
        "- { name: a, run: [x, '${{ item }}'], for_each: '${{ vars.list }}', if: item != 'a' }
- { name: 'user ${{ item.name }}', run: [x, '${{ item.id }}'], for_each: [{ name: u, id: 1.30 }] }
- { run: [x], for_each: [] }";
    assert_eq!(
        plan_context(&[], &with_steps(steps)),
        ["skipped", "a (b) = x b", "user u = x 1.30", "skipped"]
    );
}

#[test]
fn an_included_file_has_its_own_params_and_step_names() {
    let steps = "- { name: one, include: lib/greet.yaml, with: { who: '${{ node.name }}' } }
- { name: two, include: lib/greet.yaml, with: { who: '${{ item }}', word: hi }, for_each: [you] }
- { include: lib/greet.yaml, with: { who: nobody }, if: not steps.one.changed }";
    let found = plan_context(&[("lib/greet.yaml", GREET)], &with_steps(steps));
    assert_eq!(
        [&found[0], &found[2]],
        [
            "one: say = echo hello web-1",
            "two (you): say = echo hi you"
        ]
    );
    assert!(
        found[1].ends_with("= echo again") && found[4..] == ["skipped"; 2],
        "{found:?}"
    );
}

#[test]
fn an_included_file_finds_files_beside_itself() {
    let files: [(&str, &[u8]); 2] = [
        ("lib/a.yaml", b"- include: b.yaml"),
        ("lib/b.yaml", b"- { name: b, run: [b] }"),
    ];
    assert_eq!(
        plan_context(&files, &with_steps("- include: lib/a.yaml")),
        ["b = b"]
    );
}

#[test]
fn a_secret_param_stays_a_secret() {
    let include = with_steps("- { include: f, with: { who: '${{ secrets.a }}' } }");
    let errors = Setup {
        files: &[("f", GREET)],
        ..Setup::default()
    }
    .errors(&include);
    assert!(
        errors[0].starts_with("f:3:") && errors[0].contains("a secret here would be visible"),
        "{errors:?}"
    );
    let file = b"params: { who: }\nsteps: [{ run: a, env: { A: '${{ params.who }}' } }]";
    let step = Setup {
        files: &[("f", file)],
        ..Setup::default()
    }
    .render(include)
    .remove(0);
    assert!(step.has_secret && step.process.env["A"] == SECRET);
}

#[test]
fn bad_includes() {
    let twice = b"- { include: twice, for_each: [1, 2] }";
    let wide = format!("- {{ include: one, for_each: [{}] }}", "1,".repeat(200));
    let files = [
        ("f", GREET),
        ("twice", twice),
        ("wide", wide.as_bytes()),
        ("one", b"- run: a"),
    ];
    for (step, message) in [
        ("include: f", "needs the param `who`"),
        (
            "{ include: f, with: { who: a, wrd: b } }",
            "did you mean `word`?",
        ),
        (
            "{ include: f, with: { who: a }, retries: 1 }",
            "put it on the steps in the file",
        ),
        ("include: gone", "no such file"),
        ("include: twice", "never in a cycle"),
        (
            &format!("{{ include: wide, for_each: [{}] }}", "1,".repeat(200)),
            "at most 10000 steps",
        ),
    ] {
        let errors = Setup {
            files: &files,
            ..Setup::default()
        }
        .errors(with_steps(&format!("- {step}")));
        assert!(
            errors.first().is_some_and(|error| error.contains(message)),
            "{step}: {errors:?}"
        );
    }
    let cases = [
        ("- { run: a, with: { a: b } }", "4:13", "include"),
        ("- { run: a, for_each: b }", "4:23", "takes a list"),
        (
            "- { run: a, for_each: '${{ node.facts.addresses }}' }",
            "4:23",
            "only `vars`",
        ),
        (
            "- run: ['${{ item }}']",
            "4:14",
            "only on a step with `for_each`",
        ),
        (
            "- run: ['${{ params.a }}']",
            "4:21",
            "only an included file",
        ),
        (
            "- service: { name: a, restart_on: b }",
            "4:35",
            "no step has the name `b`",
        ),
    ];
    assert_refused(&cases, with_steps);
}

#[test]
fn a_later_file_of_vars_outranks_an_earlier_and_a_var_outranks_both() {
    let plan = "target: all\nvars: { a:, b:, c:, d: 4 }\nsteps: [run: [x]]";
    let files: [(&str, &[u8]); 2] = [
        ("1.vars", b"\xEF\xBB\xBFa: 1.30\r\nb: x\r\nc: x\r\n"),
        ("2.vars", br#"{"b": [2]}"#),
    ];
    let vars = Setup {
        files: &files,
        vars: Some(&[("c", "y")]),
        ..Setup::default()
    }
    .check(plan)
    .unwrap()
    .vars;
    assert_eq!(
        serde_json::json!(vars).to_string(),
        r#"{"a":"1.30","b":[2],"c":"y","d":4}"#
    );

    let errors = Setup {
        files: &[("1.vars", b"a: 1\nb: 1\nc: 1\ndd: 1")],
        vars: Some(&[]),
        ..Setup::default()
    }
    .errors(plan);
    assert!(
        matches!(&errors[..], [error] if error.starts_with("1.vars:4:1: ") && error.contains("`d`")),
        "{errors:?}"
    );
}

#[test]
fn a_service_restarts_only_after_a_change() {
    // The fixture counts a step named `same` as unchanged.
    for (keys, state) in [
        ("restart_on: same", ServiceState::Started),
        ("restart_on: [same, other]", ServiceState::Restarted),
        ("restart_on: same, reload_on: other", ServiceState::Reloaded),
        (
            "restart_on: other, reload_on: other",
            ServiceState::Restarted,
        ),
    ] {
        let steps = format!(
            "- {{ name: same, run: a }}\n- {{ name: other, run: a }}\n- service: {{ name: a, {keys} }}"
        );
        let action = Setup::default().render(with_steps(&steps)).remove(2).action;
        assert_eq!(
            action,
            Action::Service(Service {
                name: "a".into(),
                state: Some(state),
                enabled: None,
                masked: None
            }),
            "{keys}"
        );
    }
}

#[test]
fn a_repeated_step_counts_as_changed_if_any_item_did() {
    for (items, is_skipped) in [("[same]", true), ("[same, b]", false)] {
        let steps = format!(
            "- {{ name: a, run: a, for_each: {items} }}\n- {{ run: b, if: steps.a.changed }}"
        );
        let action = Setup::default()
            .render(with_steps(&steps))
            .pop()
            .unwrap()
            .action;
        assert_eq!(
            matches!(
                action,
                Action::Decided {
                    status: Status::Skipped,
                    ..
                }
            ),
            is_skipped,
            "{items}"
        );
    }
}
