//! Stages, the values that pass between them, and secrets.

use dialhome_shared::limits::Limits;
use dialhome_shared::step::{Action, Status};
use dialhome_shared::wire;

use crate::errors::assert_refused;
use crate::fixture::{SECRET, Setup, inputs, with_steps};
use crate::rendering::text_of;

/// A plan whose second stage has `more` from line 9 on.
fn with_second_stage(more: &str) -> String {
    format!(
        "name: p\nstages:\n- name: one\n  target: all\n  steps: [{{ run: a, capture: open }},\n    \
         {{ run: a, capture: {{ name: token, secret: true }} }}]\n- name: two\n  target: all\n  {more}\n\
         - {{ name: three, target: all, steps: [{{ run: a, capture: late }}] }}\n"
    )
}

fn with_content(template: &str) -> String {
    with_second_stage(&format!(
        "steps:\n  - file:\n      path: /a\n      content: {template}"
    ))
}

#[test]
fn bad_stages() {
    let cases = [
        (
            "stages: [{ name: a, steps: [run: a] }]",
            "1:10",
            "needs `target`",
        ),
        (
            "stages: [{ target: all, steps: [run: a] }]",
            "1:10",
            "needs `name`",
        ),
        (
            "target: all\nstages: [{ name: a, target: all, steps: [run: a] }]",
            "1:1",
            "belongs in a stage",
        ),
        (
            "target: all\npick: 1\nsteps: [run: a]",
            "2:1",
            "add `name:`",
        ),
        (
            "secrets: { a: { generate: hex } }\ntarget: all\nsteps: [run: a]",
            "1:10",
            "add `name:`",
        ),
        (
            "name: p\nsecrets: [a]\ntarget: all\nsteps: [run: a]",
            "2:10",
            "needs no declaring",
        ),
        (
            "name: p\nsecrets: { a: { generate: hax } }\ntarget: all\nsteps: [run: a]",
            "2:27",
            "hex",
        ),
    ];
    assert_refused(&cases, str::to_owned);
    let cases = [
        ("pick: 0", "9:9", "whole number"),
        ("count: 1\n  pick: 2", "10:3", "more than `count`"),
        ("batch: 0%", "9:10", "above zero"),
        ("batch: half", "9:10", "like 3 or 25%"),
        ("max_failures: 101%", "9:17", "like 3 or 25%"),
        (
            "except: three",
            "9:11",
            "no earlier stage has the name `three`",
        ),
        ("except: [once]", "9:12", "did you mean `one`?"),
        ("serial: 1", "9:3", "unknown key `serial`"),
    ];
    assert_refused(&cases, |keys| {
        with_second_stage(&format!("{keys}\n  steps: [run: a]"))
    });
}

#[test]
fn a_value_that_cannot_exist_yet_is_refused() {
    let cases = [
        ("${{ stages.three.nodes }}", "12:27", "has no nodes yet"),
        ("${{ stages.once.nodes }}", "12:27", "did you mean `one`?"),
        ("${{ stages.one.node }}", "12:31", "did you mean `nodes`?"),
        ("${{ stages.one.nodes.name }}", "12:37", "is a list"),
        (
            "${{ stages.one.nodes[0].outputs.tokn }}",
            "12:48",
            "did you mean `token`?",
        ),
        (
            "${{ stages.one.nodes[0].facts.adress }}",
            "12:46",
            "did you mean `address`?",
        ),
        (
            "${{ stages.two.nodes[0].outputs.open }}",
            "12:40",
            "side by side",
        ),
        (
            "${{ node.outputs.late }}",
            "12:33",
            "no earlier step captures `late`",
        ),
        (
            "${{ stages.one.nodes | map(attribute='outputs.late') }}",
            "12:53",
            "no earlier step captures `late`",
        ),
    ];
    assert_refused(&cases, with_content);
}

#[test]
fn a_secret_goes_only_into_env_or_content() {
    let shows = "a secret here would be visible";
    let cases = [
        ("steps: [run: [a, '${{ secrets.a }}']]", "9:33", shows),
        (
            "steps: [run: [a, '${{ node.outputs.token }}']]",
            "9:38",
            shows,
        ),
        (
            "steps: [file: { path: '${{ secrets.a }}', content: b }]",
            "9:38",
            shows,
        ),
        ("steps: [{ run: a, if: secrets.a == 'b' }]", "9:33", shows),
        (
            "steps: [{ run: a, env: { A: '${{ secrets }}' } }]",
            "9:36",
            "name one",
        ),
        (
            "steps: [{ run: a, capture: token }]",
            "9:30",
            "both as a secret and as a plain value",
        ),
    ];
    assert_refused(&cases, with_second_stage);
}

#[test]
fn a_node_cannot_choose_where_its_file_lands() {
    for template in [
        "node.facts.hostname",
        "node.labels.role",
        "node.outputs.open",
    ] {
        let step = format!("steps: [fetch: {{ path: /a, to: '${{{{ {template} }}}}' }}]");
        let errors = Setup::default().errors(with_second_stage(&step));
        assert!(
            matches!(&errors[..], [error] if error.contains("node.name")),
            "{errors:?}"
        );
    }
}

#[test]
fn peer_lists_and_encodings() {
    let peers = "stages.one.nodes | map('address_in', NETWORK) | map('with_port', 2380) | map('prefix', 'http://')";
    for (template, expected) in [
        (
            &*format!("{} | join(',')", peers.replace("NETWORK", "'10.0.0.0/24'")),
            "http://10.0.0.1:2380,http://10.0.0.2:2380",
        ),
        (
            &format!("{} | last", peers.replace("NETWORK", "'fd00::/64'")),
            "http://[fd00::2]:2380",
        ),
        (
            "stages.two.nodes | map(attribute='name') | reject('eq', node.name) | map('suffix', '.lan') | join",
            "web-2.lan",
        ),
        ("stages.one.nodes[1].outputs.open", "open of web-2"),
        ("stages.one.nodes[0].outputs.token", "token of web-1"),
        ("secrets.a | b64encode | b64decode", SECRET),
        ("('abc' | sha256)[:8]", "ba7816bf"),
    ] {
        let steps = Setup::default().render(with_content(&format!("${{{{ {template} }}}}")));
        assert_eq!(text_of(steps[2].action.clone()), expected, "{template}");
    }
}

#[test]
fn a_node_outside_the_network_is_named() {
    let steps = Setup::default().render(with_content("${{ node | address_in('192.168.0.0/16') }}"));
    let Action::Decided {
        status: Status::Failed,
        message,
    } = &steps[2].action
    else {
        panic!("{steps:?}")
    };
    assert!(
        message.contains("web-1 has no address in 192.168.0.0/16, only [\"10.0.0.1\""),
        "{message}"
    );
}

#[test]
fn a_step_sees_no_secret_that_it_does_not_name() {
    for template in [
        "node",
        "node.outputs",
        "stages.one.nodes",
        "node['out' ~ 'puts']['token'] | default('none')",
    ] {
        let step = Setup::default()
            .render(with_content(&format!("${{{{ {template} }}}}")))
            .remove(2);
        assert!(
            !step.has_secret && !text_of(step.action).contains("token of"),
            "{template}"
        );
    }
}

#[test]
fn neither_an_error_nor_a_preview_shows_a_secret() {
    for template in [
        "secrets.a",
        "secrets.a | int",
        "secrets.a | upper | int",
        "node | address_in(secrets.a)",
    ] {
        let plan = with_steps(&format!(
            "- {{ run: a, env: {{ A: '${{{{ {template} }}}}' }} }}"
        ));
        let plan = Setup::default().check(plan).unwrap();
        let step = &plan.steps[0];
        let limits = Limits::default();
        let inputs = inputs(&plan, &step.reads);
        let real = step.render(&inputs, &limits).step;
        let preview = step.preview(&inputs, true, &limits).step;
        assert_eq!(
            real.process.env.get("A").map(String::as_str),
            (template == "secrets.a").then_some(SECRET)
        );
        let shown = (wire::to_json(&real.action) + &wire::to_json(&preview)).to_lowercase();
        assert!(!shown.contains("sesame"), "{shown}");
    }
}
