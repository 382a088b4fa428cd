//! The hooks around each operation change no result: plain MiniJinja gives the same.

use minijinja::{Environment, UndefinedBehavior};

use crate::fixture;

const ATOMS: [&str; 10] = [
    "2",
    "7",
    "-3",
    "2.5",
    "'ab,c'",
    "''",
    "[3, 2, 3]",
    "['b', 'A']",
    "[{'k': 2}, {'k': 4}]",
    "{'k': [5]}",
];
const SHAPES: [&str; 40] = [
    "A + B",
    "A - B",
    "A * B",
    "A // B",
    "A % B",
    "A == B",
    "A < B",
    "A < B < 9",
    "A in B",
    "A not in B",
    "A ~ B",
    "A[1:]",
    "A[-1]",
    "A[B]",
    "A.k",
    "[A, B]",
    "{'k': A}",
    "A | length",
    "A | first",
    "A | last",
    "A | list",
    "A | sort",
    "A | unique",
    "A | reverse",
    "A | max",
    "A | sum",
    "A | default(B)",
    "A | upper",
    "A | batch(2)",
    "A | split(',')",
    "A | map('upper')",
    "A | map(attribute='k')",
    "A | select('gt', 2)",
    "A | chain(B)",
    "A | rejectattr('k', 'eq', 2)",
    "A | zip(B)",
    "A | sort(attribute='k', reverse=true)",
    "A | items",
    "A is number",
    "range(A) | list",
];

fn expression(random: &mut fastrand::Rng, depth: u32) -> String {
    if depth == 0 {
        return format!("({})", ATOMS[random.usize(..ATOMS.len())]);
    }
    let shape = SHAPES[random.usize(..SHAPES.len())];
    let operands = [expression(random, depth - 1), expression(random, depth - 1)];
    let fill = |letter| match letter {
        'A' => operands[0].clone(),
        'B' => operands[1].clone(),
        other => other.to_string(),
    };
    format!("({})", shape.chars().map(fill).collect::<String>())
}

#[test]
fn results_are_those_of_the_engine_alone() {
    let mut plain = Environment::new();
    plain.set_undefined_behavior(UndefinedBehavior::Strict);
    let mut random = fastrand::Rng::with_seed(5);
    let mut compared = 0;
    for _ in 0..4000 {
        let depth = random.u32(1..=2);
        let expression = expression(&mut random, depth);
        let value = plain.compile_expression(&expression).unwrap().eval(());
        let Some(expected) = value
            .ok()
            .and_then(|value| serde_json::to_string(&[value]).ok())
        else {
            continue;
        };
        let found = fixture::template(&format!("${{{{ [{expression}] }}}}"));
        // Lists are made at once here, so a wrong one fails even if nothing reads it.
        let is_lazy = expected.to_lowercase().contains("<iterator>")
            || expression.contains("chain")
                && found
                    .as_ref()
                    .is_err_and(|error| error.contains("not iterable"));
        // An undefined value is an error here, where JSON has null.
        if !expected.contains("null") && !is_lazy {
            assert_eq!(found, Ok(expected), "{expression}");
            compared += 1;
        }
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn every_name_is_found_wherever_it_stands() {
    for (template, expected) in [
        ("${{ secrets.pw[:4] }}", "open"),
        (
            "${% filter replace('a', secrets.pw) %}a${% endfilter %}",
            "open sesame",
        ),
        (
            "${% if vars.flag %}${% set a = 1 %}${% else %}${% set a = 2 %}${% endif %}${{ a }}",
            "2",
        ),
        (
            "${% for a in [1, 1, 2] %}${{ loop.changed(a) }} ${% endfor %}",
            "true false true ",
        ),
    ] {
        assert_eq!(fixture::template(template).as_deref(), Ok(expected));
    }
    for path in ["node.facts.addresses[9]", "node.facts.addresses[9].a"] {
        let error = fixture::template(&format!("${{{{ {path} }}}}")).unwrap_err();
        assert!(error.contains("addresses[9]"), "{error}");
    }
    assert!(
        fixture::template("${{ vars.lost[1:] }}")
            .unwrap_err()
            .contains("`lost` is not declared")
    );
    assert!(
        fixture::template("${{ node.labels[node.name] | upper }}")
            .unwrap_err()
            .contains("web-1")
    );
}
