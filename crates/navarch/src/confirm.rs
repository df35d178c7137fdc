//! Asks before a command does what cannot be undone. Without a terminal nobody can answer, so it takes `--yes`.

use std::io::{BufRead, IsTerminal};

use anyhow::{Context, anyhow};

use crate::exit::bad_input;
use crate::output;

/// Succeeds if `yes` is set or the user types "yes". Any refusal is bad input.
///
/// `question` says what is at stake: "Delete cluster shop/eu-1 and all of its data?"
pub fn ask(question: &str, yes: bool) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    let stdin = std::io::stdin();
    ask_on(stdin.is_terminal().then(|| stdin.lock()), question)
}

fn ask_on(terminal: Option<impl BufRead>, question: &str) -> anyhow::Result<()> {
    let Some(mut terminal) = terminal else {
        return Err(bad_input(anyhow!("there is no terminal to ask \"{question}\"; pass --yes to go on")));
    };
    output::note(&format!("{question} Type yes to go on."));
    let mut answer = String::new();
    terminal.read_line(&mut answer).context("cannot read the answer")?;
    if answer.trim() == "yes" { Ok(()) } else { Err(bad_input(anyhow!("stopped, as you did not say yes"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(typed: Option<&str>, expected: Result<(), &str>) {
        let answer = ask_on(typed.map(str::as_bytes), "Delete it?").map_err(|error| error.to_string());
        assert_eq!(answer, expected.map_err(str::to_owned));
    }

    #[test]
    fn only_a_typed_yes_goes_on() {
        check(Some("yes\n"), Ok(()));
        check(Some("y\n"), Err("stopped, as you did not say yes"));
        check(Some(""), Err("stopped, as you did not say yes"));
        check(None, Err("there is no terminal to ask \"Delete it?\"; pass --yes to go on"));
    }
}
