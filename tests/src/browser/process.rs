//! Starts Chromium or Firefox, and speaks WebDriver BiDi with it.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::Folder;
use crate::wait::PATIENCE;

const CHROMIUM_FLAGS: [&str; 9] = [
    "--headless",
    // It then ends with its driver.
    "--remote-debugging-pipe",
    "--no-sandbox",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
];

/// With no names and no proxy, it can reach only the addresses that a test gives it.
const FIREFOX_SETTINGS: &str = r#"
user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("network.trr.mode", 5);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
"#;

/// Tests share browsers, so none can end one. This ends it, and removes its folder, when the test program's pipe closes.
const GUARD: &str = r#""$@" </dev/null 2>&1 & read -r _; kill $!; wait; sleep 1; rm -rf "$HOME""#;

/// The program that `DIALHOME_BROWSER` asks for: `chromium`, or `firefox`.
pub fn program() -> &'static str {
    match std::env::var("DIALHOME_BROWSER").as_deref() {
        Ok("firefox") if crate::has_program("firefox-esr") => "firefox-esr",
        Ok("firefox") => "firefox",
        Ok("chromium") | Err(_) => "chromedriver",
        Ok(other) => panic!("DIALHOME_BROWSER is `chromium` or `firefox`, not `{other}`"),
    }
}

pub struct Process {
    socket: WebSocket<TcpStream>,
    calls: u64,
    /// Uncaught exceptions, and whatever the content security policy has stopped.
    pub complaints: Vec<String>,
    _guard: Child,
    _home: Folder,
}

impl Process {
    pub fn start() -> Self {
        let home = Folder::new();
        let mut command = Command::new("sh");
        command.args(["-c", GUARD, "sh", program()]);
        let announcement = if program() == "chromedriver" {
            command.arg("--port=0");
            "started successfully on port "
        } else {
            home.write("user.js", FIREFOX_SETTINGS);
            command.args([
                "--headless",
                "--remote-debugging-port=0",
                "--profile",
                &home.path(""),
            ]);
            "WebDriver BiDi listening on ws://127.0.0.1:"
        };
        let mut guard = command
            .envs([("HOME", home.root()), ("TMPDIR", home.root())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (sender, ports) = std::sync::mpsc::channel();
        let lines = BufReader::new(guard.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                if let Some((_, port)) = line.split_once(announcement) {
                    let _ = sender.send(port.trim_end_matches('.').to_owned());
                }
            }
        });
        let port = ports.recv_timeout(PATIENCE).expect("the browser listens");
        let address = format!("127.0.0.1:{port}");
        let stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        let (socket, _) = tungstenite::client(format!("ws://{address}/session"), stream).unwrap();
        let mut process = Self {
            socket,
            calls: 0,
            complaints: Vec::new(),
            _guard: guard,
            _home: home,
        };
        // A test's server has a CA of its own.
        let wanted =
            json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"args": CHROMIUM_FLAGS}});
        process.must(
            "session.new",
            json!({"capabilities": {"alwaysMatch": wanted}}),
        );
        process.must("session.subscribe", json!({"events": ["log.entryAdded"]}));
        let listen = "() => addEventListener('securitypolicyviolation', event => console.error('stopped by ' + event.violatedDirective))";
        process.must(
            "script.addPreloadScript",
            json!({"functionDeclaration": listen}),
        );
        process
    }

    /// The browser refuses some calls while a page is replaced.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.calls += 1;
        let message = json!({"id": self.calls, "method": method, "params": params});
        self.socket
            .send(Message::text(message.to_string()))
            .unwrap();
        loop {
            let heard = self.socket.read();
            let heard =
                heard.unwrap_or_else(|why| panic!("the browser did not answer {method}: {why}"));
            let mut heard: Value = serde_json::from_slice(&heard.into_data()).unwrap_or_default();
            if heard["id"] == self.calls {
                return match heard["type"] == "success" {
                    true => Ok(heard["result"].take()),
                    false => Err(heard),
                };
            }
            if heard["method"] == "log.entryAdded" && heard["params"]["level"] == "error" {
                let said = &heard["params"];
                self.complaints.push(format!(
                    "{} {}",
                    said["text"], said["stackTrace"]["callFrames"][0]
                ));
            }
        }
    }

    #[track_caller]
    pub fn must(&mut self, method: &str, params: Value) -> Value {
        match self.call(method, params) {
            Ok(result) => result,
            Err(refusal) => panic!("the browser refused {method}: {refusal}"),
        }
    }
}
