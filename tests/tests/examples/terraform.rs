//! The Terraform module, under real OpenTofu.

use std::process::Command;

use dialhome_tests::binaries::{self, command_under};
use dialhome_tests::{Agent, Background, Server, has_program, repository, require, run};

/// A "machine" only writes its user-data to a file.
const ROOT: &str = r#"
variable "word" { default = "it's $(here)" }
variable "timeout" { default = "1m" }

module "dialhome" {
  source   = "./module"
  nodes    = { web1 = { role = "web", note = "a 'b' $c" } }
  machines = [terraform_data.machine.id]
  plan     = "plan.yaml"
  vars     = { words = [var.word], folder = abspath(path.root) }
  timeout  = var.timeout
}

resource "terraform_data" "machine" {
  triggers_replace = module.dialhome.user_data["web1"]
  provisioner "local-exec" {
    command     = "printf %s \"$DATA\" >user-data"
    environment = { DATA = self.triggers_replace }
  }
}
"#;

const PLAN: &str = "target: role=web
vars: { words: [], folder: }
steps:
  - run: [test, '${{ vars.words[0] }}', '!=', bad]
  - file: { path: '${{ vars.folder }}/done', content: '${{ vars.words[0] }} ${{ node.labels.note }}' }";

fn tofu(server: &Server, words: &str) -> Command {
    let mut tofu = command_under(&[], "tofu".as_ref());
    let path = format!(
        "{}:{}",
        binaries::folder().display(),
        std::env::var("PATH").unwrap()
    );
    tofu.args(words.split(' '))
        .arg("-no-color")
        .current_dir(server.folder.join("stack"))
        .env("PATH", path);
    tofu.env("DIALHOME_CONFIG", server.admin_config())
        .env("TF_CLI_CONFIG_FILE", server.folder.write("tofurc", ""));
    tofu
}

#[test]
fn an_apply_succeeds_only_once_the_machine_is_set_up() {
    if !require("OpenTofu", has_program("tofu")) {
        return;
    }
    let server = Server::start();
    let files = &server.folder;
    files.write("stack/main.tf", ROOT);
    files.write("stack/plan.yaml", PLAN);
    std::os::unix::fs::symlink(
        repository().join("integrations/terraform"),
        files.join("stack/module"),
    )
    .unwrap();
    let ends = |words: &str, code| run(&mut tofu(&server, words)).exits(code);
    ends("fmt -check -diff module", 0);
    ends("init", 0);

    let never_came = ends("apply -auto-approve -var timeout=1s", 1).says("web1 is expected");
    let user_data = files.read("stack/user-data");
    let token = user_data
        .split(|c: char| c.is_whitespace() || "'\"=".contains(c))
        .find(|word| word.starts_with("dh1"))
        .unwrap();
    assert!(!never_came.to_string().contains(token));
    assert_eq!(
        std::fs::read_dir(files.join("stack/.terraform/dialhome"))
            .unwrap()
            .count(),
        0
    );

    let apply = Background::start(&mut tofu(&server, "apply -auto-approve"));
    apply.wait_for_text("Waiting up to");
    let _agent = server.admit(Agent::new(&server.url(), token, "web1"));
    apply.finish().ok();
    assert_eq!(files.read("stack/done"), "it's $(here) a 'b' $c");
    ends("plan -detailed-exitcode", 0);

    ends("apply -auto-approve -var word=bad", 1).says("step 1");
    assert_eq!(files.read("stack/user-data"), user_data);
    assert!(!ends("destroy -auto-approve", 0).to_string().contains(token));
    assert_eq!(server.cli(&["nodes", "--json"]).json().to_string(), "[]");
}
