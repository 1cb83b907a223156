//! A real Chromium, driven through ChromeDriver.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{eventually, http, process::Running};

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    session: String,
    _driver: Running,
}

impl Browser {
    /// `None` without `chromedriver` on PATH. Downloads go into the folder.
    pub fn start(folder: &Path) -> Option<Self> {
        Command::new("chromedriver").arg("--version").output().ok().filter(|it| it.status.success())?;
        let port = http::free_port();
        let driver =
            Running::start(Command::new("chromedriver").arg(format!("--port={port}")).stdin(Stdio::null()));
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        eventually("ChromeDriver", || {
            http::request("GET", &format!("http://127.0.0.1:{port}/status"), &[], "")
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --no-proxy-server --window-size=1360,860";
        let mut flags = Vec::from_iter(flags.split_whitespace());
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // It does not start as root otherwise.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        // Otherwise it allows only one download after a click that a script has made.
        let prefs = json!({"download.default_directory": folder, "profile.default_content_setting_values.automatic_downloads": 1});
        let options = json!({"args": flags, "prefs": prefs});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let id = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}))["sessionId"].take();
        browser.session += &format!("/{}", id.as_str().unwrap());
        Some(browser)
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let (status, body) = http::request(method, &format!("{}{path}", self.session), &[], body).unwrap();
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["value"].take()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, &body.to_string())
    }

    #[track_caller]
    pub fn run(&self, script: &str, args: Value) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": args}))
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.run("return document.querySelectorAll(arguments[0]).length", json!([selector])).as_u64().unwrap()
    }

    pub fn text(&self) -> String {
        self.run("return document.body.innerText", json!([])).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        eventually(text, || self.text().contains(text).then_some(()));
    }

    /// Clicks the link or the button with this text once it is there. `nth` is 2 for the second click of a double click.
    #[track_caller]
    pub fn click(&self, text: &str, nth: u8) {
        let script = "const it = [...document.querySelectorAll('a, button')].find(it => it.textContent === arguments[0] && it.checkVisibility());
            it?.dispatchEvent(new MouseEvent('click', {bubbles: true, cancelable: true, detail: arguments[1]}));
            return Boolean(it)";
        // A click that opens a dialog gives null.
        eventually(text, || (self.run(script, json!([text, nth])) != false).then_some(()));
    }

    pub fn press(&self, keys: impl IntoIterator<Item = char>) {
        let strokes = keys
            .into_iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    /// Tabs to the link or the button with this text, and presses Enter.
    #[track_caller]
    pub fn choose(&self, text: &str) {
        eventually(text, || {
            (0..40).find(|_| {
                self.press([TAB]);
                self.run("return document.activeElement.textContent", json!([])) == text
            })
        });
        self.press([ENTER]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::request("DELETE", &self.session, &[], "");
    }
}
