//! `http`, and a `wait` for HTTPS, against real nginx.

use dialhome_tests::web::Web;

use super::{has_nginx, refuses};
use crate::fronts::LASTING;
use crate::rig::{Rig, assert_contains};
use crate::secrets::{self, PASSWORD};
use dialhome_tests::certificates::Ca;

const API: &str =
    "location /made { return 201 'id 7'; } location /busy { return 503 'try later'; }";

#[test]
fn a_request_is_judged_by_its_status_and_its_answer_can_be_captured() {
    if !has_nginx() {
        return;
    }
    let rig = Rig::start();
    let web = Web::with("127.0.0.1", None, API);
    secrets::set(&rig.server, PASSWORD, &["token"]).ok();
    let url = &web.url;
    let posts = format!(
        "{{ capture: made, http: {{ url: {url}/made, method: POST, body: '${{{{ secrets.token }}}}',
            headers: {{ Authorization: 'Bearer ${{{{ secrets.token }}}}' }} }} }}"
    );
    let expects = format!("http: {{ url: {url}/busy, status: [200, 503] }}");
    let uses = "file: { path: WORK/id, content: '${{ node.outputs.made }}' }";
    let plan = rig.plan(&[&posts, &expects, uses]);
    rig.server.cli(&["apply", &plan, "--dry-run"]).ok();
    assert_eq!(web.calls(), [""; 0]);
    rig.server
        .cli(&["drift", &plan])
        .ok()
        .says("Cannot check step");
    assert_eq!(web.calls(), ["GET /busy 503 -"]);

    rig.apply(&[&posts, &expects, uses])
        .has("changed", [true, false, true]);
    assert_eq!(rig.work.read("id"), "id 7");
    assert_eq!(web.calls()[1], format!("POST /made 201 Bearer {PASSWORD}"));
    assert_eq!(rig.server.folder.files_holding(PASSWORD), [""; 0]);

    let failed = refuses(&rig, &format!("http: {{ url: {url}/busy }}"), "503");
    assert_contains(&rig.output(&failed, 1), "try later");
}

#[test]
fn https_needs_a_certificate_for_the_host_from_the_ca_that_is_named() {
    if !has_nginx() {
        return;
    }
    let rig = Rig::start();
    let ca = Ca::new();
    let stranger = Ca::new();
    let serve = |name, last_year| Web::with("127.0.0.1", Some(&ca.sign(name, last_year)), API);
    let steps = |web: &Web, ca: &Ca| {
        let url = &web.url;
        let ca = ca.file();
        [
            format!("http: {{ url: {url}/made, ca: {ca} }}"),
            format!("{{ wait: {{ http: {url}/made, ca: {ca} }}, timeout: 2s }}"),
        ]
    };
    let good = serve("127.0.0.1", LASTING);
    for step in steps(&good, &ca) {
        rig.apply(&[&step.replace("2s", "60s")]).succeeded();
    }
    for (web, ca, cause) in [
        (&good, &stranger, "not from a CA that is trusted"),
        (&serve("other.test", LASTING), &ca, "is for other.test"),
        (&serve("127.0.0.1", 2001), &ca, "its certificate ended"),
    ] {
        for step in steps(web, ca) {
            rig.apply(&[&step]).says(1, cause);
        }
    }
}
