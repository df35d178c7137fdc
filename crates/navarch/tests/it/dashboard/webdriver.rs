//! Headless Chromium, through the `chromedriver` on `PATH`. Elements are named by XPath.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use serde_json::{Value, json};

use super::request;
use crate::harness::eventually;

pub const ENTER: &str = "\u{e007}";
pub const DOWN: &str = "\u{e015}";

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,800",
];

pub struct Browser {
    driver: Child,
    port: u16,
    /// The path of the session.
    session: String,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let driver = Command::new("chromedriver").arg("--port=0").stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("these tests need Chromium, and chromedriver on PATH");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port =
            lines.find_map(|line| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok());
        let mut browser = Self { driver, port: port.expect("chromedriver did not start"), session: "/session".into() };
        // Chromium does not start as root with its sandbox.
        let flags =
            Vec::from_iter(FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({"url": url})).unwrap();
        browser
    }

    /// Waits for the element, and clicks it.
    #[track_caller]
    pub fn click(&self, xpath: &str) {
        eventually(xpath, || {
            let found = self.post("/element", json!({"using": "xpath", "value": xpath}))?;
            let id = found.as_object().and_then(|it| it.values().next()?.as_str()).unwrap_or_default();
            self.post(&format!("/element/{id}/click"), json!({}))
        });
    }

    /// Presses each key, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// Changes what follows the `#`.
    pub fn visit(&self, address: &str) {
        self.run(&format!("location.hash = {}", json!(address)));
    }

    /// Lays the page out as on a screen of this size.
    pub fn resize(&self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen})).unwrap();
    }

    /// `back` or `refresh`.
    pub fn go(&self, command: &str) {
        self.post(&format!("/{command}"), json!({})).unwrap();
    }

    /// Runs the body of a function in the page.
    pub fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []})).unwrap()
    }

    /// Waits until the page shows each text, whatever the white space between its words.
    #[track_caller]
    pub fn wait_shows(&self, texts: &[&str]) {
        eventually(&format!("the page to show {texts:?}"), || {
            let page = self.run("return document.body.innerText");
            let page = String::from_iter(page.as_str().unwrap_or_default().split_whitespace().flat_map(|it| [it, " "]));
            ensure!(texts.iter().all(|text| page.contains(text)), "{page}");
            Ok(())
        });
    }

    /// Errors of scripts, of loading and of the content security policy, since the last call.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({"type": "browser"})).unwrap();
        log.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE").cloned().collect()
    }

    fn post(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        let reply =
            request(self.port, &format!("POST {}{path}", self.session), "Host: localhost\r\n", &body.to_string())?;
        let value = serde_json::from_str::<Value>(&reply.body)?["value"].take();
        ensure!(reply.status == 200, "{}", value["message"]);
        Ok(value)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = request(self.port, &format!("DELETE {}", self.session), "Host: localhost\r\n", "");
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
