//! A process's log file, and the line in it that says why the process ended.

use std::fs::{self, File};
use std::io;

use anyhow::Context;
use serde_json::Value;

use crate::folder::{self, Folder, create_private_dir, private_file};

/// A longer log is set aside, as `NAME.log.1`, when its process starts.
const ROTATE_BYTES: u64 = 8 << 20;
const MAX_QUOTED_CHARS: usize = 400;

pub struct Log {
    path: String,
    /// Where this run's lines begin.
    start: usize,
}

impl Log {
    pub fn open(folder: &Folder, process: &str) -> anyhow::Result<(Self, File)> {
        let path = folder.path(&format!("{}/{process}.log", folder::LOGS));
        let open = || -> io::Result<_> {
            create_private_dir(folder.path(folder::LOGS).as_ref())?;
            if fs::metadata(&path).is_ok_and(|log| log.len() > ROTATE_BYTES) {
                fs::rename(&path, format!("{path}.1"))?;
            }
            let file = private_file().append(true).open(&path)?;
            Ok((usize::try_from(file.metadata()?.len()).unwrap_or(0), file))
        };
        let (start, file) = open().with_context(|| format!("cannot write {path}"))?;
        Ok((Self { path, start }, file))
    }

    pub fn summary(&self) -> String {
        let bytes = fs::read(&self.path).unwrap_or_default();
        match error_line(&String::from_utf8_lossy(bytes.get(self.start..).unwrap_or_default())) {
            Some(line) => format!("{line} (from {})", self.path),
            None => format!("it wrote nothing to {}", self.path),
        }
    }
}

/// The first line that announces the end, since a stack trace or a usage text may follow it. Failing that, the last.
fn error_line(log: &str) -> Option<String> {
    let mut lines = log.lines().map(str::trim).filter(|line| !line.is_empty());
    let line = lines.clone().find(|line| is_fatal(line)).or_else(|| lines.next_back())?;
    Some(message(line).chars().take(MAX_QUOTED_CHARS).collect())
}

fn is_fatal(line: &str) -> bool {
    let openings = ["Error:", "error:", "panic:", "fatal error:", "flag provided but not defined"];
    let marks = [r#""level":"fatal""#, r#""level":"panic""#, r#""command failed""#, " panicked at "];
    let klog_fatal = line.strip_prefix('F').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    klog_fatal || openings.iter().any(|text| line.starts_with(text)) || marks.iter().any(|text| line.contains(text))
}

/// etcd logs JSON, most of which is noise.
fn message(line: &str) -> String {
    let entry: Value = serde_json::from_str(line).unwrap_or_default();
    match (entry["msg"].as_str(), entry["error"].as_str()) {
        (Some(message), Some(error)) => format!("{message}: {error}"),
        (Some(message), None) => message.to_owned(),
        (None, _) => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(log: &str, expected: Option<&str>) {
        assert_eq!(error_line(log).as_deref(), expected);
    }

    #[test]
    fn the_cause_is_quoted_and_not_what_follows_it() {
        check("I01 starting\nF0102 a.go:1] no etcd\ngoroutine 1\n", Some("F0102 a.go:1] no etcd"));
        check("Flag --x is old\nError: unknown flag: --y\nUsage:\n", Some("Error: unknown flag: --y"));
        check("{\"level\":\"fatal\",\"msg\":\"no WAL\",\"error\":\"disk full\"}\nmain()", Some("no WAL: disk full"));
    }

    #[test]
    fn without_a_cause_the_last_line_is_quoted() {
        check("one\ntwo\n\n", Some("two"));
        check("\n", None);
    }
}
