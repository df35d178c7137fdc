//! Turns a command's result into one line on standard error and an exit status: 0 for success, 1 for a failed job
//! and 2 for bad input.

use std::error::Error;
use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use crate::output::printable;
use crate::style::{self, Stream};

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "{} {}", Stream::Stderr.paint(style::BAD.bold(), "error:"), one_line(&error));
    ExitCode::from(status(&error))
}

/// Marks an error as the user's to correct, so that it exits with 2. Context may be added on top of the mark.
///
/// `Err(bad_input(anyhow!("..."))`, or `result.map_err(bad_input)?`.
pub fn bad_input(error: impl Into<anyhow::Error>) -> anyhow::Error {
    BadInput(error.into()).into()
}

/// Another program's failure, whose exit status becomes ours.
#[derive(Debug)]
pub struct Passed(pub u8);

impl fmt::Display for Passed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command terminated with exit code {}", self.0)
    }
}

impl Error for Passed {}

fn status(error: &anyhow::Error) -> u8 {
    if let Some(Passed(code)) = error.downcast_ref() {
        return *code;
    }
    if error.chain().any(|cause| cause.is::<BadInput>()) { 2 } else { 1 }
}

/// Joins the causes, leaving out those that their wrapper already quotes, as many libraries' errors do.
fn one_line(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let text = cause.to_string().lines().map(str::trim).collect::<Vec<_>>().join(" ");
        if line.is_empty() {
            line = text;
        } else if !line.ends_with(&text) && !line.contains(&format!(": {text}")) {
            line = format!("{line}: {text}");
        }
    }
    printable(&line).into_owned()
}

#[derive(Debug)]
struct BadInput(anyhow::Error);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl Error for BadInput {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[track_caller]
    fn check(error: anyhow::Error, expected: (u8, &str)) {
        assert_eq!((status(&error), one_line(&error).as_str()), expected);
    }

    #[test]
    fn a_failed_job_prints_its_causes_on_one_line() {
        check(anyhow!("refused\n  twice").context("cannot join eu-1"), (1, "cannot join eu-1: refused twice"));
    }

    #[test]
    fn bad_input_keeps_its_mark_and_causes_under_context() {
        let error = bad_input(anyhow!("no such file").context("a.yaml")).context("cannot plan");
        check(error, (2, "cannot plan: a.yaml: no such file"));
    }

    #[test]
    fn a_cause_that_its_wrapper_quotes_is_printed_once() {
        check(anyhow!("timed out").context("cannot connect: timed out"), (1, "cannot connect: timed out"));
    }
}
