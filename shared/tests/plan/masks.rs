//! Whatever is rendered from a secret is masked, and little else is.

use dialhome_shared::limits::Limits;
use dialhome_shared::mask::{Mask, Masker};
use dialhome_shared::step::Action;

use crate::fixture::{self, Setup, with_steps};
use crate::rendering::text_of;

const AWKWARD: &str = "it's \"Open\\Sesame\" <42>";

/// The file's content or the step's error, and what the node would show of that.
fn printed(step: &str, files: &[(&str, &[u8])]) -> (String, String) {
    let plan = with_steps(&format!(
        "- {{ run: a, capture: {{ name: token, secret: true }} }}\n- {step}"
    ));
    let plan = Setup {
        files,
        ..Setup::default()
    }
    .check(plan)
    .unwrap();
    let mut inputs = fixture::inputs(&plan, &plan.steps[1].reads);
    inputs
        .secrets
        .values_mut()
        .for_each(|secret| *secret = Ok(AWKWARD.to_owned()));
    let rendered = plan.steps[1].render(&inputs, &Limits::default());
    let text = match rendered.step.action {
        Action::Decided { message, .. } => message,
        action => text_of(action),
    };
    let masker = Masker::new(
        rendered
            .secret_parts
            .iter()
            .map(|part| Mask::of(part, 1))
            .collect(),
    );
    let shown = masker.apply(&text);
    (text, shown)
}

fn shown(template: &str) -> String {
    printed(
        "file: { path: a, template: t }",
        &[("t", template.as_bytes())],
    )
    .1
}

#[test]
fn whatever_is_made_from_a_secret_is_masked() {
    for template in [
        "${{ S | b64encode }}",
        "${{ S | tojson }}",
        "${{ S | quote }}",
        "${{ S | escape }}",
        "${{ S | sha256 }}",
        "${{ S | upper | reverse }}",
        "${{ S[:7] }}",
        "${{ S[0] }}${{ S[1] }}${{ S[2] }}${{ S[3] }}",
        "${{ S.0 ~ S.1 ~ S.2 ~ S.3[0] }}",
        "${{ (S | b64encode)[0] ~ (S | b64encode)[1] }}${{ S[3] | upper }}${{ S[3] | upper }}",
        "${% for at in range(7) %}${{ [S] | map(attribute=at) | first }}${% endfor %}",
        "${% for at in '0123456' %}${{ [S] | join(attribute=at) }}${% endfor %}",
        "${{ (S + 'a')[2:] * 2 }}",
        "${{ ('user:' ~ S) | b64encode }}",
        "${{ 'a=X' | replace('X', S) | b64encode }}",
        "${{ '%s' | format(S) | upper }}",
        "${{ S | list | join('-') }}",
        "${{ S | split(' ') | map('upper') | join }}",
        "${{ [S] }}",
        "${{ {'a': [S]} | tojson }}",
        "${{ (vars.flag or S) | default('a') | upper }}",
        "${% set a = S | b64encode %}${{ a | lower }}",
        "${% set a %}user:${{ S }}${% endset %}${{ a | b64encode }}",
        "${% filter upper %}${{ S }}${% endfilter %}",
        "${% for letter in S %}${{ letter | upper }}.${% endfor %}",
    ] {
        for secret in ["secrets.pw", "node.outputs.token"] {
            assert_eq!(
                shown(&template.replace('S', secret)),
                "***",
                "{template} of {secret}"
            );
        }
    }
}

#[test]
fn a_secret_is_followed_through_a_param() {
    let inner = "params: { login: }\nsteps:\n- file: { path: a, content: '${{ params.login | b64encode }}' }";
    let step = "{ include: inner, with: { login: 'user:${{ secrets.pw }}' } }";
    assert_eq!(printed(step, &[("inner", inner.as_bytes())]).1, "***");
}

#[test]
fn what_stands_beside_a_secret_is_not_masked() {
    let template = "token: ${{ node.outputs.token | b64encode }}\nat: ${{ node | address_in('10.0.0.0/8') }} \
                    ${{ [node] | join(attribute='name') }} ${{ node.facts.os | upper }} ${{ secrets.pw | length }}";
    assert_eq!(shown(template), "token: ***\nat: 10.0.0.1 web-1 DEBIAN 23");
}

#[test]
fn an_error_quotes_nothing_that_was_made_from_a_secret() {
    for template in [
        "${{ node | address_in(secrets.pw | upper) }}",
        "${{ vars[secrets.pw | upper] | lower }}",
    ] {
        let (error, _) = printed(
            "file: { path: a, template: t }",
            &[("t", template.as_bytes())],
        );
        assert!(
            error.starts_with("t:1: ") && !error.contains("SESAME"),
            "{error}"
        );
    }
}
