//! What is allowed but likely a slip gets a warning, and other tools' words get ours.

use crate::fixture::{Setup, with_steps};

fn warnings(setup: Setup, steps: &str) -> Vec<String> {
    let warnings = setup.check(with_steps(steps)).unwrap().warnings;
    warnings
        .iter()
        .map(|warning| warning.to_string().lines().next().unwrap().to_owned())
        .collect()
}

#[test]
fn a_file_of_vars_that_sets_none_gets_a_warning() {
    for text in ["", "\u{FEFF}\r\n", "# port: 1\n---\n", "{}"] {
        let setup = Setup {
            files: &[("a.vars", text.as_bytes())],
            vars: Some(&[]),
            ..Setup::default()
        };
        assert_eq!(
            warnings(setup, "- run: a"),
            ["a.vars:1:1: this file sets no var; is it the right one?"]
        );
    }
}

#[test]
fn a_template_without_its_dollar_gets_a_hint() {
    let files = [("t", &b"a\n{% for a in vars.list %}"[..])];
    for (step, expected) in [
        (
            "run: [echo, 'a {{ node.name }}']",
            "plan.yaml:4:18: this is kept literally; a template is written `${{",
        ),
        ("run: [echo, '{{port|int}}']", "`${{ … }}`"),
        ("run: [echo, \"{{ 'a' ~ node.name }}\"]", "`${{ … }}`"),
        ("run: [echo, '${vars.port}']", "`${{ … }}`"),
        ("{ run: a, name: '{{ vars.port }}' }", "`${{ … }}`"),
        ("{ run: a, for_each: ['{{ vars.port }}'] }", "`${{ … }}`"),
        ("run: echo {{ node.name }}", "pass the value in `env`"),
        (
            "file: { path: a, template: t }",
            "t:2:1: this is kept literally; a template is written `${% … %}`",
        ),
    ] {
        let found = warnings(
            Setup {
                files: &files,
                ..Setup::default()
            },
            &format!("- {step}"),
        );
        assert!(
            matches!(&found[..], [only] if only.contains(expected)),
            "{step}: {found:?}"
        );
    }
    let others = "- run: docker ps --format '{{.Names}} {{ json . }} {{ include \"node.name\" . }}' ${port} ${list[0]} ${steps[1]}\n\
                  - run: [a, '${{ node.name }} ${{ {\"a\": {\"b\": vars.port} } }}']";
    assert_eq!(warnings(Setup::default(), others), [""; 0]);
}

#[test]
fn another_tools_action_names_ours() {
    for (theirs, ours) in [
        ("apt", "package"),
        ("ansible.builtin.dnf", "package"),
        ("yum", "package"),
        ("systemd", "service"),
        ("wait_for", "wait"),
        ("include_tasks", "include"),
    ] {
        let errors = Setup::default().errors(with_steps(&format!("- {theirs}: nginx")));
        assert!(
            errors[0].ends_with(&format!("did you mean `{ours}`?")),
            "{errors:?}"
        );
    }
    let errors = Setup::default().errors(with_steps("- shell: echo hi"));
    assert!(
        errors[0].contains("for a command, write `run`"),
        "{errors:?}"
    );
}
