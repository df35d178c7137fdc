//! Asks a program for its version, and judges whether that fits.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use navarch_controlplane::Program;
use tokio::process::Command;

use super::{ETCD_ON_ARM, KUBECTL};

pub const OLDEST_KUBERNETES: Version = Version { major: 1, minor: 29 };
pub const OLDEST_ETCD: Version = Version { major: 3, minor: 4 };

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    pub async fn of(path: &Path, command: &str) -> anyhow::Result<Self> {
        let mut probe = Command::new(path);
        probe.args(if command == KUBECTL { &["version", "--client"][..] } else { &["--version"] });
        // Some `kubectl`s are wrappers that would ask the user's current cluster which version to be.
        probe.env("KUBECONFIG", "/dev/null").envs(ETCD_ON_ARM).stdin(Stdio::null()).kill_on_drop(true);
        let run = async {
            loop {
                match probe.output().await {
                    // A file that was just written is busy until every fork that inherited it has run its program.
                    Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                    output => return output,
                }
            }
        };
        let output = tokio::time::timeout(TIMEOUT, run).await.context("it hangs")?.context("it does not run")?;
        ensure!(output.status.success(), "it does not run ({})", output.status);
        Self::parse(&String::from_utf8_lossy(&output.stdout)).context("it names no version")
    }

    fn parse(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let mut numbers = word.trim_start_matches('v').split('.');
            Some(Self { major: numbers.next()?.parse().ok()?, minor: numbers.next()?.parse().ok()? })
        })
    }

    /// Passes if `command` is new enough, and within Kubernetes' allowed skew from the API `server`.
    pub fn fitting(self, command: &str, server: Option<Self>) -> anyhow::Result<Self> {
        let oldest = if command == Program::Etcd.command() { OLDEST_ETCD } else { OLDEST_KUBERNETES };
        ensure!(self >= oldest, "it is version {self}, and {oldest} is the oldest that works");
        if let Some(server) = server {
            let close = self.major == server.major && self.minor.abs_diff(server.minor) <= 1;
            let fits = close && (command == KUBECTL || self <= server);
            ensure!(fits, "it is version {self}, which does not suit kube-apiserver {server}");
        }
        Ok(self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(command: &str, output: &str, server: &str, fits: bool) {
        assert_eq!(Version::parse(output).unwrap().fitting(command, Version::parse(server)).is_ok(), fits);
    }

    #[test]
    fn old_programs_do_not_fit() {
        check("etcd", "etcd Version: 3.4.16\nGo Version: go1.13", "", true);
        check("etcd", "etcd Version: 3.3.27", "", false);
        check("kube-apiserver", "Kubernetes v1.29.0+vendor", "", true);
        check("kube-apiserver", "Kubernetes v1.9.3", "", false);
    }

    #[test]
    fn only_kubectl_may_be_newer_than_the_api_server() {
        check("kubectl", "Client Version: v1.35.0", "1.34", true);
        check("kubectl", "Client Version: v1.32.4-wrapper", "1.34", false);
        check("kube-scheduler", "Kubernetes v1.33.1", "1.34", true);
        check("kube-scheduler", "Kubernetes v1.35.0", "1.34", false);
    }
}
