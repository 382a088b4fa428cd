//! Real Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::Folder;
use crate::wait::PATIENCE;

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // A test's server has a CA of its own.
    "--ignore-certificate-errors",
];

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions, and whatever the content security policy stopped.
    pub complaints: Vec<String>,
    _profile: Folder,
}

impl Browser {
    pub fn start() -> Self {
        let profile = Folder::new();
        let mut process = Command::new("sh")
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
                "sh",
            ])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path("")))
            .envs([("HOME", profile.root()), ("TMPDIR", profile.root())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, messages) = mpsc::sync_channel(10_000);
        let pipe = BufReader::new(process.stdout.take().unwrap());
        std::thread::spawn(move || {
            pipe.split(0)
                .map_while(Result::ok)
                .try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser = Self {
            process,
            messages,
            session: None,
            calls: 0,
            complaints: Vec::new(),
            _profile: profile,
        };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = Some(
            browser.call(
                "Target.attachToTarget",
                json!({"targetId": target, "flatten": true}),
            )["sessionId"]
                .take(),
        );
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
        browser.resize(1280, 800);
        browser
    }

    /// Null if the browser refuses, as it does while a page is replaced.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut heard: Value = self
                .messages
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|why| panic!("Chromium did not answer {method}: {why}"));
            if heard["id"] == self.calls {
                return heard["result"].take();
            }
            if heard["method"] == "Runtime.exceptionThrown"
                || heard["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(heard["params"].to_string());
            }
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn eval(&mut self, script: &str) -> Value {
        self.call(
            "Runtime.evaluate",
            json!({"expression": script, "returnByValue": true, "awaitPromise": true}),
        )["result"]["value"]
            .take()
    }

    pub fn text(&mut self) -> String {
        self.eval("document.body.innerText")
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// The script's first value that is neither null nor false.
    #[track_caller]
    pub fn wait_for(&mut self, script: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.eval(script) {
                Value::Null | Value::Bool(false) => std::thread::sleep(Duration::from_millis(50)),
                value => return value,
            }
            assert!(
                Instant::now() < deadline,
                "never true: {script}\n{:?}\nThe page says:\n{}",
                self.complaints.clone(),
                self.text()
            );
        }
    }

    /// Waits for `text` inside an element that matches.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, text: &str) {
        self.wait_for(&format!(
            "[...document.querySelectorAll({})].some(one => one.innerText.includes({}))",
            json!(selector),
            json!(text)
        ));
    }

    /// Clicks with the mouse on the last link, button or label that says `text`.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        let place = self.wait_for(&format!(
            "(one => one && (one.scrollIntoView({{block: 'center'}}), one.getClientRects()[0].toJSON()))(
               [...document.querySelectorAll('a, button, label.check')].findLast(one => one.innerText.trim() == {}))",
            json!(text)
        ));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 5.0);
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    /// Replaces what the field of that name holds.
    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) {
        self.wait_for(&format!(
            "(one => one && (one.focus(), one.select(), true))(document.querySelector('[name={name}]'))"
        ));
        self.call("Input.insertText", json!({"text": text}));
    }

    /// `\r` is Enter.
    pub fn press(&mut self, keys: &str) {
        for letter in keys.chars() {
            let key = if letter == '\r' {
                "Enter".to_owned()
            } else {
                letter.to_string()
            };
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": "keyDown", "key": key, "text": letter}),
            );
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": "keyUp", "key": key}),
            );
        }
    }

    /// Checks that the page fits a telephone. With `DIALHOME_SCREENSHOTS`, saves pictures of it in that folder.
    #[track_caller]
    pub fn inspect(&mut self, name: &str) {
        for (look, width, scheme) in [
            ("narrow", 390, "light"),
            ("dark", 1280, "dark"),
            ("light", 1280, "light"),
        ] {
            self.resize(width, 800);
            self.call(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            if let Ok(folder) = std::env::var("DIALHOME_SCREENSHOTS") {
                let picture = STANDARD.decode(
                    self.call("Page.captureScreenshot", json!({}))["data"]
                        .as_str()
                        .unwrap(),
                );
                std::fs::write(format!("{folder}/{name}-{look}.png"), picture.unwrap()).unwrap();
            }
            assert_eq!(
                self.eval("document.documentElement.scrollWidth <= innerWidth"),
                true,
                "{name} is wider than {width}"
            );
        }
        assert_eq!(self.complaints, [""; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends all its processes when the pipe closes.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(10)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
