//! `navarch dashboard`: what it serves to whom, and in [`browser`] what a person sees.

mod browser;
mod guards;
mod rights;
mod webdriver;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::ensure;
use serde_json::Value;

use crate::harness::{Fleet, eventually};

const DIVIDED: &str = "{placement: {replicaScheduling: {replicaSchedulingType: Divided}}}";

/// A `navarch dashboard` of the test's own, which ends with it.
pub struct Dashboard {
    process: Child,
    url: String,
    port: u16,
    /// The path of the first page.
    root: String,
}

impl Dashboard {
    pub fn start(fleet: &Fleet, flags: &[&str]) -> Self {
        Self::spawn(fleet.navarch_command().args(["dashboard", "--no-open"]).args(flags))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().expect("no URL").unwrap();
        let (port, token) = url.strip_prefix("http://127.0.0.1:").and_then(|rest| rest.split_once('/')).unwrap();
        Self { process, port: port.parse().unwrap(), root: format!("/{token}"), url: url.clone() }
    }

    pub fn view(&self, path: &str) -> anyhow::Result<Value> {
        let reply = request(self.port, &format!("GET {}api/{path}", self.root), "Host: localhost\r\n", "")?;
        ensure!(reply.status == 200, "{} {}", reply.status, reply.body);
        Ok(serde_json::from_str(&reply.body)?)
    }

    #[track_caller]
    pub fn wait_view(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(path, || {
            let view = self.view(path)?;
            ensure!(holds(&view), "{view:#}");
            Ok(view)
        })
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Reply {
    status: u16,
    /// In lower case.
    head: String,
    body: String,
}

/// One request to loopback, with exactly these headers. `line` is its method and its target.
fn request(port: u16, line: &str, headers: &str, body: &str) -> anyhow::Result<Reply> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    stream.write_all(format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > "\r\n".len() {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = String::new();
    stream.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    Ok(Reply { status: head.split(' ').nth(1).unwrap_or_default().parse()?, head, body })
}
