//! Each bad plan gets one error, at the right place, that says what to do.

use crate::fixture::{Setup, with_steps};

/// Each case is a plan, `LINE:COLUMN`, and part of the message.
pub fn assert_refused(cases: &[(&str, &str, &str)], plan: fn(&str) -> String) {
    let mut wrong = Vec::new();
    for (text, place, message) in cases {
        let errors = Setup::default().errors(plan(text));
        let prefix = format!("plan.yaml:{place}: ");
        if !matches!(&errors[..], [error] if error.starts_with(&prefix) && error.contains(message))
        {
            wrong.push(format!(
                "{text:?}\n  wanted {place} {message}\n  got {errors:?}"
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn bad_documents() {
    let cases = [
        ("", "1:1", "the file is empty"),
        ("# only a comment\n", "1:1", "the file is empty"),
        ("- run: a", "1:1", "a plan must be a map"),
        ("steps: [run: a]", "1:1", "needs `target`"),
        ("target: all\nsteps: []", "2:8", "at least one step"),
        ("target: all\nsteps:\n", "2:1", "`steps` must be a list"),
        (
            "target: all\nstep: [run: a]",
            "2:1",
            "did you mean `steps`?",
        ),
        (
            "hosts: all\nsteps: [run: a]",
            "1:1",
            "did you mean `target`?",
        ),
        ("stages: []", "1:9", "1 to 100 stages"),
        ("target: a b\nsteps: [run: a]", "1:9", "is not a selector"),
        (
            "target: ${{ node.name }}\nsteps: [run: a]",
            "1:9",
            "only `vars`",
        ),
        (
            "target: all\ntarget: b\nsteps: [run: a]",
            "2:1",
            "duplicate key `target`",
        ),
        (
            "target: all\nvars: [a]\nsteps: [run: a]",
            "2:7",
            "`vars` must be a map",
        ),
        (
            "target: all\nsteps: [run: a]\n---\nb: c",
            "3:1",
            "one YAML document",
        ),
        (
            "target: all\nsteps:\n\t- run: a",
            "3:1",
            "tab as indentation",
        ),
        ("target: all\nsteps: &a [*a]", "2:12", "inside the value"),
        (
            "{\"target\": \"all\",\n \"steps\": [{\"run\": \"é\", \"rum\": 1}]}",
            "2:25",
            "unknown key `rum`",
        ),
    ];
    assert_refused(&cases, str::to_owned);
}

#[test]
fn bad_yaml_in_steps() {
    let cases = [
        ("- run: !!str a", "4:8", "tags are not supported"),
        ("- run: echo a: b", "4:14", "in quotes"),
        ("- wait: { path: ${{ vars.port }} }", "4:17", "needs quotes"),
        (
            "- package: {{ vars.port }}",
            "4:13",
            "a template is written",
        ),
        ("- run: “echo hi”", "4:8", "curly quotes"),
        ("- run: a\n  \u{A0}cwd: /", "5:3", "no-break space"),
        ("- run:\u{A0}a\n  cwd: /", "4:7", "no-break space"),
        ("- run: a\n```", "5:1", "Markdown fence"),
        ("- run: a\n  <<: b", "5:7", "merges a map"),
        ("- run: a\n  run: b", "5:3", "duplicate key `run`"),
    ];
    assert_refused(&cases, with_steps);
}

#[test]
fn bad_keys_and_values() {
    let cases = [
        ("- echo hi", "4:3", "a step must be a map"),
        ("- name: a", "4:3", "needs one of run, script"),
        ("- run: a\n  package: b", "5:3", "only one of"),
        ("- run: a\n  timout: 1s", "5:3", "did you mean `timeout`?"),
        (
            "- run: a\n  capture: a-b",
            "5:12",
            "letters, digits and `_`",
        ),
        ("- package: a\n  capture: b", "5:3", "makes no sense"),
        ("- fetch: { path: a }", "4:10", "needs `to`"),
        (
            "- wait: cloud_init",
            "4:9",
            "must be a map with keys such as",
        ),
        ("- wait: { cloud_init: false }", "4:23", "use `if`"),
        (
            "- wait: { path: a, timeout: 1s }",
            "4:20",
            "put it beside `wait`",
        ),
        ("- run:", "4:3", "must be shell text"),
        ("- run: ' '", "4:8", "the command is empty"),
        ("- run: \"a\\0\"", "4:8", "NUL"),
        ("- run: [a, [b]]", "4:12", "must be text"),
        ("- run: a\n  timeout: 10", "5:12", "not a duration"),
        ("- run: a\n  timeout: 0s", "5:12", "longer than zero"),
        ("- run: a\n  retries: -1", "5:12", "whole number"),
        (
            "- run: a\n  continue_on_error: maybe",
            "5:22",
            "true or false",
        ),
        ("- run: a\n  on_interrupt: again", "5:17", "fail, retry"),
        (
            "- run: a\n  env: { A-B: c }",
            "5:10",
            "environment variable",
        ),
        ("- run: a\n  cwd: ~/a", "5:8", "not expanded"),
        (
            "- file: { path: a, content: b, mode: 0698 }",
            "4:38",
            "not a mode",
        ),
        (
            "- file: { path: a, content: b, mode: '${{ vars.port }}' }",
            "4:39",
            "`80` is not a mode",
        ),
        (
            "- file: { path: a }",
            "4:9",
            "needs one of content, source, template",
        ),
        ("- file: { path: a/, content: b }", "4:17", "names a folder"),
        (
            "- file: { path: a, source: gone }",
            "4:28",
            "cannot read `gone`: no such file",
        ),
        (
            "- file: { path: a, template: gone }",
            "4:30",
            "no such file",
        ),
        ("- script: gone.sh", "4:11", "no such file"),
        ("- package: a b", "4:12", "not one name"),
        ("- package: --purge", "4:12", "not one name"),
        (
            "- service: { name: a, state: running }",
            "4:30",
            "started, stopped",
        ),
        ("- wait: { tcp: 80 }", "4:16", "HOST:PORT"),
        ("- wait: { http: 'ftp://a/' }", "4:17", "https://"),
        ("- wait: { http: 'http://a:99999/' }", "4:17", "not a URL"),
        ("- reboot: false", "4:11", "use `if`"),
        ("- package: a\n  user: b", "5:3", "makes no sense"),
        ("- run: [a]\n  shell: sh", "5:3", "no shell text"),
        ("- service: a\n  env: { A: b }", "5:3", "makes no sense"),
        (
            "- { name: a, run: b }\n- { name: a, run: c }",
            "5:11",
            "an earlier step already has",
        ),
    ];
    assert_refused(&cases, with_steps);
}

#[test]
fn bad_templates() {
    let cases = [
        (
            "- run: echo ${{ vars.port }}",
            "4:13",
            "`env: { PORT: \"${{ vars.port }}\" }`",
        ),
        (
            "- run: |\n    a\n    b ${{ node.name }}",
            "6:7",
            "never templated",
        ),
        ("- run: a\n  unless: b ${{ 1 }}", "5:13", "never templated"),
        (
            "- package: ${{ vars.prot }}",
            "4:21",
            "did you mean `port`?",
        ),
        (
            "- package: ${{ vars[\"zzz\"] }}",
            "4:21",
            "`zzz` is not declared",
        ),
        (
            "- package: \"é\\n${{ vars.zzz }}\"",
            "4:25",
            "`zzz` is not declared",
        ),
        ("- package: ${{ vars.my-var }}", "4:21", "vars[\"my-var\"]"),
        ("- package: ${{ port }}", "4:16", "`vars.port`"),
        (
            "- package: ${{ nodes.name }}",
            "4:16",
            "did you mean `node`?",
        ),
        (
            "- package: ${{ secrets.a }}",
            "4:24",
            "a secret here would be visible",
        ),
        (
            "- package: ${{ node.label.a }}",
            "4:21",
            "did you mean `labels`?",
        ),
        (
            "- package: ${{ node.facts.cpu }}",
            "4:27",
            "did you mean `cpus`?",
        ),
        (
            "- package: ${{ node.name | lowr }}",
            "4:28",
            "unknown filter `lowr`",
        ),
        (
            "- package: ${{ node.name is not od }}",
            "4:33",
            "unknown test `od`",
        ),
        ("- package: ${{ 1 + }}", "4:20", "syntax error"),
        (
            "- package: a${% if true %}",
            "4:13",
            "only in a `template` file",
        ),
        ("- package: ${{ vars.list[2] }}", "4:16", "undefined"),
        ("- run: a\n  if: ${{ vars.flag }}", "5:7", "bare expression"),
        (
            "- run: a\n  if: vars.port",
            "5:7",
            "true or false, not the number `80`",
        ),
        (
            "- run: a\n  if: steps.b.changed",
            "5:13",
            "no step has the name `b`",
        ),
        (
            "- run: a\n  if: steps.b.changed\n- { name: b, run: c }",
            "5:13",
            "has not run yet",
        ),
        (
            "- { name: b, run: c }\n- run: a\n  if: steps.b.rc == 0",
            "6:15",
            "no field `rc`",
        ),
    ];
    assert_refused(&cases, with_steps);
}

#[test]
fn an_error_in_a_template_file_points_into_it() {
    let errors = |template: &[u8]| {
        Setup {
            files: &[("t", template)],
            ..Setup::default()
        }
        .errors(with_steps("- file: { path: a, template: t }"))
    };
    assert!(errors(b"a\r\nb ${{ vars.zzz }}\r\n")[0].starts_with("t:2:12: the var `zzz`"));
    assert!(errors(b"a\ncaf\xE9")[0].starts_with("t:2:4: a template must be UTF-8"));
    assert!(errors(b"${% if true %}")[0].contains("syntax error"));
}

#[test]
fn a_var_left_empty_must_be_given_except_offline() {
    let plan = "target: ${{ vars.who }}\nvars:\n  who:\nsteps:\n- script: ${{ vars.who }}.sh";
    assert_eq!(Setup::default().check(plan).unwrap().steps.len(), 1);
    let errors = Setup {
        vars: Some(&[("whom", "a")]),
        ..Setup::default()
    }
    .errors(plan);
    assert_eq!(
        errors,
        [
            "plan.yaml:3:3: --var whom: the plan declares no such var; did you mean `who`?",
            "plan.yaml:3:3: the var `who` has no value; pass --var who=VALUE",
        ]
    );
}

#[test]
fn the_first_twenty_errors_come_in_file_order() {
    let plan = format!(
        "steps:\n{}target: a b",
        "- { timeout: x, run: '' }\n".repeat(500)
    );
    let errors = Setup::default().check(plan).unwrap_err();
    let places: Vec<_> = errors
        .iter()
        .map(|error| (error.line, error.column))
        .collect();
    assert_eq!(
        places,
        (2..12)
            .flat_map(|line| [(line, 14), (line, 22)])
            .collect::<Vec<_>>()
    );
}
