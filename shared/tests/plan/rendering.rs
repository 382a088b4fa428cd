//! What a node receives for a good plan.

use dialhome_shared::id::Blob;
use dialhome_shared::step::actions::file::File;
use dialhome_shared::step::actions::package::Package;
use dialhome_shared::step::actions::reboot::Reboot;
use dialhome_shared::step::actions::run::Run;
use dialhome_shared::step::actions::service::Service;
use dialhome_shared::step::actions::wait::Wait;
use dialhome_shared::step::{Action, Command, Content, Policy, Probe, ServiceState, Status};
use dialhome_shared::units::Span;
use serde_json::json;

use crate::fixture::{Setup, with_steps};

fn last_action(steps: &str) -> Action {
    Setup::default()
        .render(with_steps(steps))
        .pop()
        .unwrap()
        .action
}

pub fn text_of(action: Action) -> String {
    match action {
        Action::File(File {
            content: Content::Text(text),
            ..
        }) => text,
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_action_renders() {
    let names = |names: &[&str]| {
        names
            .iter()
            .map(|name| name.to_string())
            .collect::<Vec<_>>()
    };
    let service = |state, enabled| {
        Action::Service(Service {
            name: "a".into(),
            state,
            enabled,
            masked: None,
        })
    };
    let shell = "echo {{.Names}} ${#list[@]} ${%x}";
    for (step, action) in [
        (
            &*format!("run: '{shell}'"),
            Action::Run(Run {
                command: Command::Shell(shell.into()),
            }),
        ),
        (
            "run: [a, 1.30, no, '${{ node.name }} b']",
            Action::Run(Run {
                command: Command::Argv(names(&["a", "1.30", "no", "web-1 b"])),
            }),
        ),
        (
            "package: [c, '${{ vars.list }}']",
            Action::Package(Package {
                names: names(&["c", "a", "b"]),
                present: true,
                ..Package::default()
            }),
        ),
        (
            "package: { name: a, state: absent }",
            Action::Package(Package {
                names: names(&["a"]),
                present: false,
                ..Package::default()
            }),
        ),
        ("service: a", service(Some(ServiceState::Started), None)),
        (
            "service: { name: a, enabled: false }",
            service(None, Some(false)),
        ),
        (
            "service: { name: a, state: reloaded }",
            service(Some(ServiceState::Reloaded), None),
        ),
        (
            "wait: { tcp: '[::1]:${{ vars.port }}' }",
            Action::Wait(Wait {
                until: Probe::Tcp("[::1]:80".into()),
            }),
        ),
        (
            "wait: { command: true }",
            Action::Wait(Wait {
                until: Probe::Command(Command::Shell("true".into())),
            }),
        ),
        ("reboot:", Action::Reboot(Reboot { command: None })),
        ("reboot: true", Action::Reboot(Reboot { command: None })),
        (
            "reboot: { command: a }",
            Action::Reboot(Reboot {
                command: Some(Command::Shell("a".into())),
            }),
        ),
    ] {
        assert_eq!(last_action(&format!("- {step}")), action, "{step}");
    }
}

#[test]
fn a_mode_is_octal_however_it_is_typed() {
    for typed in [
        "644",
        "0644",
        "'0644'",
        "0o644",
        "'6${{ node.facts.cpus }}4'",
    ] {
        let action = last_action(&format!("- file: {{ path: a, content: b, mode: {typed} }}"));
        assert!(
            matches!(
                action,
                Action::File(File {
                    mode: Some(0o644),
                    ..
                })
            ),
            "{typed}: {action:?}"
        );
    }
}

#[test]
fn templates_print_as_a_config_file_needs() {
    for (template, expected) in [
        (
            "${{ vars.flag }} ${{ vars.flag | string }} ${{ vars.port + 1 }}",
            "false false 81",
        ),
        (
            "${{ vars.list }} ${{ vars.list | join(',') }} ${{ vars['my-var'] }}",
            "[\"a\",\"b\"] a,b 1",
        ),
        (
            "${{ 1 }} ${#x} {# a #} {{ b }} {% c %} ${{ '${{' }}",
            "1 ${#x} {# a #} {{ b }} {% c %} ${{",
        ),
        (
            "${{ [true, 1] | join(' ') }} ${{ node.name | tojson }}",
            "true 1 \"web-1\"",
        ),
        ("${{ node.labels.odd }}", "${{ 1 + 1 }} it's"),
        ("${{ node.labels.odd | quote }}", r"'${{ 1 + 1 }} it'\''s'"),
        (
            "${{ node.labels.zone | default('<a>') }}${{ 'b' if vars.flag }}",
            "<a>",
        ),
    ] {
        let action = last_action(&format!(
            "- file:\n    path: a.html\n    content: |\n      {template}"
        ));
        assert_eq!(text_of(action), format!("{expected}\n"));
    }
}

#[test]
fn payloads_keep_every_byte() {
    let template = "\u{FEFF}a\r\n${% for item in vars.list %}${{ loop.index }}${{ item }}\r\n${% endfor %}\r\n";
    let files = [("t", template.as_bytes()), ("b", b"\0\xFF\r\n${{")];
    let plan =
        with_steps("- file: { path: a, template: t }\n- file: { path: a, source: b }\n- script: b");
    let steps = Setup {
        files: &files,
        ..Setup::default()
    }
    .render(plan);
    assert_eq!(
        text_of(steps[0].action.clone()),
        "\u{FEFF}a\r\n1a\r\n2b\r\n\r\n"
    );
    assert_eq!(
        [steps[1].blob(), steps[2].blob()],
        [Some(Blob::of(files[1].1)); 2]
    );
}

#[test]
fn conditions_read_flags_as_people_mean_them() {
    for (condition, holds) in [
        ("false", false),
        ("not vars.flag", true),
        ("not vars.text", true),
        ("vars.flag == 'false'", true),
        ("vars.text != 'false'", false),
        ("node.labels.off", false),
        ("node.labels.on and not node.labels.off", true),
        ("node.labels.on in ['true', 'yes']", true),
        ("node.labels.zone is defined", false),
        ("node.facts.os == 'debian' and node.facts.cpus > 2", true),
        (
            "steps.first.changed and steps['first'].exit_code == 3 and steps.first.status == 'failed'",
            true,
        ),
    ] {
        let skipped = Action::Decided {
            status: Status::Skipped,
            message: "`if` is false".into(),
        };
        let expected = if holds {
            Action::Reboot(Reboot { command: None })
        } else {
            skipped
        };
        let steps = format!("- {{ name: first, run: a }}\n- reboot:\n  if: {condition}");
        assert_eq!(last_action(&steps), expected, "{condition}");
    }
}

#[test]
fn a_render_error_fails_the_step_with_its_place_and_cause() {
    for (step, expected) in [
        (
            "package: ${{ node.labels.zone }}",
            "plan.yaml:5: `node.labels.zone` is undefined",
        ),
        (
            "package: ${{ node.facts.kernel | lower }}",
            "plan.yaml:5: `node.facts.kernel` is undefined",
        ),
        (
            "run: [a, '${{ [node.labels.zone] }}']",
            "plan.yaml:5: `node.labels.zone` is undefined",
        ),
        (
            "run: [a, '${{ node.labels.zone | tojson }}']",
            "plan.yaml:5: `node.labels.zone` is undefined",
        ),
        (
            "run: [a, '${{ [node.labels.zone] | join }}']",
            "plan.yaml:5: `node.labels.zone` is undefined",
        ),
        (
            "package: ${{ node.labels.odd }}",
            "plan.yaml:5: `${{ 1 + 1 }} it's` is not one name",
        ),
        (
            "run: a\n  if: node.labels.zone",
            "plan.yaml:6: `node.labels.zone` is undefined",
        ),
        (
            "run: a\n  if: node.labels.role",
            "plan.yaml:6: `if` must give true or false, not the string `web`",
        ),
        (
            "file:\n    path: a\n    content: |\n\n      a\n      ${{ node.labels.zone }}",
            "plan.yaml:10: ",
        ),
    ] {
        let step = Setup::default()
            .render(with_steps(&format!("- continue_on_error: true\n  {step}")))
            .remove(0);
        assert!(step.policy.continue_on_error);
        let Action::Decided {
            status: Status::Failed,
            message,
        } = step.action
        else {
            panic!("{step:?}")
        };
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn vars_keep_the_text_typed_and_take_their_default_type() {
    let plan = "target: role=${{ vars.role }}\nsteps: [run: a]\nvars: { a: 1.30, b: no, c: 0644, d: -5, e: 'true', \
                f: '${{ vars.a }}', port: 1, size: 1, flag: true, list: [], word: a, role: }";
    let given = [
        ("port", "2"),
        ("size", "02"),
        ("flag", "false"),
        ("list", "[x, 1]"),
        ("word", "3"),
        ("role", "db"),
    ];
    let plan = Setup {
        vars: Some(&given),
        ..Setup::default()
    }
    .check(plan)
    .unwrap();
    let expected = json!({
        "a": "1.30", "b": "no", "c": "0644", "d": -5, "e": "true", "f": "${{ vars.a }}",
        "port": 2, "size": "02", "flag": false, "list": ["x", 1], "word": "3", "role": "db",
    });
    assert_eq!(json!(plan.vars), expected);
    assert_eq!(plan.stages[0].target.to_string(), "role=db");
}

#[test]
fn merges_share_settings_and_repeatable_actions_retry_when_interrupted() {
    let plan = with_steps(
        "- &base { run: a, retries: 2, timeout: '${{ vars.port }}s' }\n- { retries: 1, <<: *base }\n- package: b",
    );
    let policies: Vec<_> = Setup::default()
        .render(&plan)
        .iter()
        .map(|step| step.policy)
        .collect();
    let base = Policy {
        retries: 2,
        timeout: Span::seconds(80),
        ..Policy::default()
    };
    assert_eq!(
        policies,
        [
            base,
            Policy { retries: 1, ..base },
            Policy {
                retry_on_interrupt: true,
                ..Policy::default()
            }
        ]
    );
    assert_eq!(
        Setup::default().check(plan).unwrap().steps[2].name,
        "package: b"
    );
}

#[test]
fn windows_files_and_json_mean_the_same() {
    let clean = "target: all\nsteps:\n- run: |\n    a 😀\n    b\n";
    let windows = format!("\u{FEFF}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = "{\n\t\"target\":\t\"all\",\n\t\"steps\":[\n\t\t{\"run\":\"a \\ud83d\\ude00\\nb\\n\",\"retries\":\t0}\n\t]\n}";
    for saved in [windows.as_bytes(), &utf16, json.as_bytes()] {
        assert_eq!(
            Setup::default().render(saved),
            Setup::default().render(clean)
        );
    }
}
