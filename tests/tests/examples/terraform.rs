//! The Terraform module, under real Terraform and OpenTofu.

use std::process::Command;

use dialhome_tests::binaries::{self, command_under};
use dialhome_tests::{Agent, Background, Server, has_program, repository, require, run};

/// A "machine" only writes its user-data to a file, and notes when it is destroyed.
const ROOT: &str = r#"
variable "word" { default = "it's $(here)" }
variable "timeout" { default = "1m" }
variable "dropped" {
  type    = list(string)
  default = []
}

locals {
  names = setsubtract(["web1", "web2", "web3", "web4"], var.dropped)
}

module "dialhome" {
  source   = "./module"
  nodes    = { for name in local.names : name => { role = "web", note = "a 'b' $c" } }
  machines = [for machine in terraform_data.machine : machine.id]
  plan     = "plan.yaml"
  vars     = { words = [var.word], folder = abspath(path.root) }
  timeout  = var.timeout
}

resource "terraform_data" "machine" {
  for_each         = local.names
  triggers_replace = module.dialhome.user_data[each.key]
  provisioner "local-exec" {
    command     = "printf %s \"$DATA\" >${each.key}"
    environment = { DATA = self.triggers_replace }
  }
  provisioner "local-exec" {
    when    = destroy
    command = "echo destroyed ${each.key} >>ledger"
  }
}
"#;

/// A node cannot leave while it has a `.stuck` file.
const PLAN: &str = "name: web
target: role=web
vars: { words: [], folder: }
steps:
  - run: [test, '${{ vars.words[0] }}', '!=', bad]
  - file: { path: '${{ vars.folder }}/${{ node.name }}.done', content: '${{ vars.words[0] }} ${{ node.labels.note }}' }
on_leave:
  - run: test ! -e $NAME.stuck && echo left $NAME >>ledger
    cwd: '${{ vars.folder }}'
    env: { NAME: '${{ node.name }}' }";

const NAMES: [&str; 4] = ["web1", "web2", "web3", "web4"];

fn command(program: &str, server: &Server, words: &str) -> Command {
    let mut command = command_under(&[], program.as_ref());
    let path = format!(
        "{}:{}",
        binaries::folder().display(),
        std::env::var("PATH").unwrap()
    );
    command
        .args(words.split(' '))
        .current_dir(server.folder.join("stack"))
        .env("PATH", path)
        .env("TF_CLI_ARGS", "-no-color")
        .env("CHECKPOINT_DISABLE", "1")
        .env("DIALHOME_CONFIG", server.admin_config())
        .env(
            "TF_CLI_CONFIG_FILE",
            server.folder.write("settings.tfrc", ""),
        );
    command
}

#[test]
fn under_terraform_an_apply_sets_machines_up_and_a_destroy_retires_them() {
    apply_and_destroy("terraform");
}

#[test]
fn under_opentofu_an_apply_sets_machines_up_and_a_destroy_retires_them() {
    apply_and_destroy("tofu");
}

fn apply_and_destroy(program: &str) {
    if !require(program, has_program(program)) {
        return;
    }
    let server = Server::start();
    let files = &server.folder;
    files.write("stack/main.tf", ROOT);
    files.write("stack/plan.yaml", PLAN);
    let module = repository().join("integrations/terraform");
    std::os::unix::fs::symlink(module, files.join("stack/module")).unwrap();
    let ends = |words: &str, code| run(&mut command(program, &server, words)).exits(code);
    // Their providers cannot be had, so this is all that the examples get.
    let examples = repository().join("examples/terraform");
    ends(
        &format!("fmt -check -diff -recursive {}", examples.display()),
        0,
    );
    ends("fmt -check -diff module", 0);
    ends("init", 0);

    let never_came = ends("apply -auto-approve -var timeout=1s", 1).says("web1 is expected");
    let token_of = |name: &str| {
        let user_data = files.read(&format!("stack/{name}"));
        let mut words = user_data.split('"');
        words
            .find(|word| word.starts_with("dh1"))
            .unwrap()
            .to_owned()
    };
    let token = token_of("web1");
    assert!(!never_came.to_string().contains(&token));
    let drafts = std::fs::read_dir(files.join("stack/.terraform/dialhome"));
    assert_eq!(drafts.unwrap().count(), 0);

    // web4 never boots.
    let apply = "apply -auto-approve -var dropped=[\"web4\"]";
    let applying = Background::start(&mut command(program, &server, apply));
    applying.wait_for_text("Waiting up to");
    let admit = |name: &&str| server.admit(Agent::new(&server.url(), &token_of(name), name));
    let _agents = Vec::from_iter(NAMES[..3].iter().map(admit));
    applying.finish().ok();
    assert_eq!(files.read("stack/web1.done"), "it's $(here) a 'b' $c");
    ends("plan -detailed-exitcode -var dropped=[\"web4\"]", 0);
    ends(&format!("{apply} -var word=bad"), 1).says("step 1");
    assert_eq!(token_of("web1"), token);

    let ledger = || {
        let lines = files.read("stack/ledger");
        files.write("stack/ledger", "");
        lines
    };
    assert_eq!(ledger(), "destroyed web4\n");
    let drop_web3 = "apply -auto-approve -var dropped=[\"web3\",\"web4\"]";
    let stuck = files.write("stack/web3.stuck", "");
    ends(drop_web3, 1).says("web3 has not left");
    assert_eq!(ledger(), "");
    std::fs::remove_file(stuck).unwrap();
    ends(drop_web3, 0);
    assert_eq!(ledger(), "left web3\ndestroyed web3\n");

    ends(
        "destroy -auto-approve -target=terraform_data.machine[\"web2\"]",
        1,
    )
    .says("would retire all");
    assert_eq!(ledger(), "");
    files.write("stack/web1.stuck", "");
    let destroyed = ends("destroy -auto-approve", 0).prints("web1 could not be retired");
    assert!(!destroyed.to_string().contains(&token));
    let lines = ledger();
    assert!(
        lines.starts_with("left web2\ndestroyed") && lines.lines().count() == 3,
        "{lines}"
    );
    assert_eq!(server.cli(&["nodes", "--json"]).json().to_string(), "[]");
}
