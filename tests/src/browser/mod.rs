//! A real browser, used as a person would: with the mouse and the keyboard.

mod process;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::Folder;
use crate::wait::PATIENCE;
use process::Process;
pub use process::program;

/// A browser takes longer to start than most tests take, so the next test gets it with a fresh profile.
static IDLE: Mutex<Vec<Process>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Tab(Value);

pub struct Browser {
    /// Taken only on drop.
    process: Option<Process>,
    /// Its own cookies and storage.
    profile: Value,
    /// The one that the other methods act on.
    pub tab: Tab,
    pub downloads: Folder,
}

impl Browser {
    pub fn start() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        let mut process = idle.unwrap_or_else(Process::start);
        let profile = process.must("browser.createUserContext", json!({}))["userContext"].take();
        let downloads = Folder::new();
        let behaviour = json!({"type": "allowed", "destinationFolder": downloads.root()});
        process.must(
            "browser.setDownloadBehavior",
            json!({"downloadBehavior": behaviour, "userContexts": [profile]}),
        );
        let mut browser = Self {
            process: Some(process),
            profile,
            tab: Tab(Value::Null),
            downloads,
        };
        browser.new_tab();
        browser
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    /// Uncaught exceptions, and whatever the content security policy has stopped, since the last call.
    pub fn take_complaints(&mut self) -> Vec<String> {
        std::mem::take(&mut self.process().complaints)
    }

    /// In a window of its own, so that the others stay in view. Gives the tab that was in use.
    pub fn new_tab(&mut self) -> Tab {
        let wanted = json!({"type": "window", "userContext": self.profile});
        let tab = Tab(self.process().must("browsingContext.create", wanted)["context"].take());
        let earlier = std::mem::replace(&mut self.tab, tab);
        self.resize(1280, 800);
        earlier
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size = json!({"context": self.tab.0, "viewport": {"width": width, "height": height}});
        self.process().must("browsingContext.setViewport", size);
    }

    pub fn open(&mut self, url: &str) {
        let place = json!({"context": self.tab.0, "url": url, "wait": "interactive"});
        // A page that sends the browser on may cut this short. What the test waits for next tells.
        let _ = self.process().call("browsingContext.navigate", place);
    }

    /// Null if it throws, or if the page is being replaced.
    pub fn eval(&mut self, expression: &str) -> Value {
        let script = format!("(async () => JSON.stringify(await ({expression})))()");
        let asked =
            json!({"expression": script, "target": {"context": self.tab.0}, "awaitPromise": true});
        let answer = self
            .process()
            .call("script.evaluate", asked)
            .unwrap_or_default();
        let text = answer["result"]["value"].as_str().unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }

    /// Of every element that matches, a line apart.
    pub fn text_of(&mut self, selector: &str) -> String {
        let all = format!(
            "[...document.querySelectorAll({})].map(one => one.innerText).join('\\n')",
            json!(selector)
        );
        self.eval(&all).as_str().unwrap_or_default().to_owned()
    }

    pub fn text(&mut self) -> String {
        self.text_of("body")
    }

    /// The expression's first value that is neither null nor false.
    #[track_caller]
    pub fn wait_for(&mut self, expression: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.eval(expression) {
                Value::Null | Value::Bool(false) => std::thread::sleep(Duration::from_millis(50)),
                value => return value,
            }
            assert!(
                Instant::now() < deadline,
                "never true: {expression}\n{:?}\nThe page says:\n{}",
                self.take_complaints(),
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

    /// Waits until so many elements match.
    #[track_caller]
    pub fn counts(&mut self, selector: &str, count: usize) {
        self.wait_for(&format!(
            "document.querySelectorAll({}).length == {count}",
            json!(selector)
        ));
    }

    /// Clicks on the last link, button or checkbox that says `text`, or that has it as its label.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        // The page may move between the look and the click, so the element says whether it was hit.
        let find = format!(
            "(one => {{
               if (!one) return null;
               one.scrollIntoView({{block: 'center', inline: 'center'}});
               const {{x, y, width, height}} = one.getClientRects()[0];
               window.hasMissed = false;
               addEventListener('click', event => {{
                 window.hasMissed = !event.composedPath().includes(one);
                 if (window.hasMissed) event.preventDefault(), event.stopPropagation();
               }}, {{capture: true, once: true}});
               return [x + Math.min(width / 2, 20), y + height / 2].map(Math.round);
             }})([...document.querySelectorAll('a, button, label.check')]
               .findLast(one => one.checkVisibility() && [one.innerText.trim(), one.ariaLabel].includes({})))",
            json!(text)
        );
        crate::wait_until(&format!("a click hits {text:?}"), || {
            let place = self.wait_for(&find);
            self.act(
                "pointer",
                vec![
                    json!({"type": "pointerMove", "x": place[0], "y": place[1]}),
                    json!({"type": "pointerDown", "button": 0}),
                    json!({"type": "pointerUp", "button": 0}),
                ],
            );
            self.eval("window.hasMissed") != true
        });
    }

    /// Replaces what the field of that name holds.
    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) {
        self.wait_for(&format!(
            "(one => one && (one.focus(), one.select(), document.execCommand('insertText', false, {0}), one.value == {0}))(
               [...document.querySelectorAll('[name={name}]')].at(-1))",
            json!(text)
        ));
    }

    /// Chooses from the list of that name. WebDriver cannot reach into its menu.
    #[track_caller]
    pub fn choose(&mut self, name: &str, value: &str) {
        self.wait_for(&format!(
            "(one => one && (one.value = {0}, one.value == {0}) && one.dispatchEvent(new Event('change', {{bubbles: true}})))(
               document.querySelector('select[name={name}]'))",
            json!(value)
        ));
    }

    /// `\r` is Enter.
    pub fn press(&mut self, keys: &str) {
        let keys = keys.replace('\r', "\u{e007}");
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.act("key", strokes.collect());
    }

    fn act(&mut self, device: &str, actions: Vec<Value>) {
        let source = json!({"type": device, "id": device, "actions": actions});
        let asked = json!({"context": self.tab.0, "actions": [source]});
        // It is refused if it has led to another page before the browser could answer.
        let _ = self.process().call("input.performActions", asked);
    }

    /// Checks that the page fits a phone. With `DIALHOME_SCREENSHOTS`, saves pictures of it in that folder.
    #[track_caller]
    pub fn inspect(&mut self, name: &str) {
        let folder = std::env::var("DIALHOME_SCREENSHOTS").ok();
        let looks = [
            ("narrow", 390, "light"),
            ("dark", 1280, "dark"),
            ("light", 1280, "light"),
        ];
        for (look, width, theme) in looks {
            self.resize(width, 800);
            self.eval(&format!(
                "document.documentElement.dataset.theme = '{theme}'"
            ));
            if let Some(folder) = &folder {
                let asked = json!({"context": self.tab.0});
                let picture = self
                    .process()
                    .must("browsingContext.captureScreenshot", asked);
                let picture = STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
                std::fs::write(format!("{folder}/{name}-{look}.png"), picture).unwrap();
            }
            assert_eq!(
                self.eval("document.documentElement.scrollWidth <= innerWidth"),
                true,
                "{name} is wider than {width}"
            );
        }
        assert_eq!(self.take_complaints(), [""; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // One that a test has failed with is not used again.
        if let Some(mut process) = self.process.take().filter(|_| !std::thread::panicking()) {
            process.must(
                "browser.removeUserContext",
                json!({"userContext": self.profile}),
            );
            process.complaints.clear();
            IDLE.lock().unwrap().push(process);
        }
    }
}
