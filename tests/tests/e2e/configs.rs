//! The config files of the three programs: where they are found, and how their errors read.

use dialhome_shared::id::Sha256;
use dialhome_tests::{Agent, Finished, Folder, Server, command, run};

use crate::rig::saved_on_windows;

fn start_with(program: &str, config: &str, folder: &Folder) -> Finished {
    let mut command = command(program);
    match program {
        "dialhome" => command.arg("nodes"),
        "dialhome-agent" => command.args(["run", "--state-dir", &folder.path("state")]),
        _ => command.args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--data-dir",
            &folder.path("data"),
        ]),
    };
    run(command
        .args(["--config", config])
        .current_dir(folder.root()))
}

#[test]
fn an_error_shows_its_place_and_its_line() {
    let folder = Folder::new();
    for (program, key) in [
        ("dialhome", "server"),
        ("dialhome-agent", "server"),
        ("dialhome-server", "url"),
    ] {
        let url = "'https://127.0.0.1:1'";
        let value = format!("2:{}", key.len() + 4);
        let cases = [
            (
                format!("{key}r = {url}"),
                "2:1",
                format!("did you mean `{key}`"),
            ),
            (format!("{key} = 8443"), &value, "a string".to_owned()),
            (
                format!("{key} = 'http://127.0.0.1:1'"),
                &value,
                "https://".to_owned(),
            ),
            (
                format!("{key} = {url}\n{key} = {url}"),
                "3:1",
                "duplicate".to_owned(),
            ),
        ];
        for (lines, place, words) in cases {
            folder.write("bad.toml", format!("# a comment\n{lines}\n"));
            let refused = start_with(program, "bad.toml", &folder).exits(2);
            refused
                .says(&format!("bad.toml:{place}: "))
                .says(&words)
                .says(lines.lines().last().unwrap());
        }
        start_with(program, "absent.toml", &folder)
            .exits(2)
            .says("absent.toml");
    }
}

#[test]
fn configs_saved_on_windows_work() {
    for encoding in 0..2 {
        let saved = |text: &str| saved_on_windows(text)[encoding].clone();
        let server = Server::new();
        let config = server
            .folder
            .write("server.toml", saved("[limits]\nplan_steps = 7\n"));
        let server = server.args(&["--config", &config]).launch();
        assert_eq!(
            server.api().get("/v1/info").expect(200)["limits"]["plan_steps"],
            7
        );

        let agent = Agent::new("", "", "");
        let settings = format!(
            "server = '{}'\ntoken = '{}'\nname = 'windows'\n",
            server.url(),
            server.token(&[])
        );
        agent.folder.write("agent.toml", saved(&settings));
        let _agent = agent.launch();
        server.wait_for_node("windows", "online");

        let config = server
            .folder
            .write("cli.toml", saved(&server.folder.read("data/admin.toml")));
        run(command("dialhome").args(["--config", &config, "nodes"]))
            .ok()
            .prints("windows");
    }
}

#[test]
fn the_agent_prefers_flags_then_variables_then_its_file() {
    let server = Server::start();
    let agent = |flag: &str| {
        let agent = server.agent(flag);
        agent.folder.write("agent.toml", "name = 'from-file'\n");
        agent
    };
    let _agents = [
        agent("from-flag").env("DIALHOME_NAME", "ignored").launch(),
        agent("").env("DIALHOME_NAME", "from-variable").launch(),
        agent("").launch(),
    ];
    for name in ["from-flag", "from-variable", "from-file"] {
        server.wait_for_node(name, "online");
    }
}

#[test]
fn the_cli_prefers_its_flag_then_its_variable_then_the_home_folder() {
    let server = Server::start();
    let home = Folder::new();
    let cli = || {
        let mut cli = command("dialhome");
        cli.arg("nodes")
            .env("HOME", home.root())
            .env_remove("XDG_CONFIG_HOME");
        cli
    };
    run(&mut cli()).exits(2).says("admin.toml");
    home.write(
        ".config/dialhome/config.toml",
        server.folder.read("data/admin.toml"),
    );
    run(&mut cli()).ok();
    let broken = home.write("broken.toml", "[");
    run(cli().env("DIALHOME_CONFIG", &broken))
        .exits(2)
        .says("broken.toml");
    run(cli()
        .env("DIALHOME_CONFIG", &broken)
        .arg("--config")
        .arg(server.admin_config()))
    .ok();
}

#[test]
fn the_cli_exits_3_when_it_is_refused_or_finds_no_server() {
    let mut server = Server::start();
    let admin = server.folder.read("data/admin.toml");
    let with = |name: &str, wrong: &str| {
        let config = server
            .folder
            .write("cli.toml", admin.replace(&server.admin_value(name), wrong));
        server.cli(&["--config", &config, "nodes"])
    };
    with("key", &Server::start().admin_value("key"))
        .exits(3)
        .says("key");
    with("pin", &Sha256::of(b"another server").to_string())
        .exits(3)
        .says("pin");
    server.stop();
    server
        .cli(&["nodes"])
        .exits(3)
        .says(&server.address.to_string());
    server.cli(&["run", "web-1", "--", "true"]).exits(255);
}

#[test]
fn a_config_pasted_with_its_markdown_fence_says_so() {
    let folder = Folder::new();
    folder.write("bad.toml", "```toml\nheartbeat = \"5s\"\n```\n");
    start_with("dialhome-server", "bad.toml", &folder)
        .exits(2)
        .says("Markdown fence");
}
