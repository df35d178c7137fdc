//! How one process is started.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::Context;
use navarch_controlplane::Program;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// Waits for a line, then becomes the program under the same PID. If `up` dies first, the pipe closes and the program
/// never runs. The program ignores the terminal's hang-up, and creates private files.
const HELD_START: &str = r#"trap '' HUP; umask 077; read -r _ && exec "$0" "$@" </dev/null"#;

pub struct Launch {
    pub name: String,
    pub executable: Executable,
    pub stage: Stage,
    pub ports: Vec<u16>,
    /// Changes when the arguments do, or the files that the process reads only at its start.
    pub fingerprint: String,
    args: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Executable {
    /// The running one.
    Navarch,
    Found(Program),
}

/// Each stage depends on the one before it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Store,
    ApiServer,
    Client,
}

/// Holds a new process back. Dropping it unopened ends the process.
pub struct Gate(PipeWriter);

impl Gate {
    pub fn open(mut self) -> io::Result<()> {
        self.0.write_all(b"\n")
    }
}

impl Launch {
    pub fn new<'a>(
        name: &str,
        executable: Executable,
        stage: Stage,
        args: Vec<String>,
        inputs: impl Iterator<Item = &'a String>,
    ) -> Self {
        let mut hash = Xxh3::new();
        args.iter().for_each(|arg| hash.update(arg.as_bytes()));
        inputs.for_each(|input| hash.update(input.as_bytes()));
        let fingerprint = format!("{:016x}", hash.digest());
        Self { name: name.to_owned(), executable, stage, ports: Vec::new(), fingerprint, args }
    }

    pub fn listening_on(self, ports: impl IntoIterator<Item = u16>) -> Self {
        Self { ports: ports.into_iter().collect(), ..self }
    }

    /// The file to run, given the fleet's `programs`.
    pub fn locate(&self, programs: &BTreeMap<String, PathBuf>) -> anyhow::Result<PathBuf> {
        match self.executable {
            Executable::Navarch => own_executable(),
            Executable::Found(program) => {
                programs.get(program.command()).cloned().context("a program was not looked for")
            }
        }
    }

    pub(super) fn spawn_held(&self, program: &Path, folder: &str, output: File) -> io::Result<(Child, Gate)> {
        let (input, gate) = io::pipe()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", HELD_START]).arg(program).args(&self.args).current_dir(folder);
        command.stdin(input).stdout(output.try_clone()?).stderr(output);
        // In a group of its own, it does not get the terminal's Ctrl-C.
        command.process_group(0);
        // etcd reads each ETCD_ variable as a flag, and refuses to start if the flag is given too.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_")) {
            command.env_remove(name);
        }
        command.envs(crate::programs::ETCD_ON_ARM);
        Ok((command.spawn()?, Gate(gate)))
    }
}

pub fn own_executable() -> anyhow::Result<PathBuf> {
    std::env::current_exe().context("cannot find navarch's own executable")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_runs_only_once_the_gate_opens() {
        let dir = tempfile::tempdir().unwrap();
        let run = |file: &str, open: bool| {
            let launch = Launch::new("touch", Executable::Navarch, Stage::Client, vec![file.into()], [].iter());
            let output = tempfile::tempfile().unwrap();
            let (mut child, gate) = launch.spawn_held("touch".as_ref(), dir.path().to_str().unwrap(), output).unwrap();
            if open {
                gate.open().unwrap()
            } else {
                drop(gate)
            }
            child.wait().unwrap();
            dir.path().join(file).exists()
        };
        assert!(run("a name with $spaces", true));
        assert!(!run("never", false));
    }
}
