//! Each limit gives a clear refusal, and what is just inside it works.

use dialhome_shared::limits::Limits;
use dialhome_shared::plan::check_process;
use dialhome_shared::step::{Command, Process};
use dialhome_shared::units::Size;

use crate::fixture::{self, Setup, with_steps};

#[track_caller]
fn assert_refused(setup: Setup, plan: impl AsRef<[u8]>, message: &str) {
    let errors = setup.errors(plan);
    assert!(
        matches!(&errors[..], [error] if error.contains(message)),
        "{errors:?}"
    );
}

#[test]
fn steps_are_counted() {
    let plan = |steps| with_steps(&"- run: a\n".repeat(steps));
    assert_eq!(
        Setup::default().check(plan(10_000)).unwrap().steps.len(),
        10_000
    );
    assert_refused(
        Setup::default(),
        plan(10_001),
        "plan.yaml:10004:3: a plan may have at most 10000 steps",
    );
}

#[test]
fn text_and_files_are_measured() {
    assert_refused(Setup::default(), vec![b'#'; (4 << 20) + 1], "at most 4 MiB");
    let limits = Limits {
        file: Size(2),
        plan_text: Size(500),
        ..Limits::default()
    };
    let setup = || Setup {
        files: &[("big", &[b'a'; 501]), ("t", &[b'a'; 500])],
        limits: limits.clone(),
        vars: None,
    };
    assert_refused(setup(), with_steps("- script: big"), "limits.file");
    assert_refused(
        setup(),
        with_steps("- file: { path: a, template: big }"),
        "limits.plan_text",
    );
    assert_refused(
        setup(),
        with_steps(&"- file: { path: a, template: t }\n".repeat(6)),
        "add up to",
    );
}

#[test]
fn nesting_is_bounded_through_aliases_too() {
    let nest = |depth, inner| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    let plan = |vars: String| format!("target: all\nsteps: [run: a]\nvars:\n  a: {vars}");
    Setup::default().check(plan(nest(30, "1"))).unwrap();
    assert_refused(Setup::default(), plan(nest(31, "1")), "at most 32 deep");
    assert_refused(
        Setup::default(),
        plan(nest(100_000, "1")),
        "at most 32 deep",
    );
    assert_refused(
        Setup::default(),
        plan(format!("&a {}\n  b: {}", nest(20, "1"), nest(20, "*a"))),
        "32 deep",
    );
}

#[test]
fn aliases_cannot_multiply_without_bound() {
    let mut plan = "target: all\nsteps: [run: a]\nvars:\n  a0: &a0 lol\n".to_owned();
    for level in 1..20 {
        plan += &format!(
            "  a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(9)
        );
    }
    assert_refused(Setup::default(), plan, "aliases expand to more than 16 MiB");
}

#[test]
fn template_work_is_bounded() {
    let loops = "${% for a in range(9999) %}${% for b in range(9999) %}${% endfor %}${% endfor %}";
    for (template, message) in [
        (loops.to_owned(), "too much work"),
        ("${{ 'a' * 90000000 }}".to_owned(), "too much work"),
        (
            "${{ ['a' * 1000000] * 100000 }}".to_owned(),
            "too much work",
        ),
        (
            "${{ [1] | tojson(indent=9999999999) }}".to_owned(),
            "at most 16",
        ),
        ("${{ 'a' * 5000000 }}".to_owned(), "at most 4 MiB"),
        (
            format!("${{{{ 1{} }}}}", " + 1".repeat(50_000)),
            "at most 256 tokens",
        ),
        (format!("${{{{ {}1 }}}}", "(".repeat(100)), "nest 32 deep"),
        (
            format!(
                "${{% if 1 %}}{}${{% endif %}}",
                "${% elif 1 %}".repeat(9999)
            ),
            "100 `elif`s",
        ),
        (
            format!("${{{{ node.labels.{} }}}}", "a".repeat(257)),
            "at most 256 bytes",
        ),
        ("${% set a = [[[a]]] %}".repeat(9999), "too many `set`"),
    ] {
        let error = fixture::template(&template).err().unwrap_or_default();
        assert!(error.contains(message), "{message}: {error}");
    }
}

#[test]
fn the_deepest_templates_allowed_fit_the_stack() {
    let deep = format!(
        "${{{{ {}{}1{} }}}}",
        "[".repeat(30),
        "-".repeat(190),
        "]".repeat(30)
    );
    for template in [
        format!(
            "${{% if 0 %}}{}{deep}${{% endif %}}",
            "${% elif 1 %}".repeat(100)
        ),
        format!(
            "${{% set a = 1 %}}{}${{{{ a == a }}}}",
            "${% set a = [[[[[[[[[[[[[[[[a]]]]]]]]]]]]]]]] %}".repeat(100)
        ),
    ] {
        fixture::template(&template).unwrap();
    }
}

#[test]
fn values_for_a_process_must_fit_linux_and_the_link() {
    let value = "a".repeat(120 << 10);
    let plan = |env: &str| with_steps(&format!("- run: a\n  env: {{ {env} }}"));
    Setup::default()
        .check(plan(&format!("A: {value}")))
        .unwrap();
    assert_refused(
        Setup::default(),
        plan(&format!("A: {value}a")),
        "at most 120 KiB",
    );
    assert_refused(
        Setup::default(),
        plan(&format!("A: &a {value}, B: *a, C: *a, D: *a, E: *a")),
        "wire_message",
    );

    let check = |words: &[&str], name: &str| {
        let command = Command::Argv(words.iter().map(|word| word.to_string()).collect());
        let process = Process {
            env: [(name.to_owned(), value.clone())].into(),
            ..Process::default()
        };
        check_process(&command, &process, &Limits::default())
    };
    assert_eq!(check(&["a", ""], "A"), Ok(()));
    assert!(check(&[], "A").unwrap_err().contains("empty"));
    assert!(check(&["a", "\0"], "A").unwrap_err().contains("NUL"));
    assert!(
        check(&["a", &format!("{value}a")], "A")
            .unwrap_err()
            .contains("120 KiB")
    );
    assert!(
        check(&["a"], "A=B")
            .unwrap_err()
            .contains("environment variable")
    );
}
