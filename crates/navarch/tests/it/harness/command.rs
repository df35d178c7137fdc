//! Runs programs to their end.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde_json::Value;

/// The binary under test.
pub const NAVARCH: &str = env!("CARGO_BIN_EXE_navarch");

/// Runs `navarch` where no cluster is configured.
pub fn navarch(args: &[&str]) -> Outcome {
    run(Command::new(NAVARCH).args(args).env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST"), "")
}

pub fn run(command: &mut Command, stdin: &str) -> Outcome {
    // A file, since a full pipe would block the test.
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(stdin.as_bytes()).and_then(|()| input.rewind()).unwrap();
    let output = command.stdin(input).output();
    output.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())).into()
}

#[derive(Debug)]
#[must_use = "check how the program ended"]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.result().unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Standard output or the failure, for use in `eventually`.
    pub fn result(self) -> anyhow::Result<String> {
        anyhow::ensure!(self.code == Some(0), "exit status {:?}\n{}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }

    /// Asserts the exit status `code` and a `message` on standard error, and returns all of that stream.
    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> String {
        assert!(self.code == Some(code) && self.stderr.contains(message), "wanted {code} and {message:?}: {self:#?}");
        self.stderr
    }
}
