//! Real gRPC servers and clients, from Python's `grpcio` and Node's `grpc-js`. Each is installed at first use, with
//! `python3` or `npm`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{eventually, run};

const REQUIREMENTS: &str = include_str!("../../../../../examples/mesh/requirements.txt");

const NODE_PACKAGES: &str = "@grpc/grpc-js@1.14.7\n@grpc/grpc-js-xds@1.14.1\n";

/// An interpreter that has `grpcio`.
pub fn python() -> &'static Path {
    static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
        installed("grpcio", "bin/python", REQUIREMENTS, |folder| {
            run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(folder), "").ok();
            let pip = ["-m", "pip", "install", "--quiet", "--only-binary", ":all:"];
            run(Command::new(folder.join("bin/python")).args(pip).args(REQUIREMENTS.lines()), "").ok();
        })
    });
    &PYTHON
}

fn node_modules() -> PathBuf {
    installed("grpc-js", "node_modules", NODE_PACKAGES, |folder| {
        let flags = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"];
        run(Command::new("npm").args(flags).arg(folder).args(NODE_PACKAGES.lines()), "").ok();
    })
}

/// The path of `product` in a folder that `install` has filled with these packages.
fn installed(name: &str, product: &str, packages: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let (product, list) = (folder.join(product), folder.join("installed.txt"));
    fs::create_dir_all(&folder).unwrap();
    // Against other tests and test processes.
    let lock = File::open(&folder).unwrap();
    lock.lock().unwrap();
    if !product.exists() || fs::read_to_string(&list).ok().as_deref() != Some(packages) {
        install(&folder);
        fs::write(list, packages).unwrap();
    }
    product
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Python,
    /// It only serves and makes single calls. Its server listens on every address, whichever it is given.
    Node,
}

/// How many calls each server answered, and how many ended with each `STATUS: why`.
pub type Tally = BTreeMap<String, u32>;

/// A process that holds servers or channels. It ends when this is dropped, or when the test process does.
pub struct Peer {
    process: Child,
    answers: BufReader<ChildStdout>,
    target: String,
}

impl Peer {
    pub fn for_servers() -> Self {
        Self::under(&mut Command::new("env"), Library::Python, "")
    }

    pub fn client(bootstrap: &Value, target: &str) -> Self {
        Self::client_of(Library::Python, bootstrap, target)
    }

    pub fn client_of(library: Library, bootstrap: &Value, target: &str) -> Self {
        let mut command = Command::new("env");
        command.env("GRPC_XDS_BOOTSTRAP_CONFIG", bootstrap.to_string()).env_remove("GRPC_XDS_BOOTSTRAP");
        Self::under(command.env(navarch_xds::TOKEN_VARIABLE, "true"), library, target)
    }

    /// `command` runs its further arguments, as `env`, `nsenter` and `kubectl exec` do.
    pub fn under(command: &mut Command, library: Library, target: &str) -> Self {
        match library {
            Library::Python => command.arg(python()).args(["-c", include_str!("grpc_peer.py")]),
            Library::Node => command.args(["node", "-e", include_str!("grpc_peer.js")]).arg(node_modules()),
        };
        command.env("no_grpc_proxy", "127.0.0.1,localhost");
        // A failed call reports its own cause.
        command.env("GRPC_VERBOSITY", "NONE");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(process.stdout.take().unwrap()), process, target: target.to_owned() }
    }

    /// Starts a server on loopback that answers any call with `name`, and returns its port.
    pub fn serve(&mut self, name: &str) -> u16 {
        self.ask(json!({"do": "serve", "name": name}))
    }

    /// Starts a server that takes its TLS and authorization from xDS. With `churn`, it ends each connection after a
    /// moment, so that calls keep making handshakes.
    pub fn serve_by_xds(&mut self, name: &str, address: &str, churn: bool) {
        self.ask(json!({"do": "serve_by_xds", "name": name, "address": address, "churn": churn}))
    }

    /// The seconds that each of `count` calls takes to send `size` bytes and have them back.
    pub fn time(&mut self, count: u32, size: usize) -> Vec<f64> {
        self.ask(json!({"do": "time", "target": self.target, "count": count, "size": size}))
    }

    /// Later calls go there, on a channel of their own.
    pub fn aim(&mut self, target: &str) {
        target.clone_into(&mut self.target);
    }

    /// `call` is a path, and then metadata as `NAME=VALUE`.
    pub fn call(&mut self, call: &str, count: u32) -> Tally {
        self.ask(self.command("call", call, count))
    }

    /// Waits until such calls have just these outcomes. Each is a server's name, or the start of a failure.
    #[track_caller]
    pub fn reaches(&mut self, call: &str, outcomes: &[&str]) {
        eventually(&format!("{call} to reach {outcomes:?}"), || {
            let tally = self.call(call, 20);
            let is = |seen: &str, wanted: &str| seen == wanted || seen.starts_with(&format!("{wanted}:"));
            ensure!(tally.keys().all(|seen| outcomes.iter().any(|wanted| is(seen, wanted))), "{tally:?}");
            ensure!(outcomes.iter().all(|wanted| tally.keys().any(|seen| is(seen, wanted))), "{tally:?}");
            Ok(())
        });
    }

    /// Waits until `server` answers this percentage of such calls, give or take five.
    #[track_caller]
    pub fn splits(&mut self, call: &str, server: &str, percent: u32) {
        eventually(&format!("{server} to get {percent}% of {call}"), || {
            let tally = self.call(call, 300);
            ensure!(tally.get(server).is_some_and(|count| (count / 3).abs_diff(percent) <= 5), "{tally:?}");
            Ok(())
        });
    }

    /// Makes such calls without pause, beside any others, until [`none_failed`](Self::none_failed).
    pub fn keep_calling(&mut self, call: &str) {
        self.ask(self.command("start", call, 0))
    }

    #[track_caller]
    pub fn none_failed(&mut self) -> Tally {
        let tally: Tally = self.ask(json!({"do": "stop"}));
        assert!(!tally.is_empty() && tally.keys().all(|outcome| !outcome.contains(':')), "{tally:#?}");
        tally
    }

    fn command(&self, verb: &str, call: &str, count: u32) -> Value {
        let mut words = call.split_whitespace();
        let path = words.next().unwrap();
        let metadata = BTreeMap::from_iter(words.map(|pair| pair.split_once('=').unwrap()));
        json!({"do": verb, "target": self.target, "path": path, "metadata": metadata, "count": count})
    }

    fn ask<T: serde::de::DeserializeOwned>(&mut self, command: Value) -> T {
        writeln!(self.process.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap_or_else(|_| panic!("the peer answered {command} with {answer:?}"))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}
