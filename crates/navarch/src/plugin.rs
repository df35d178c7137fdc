//! The same binary under the two names by which `kubectl` finds a plug-in and its completion.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Command, ValueHint};

/// What `kubectl` is to do with the candidates, in the numbers of its completion protocol.
const ALSO_FILES: &str = ":0";
const NO_FILES: &str = ":4";

#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    Navarch,
    Plugin,
    Completer,
}

impl Name {
    pub fn of(program: Option<&OsString>) -> Self {
        match program.and_then(|program| Path::new(program).file_name()?.to_str()) {
            Some("kubectl-navarch") => Self::Plugin,
            Some("kubectl_complete-navarch") => Self::Completer,
            _ => Self::Navarch,
        }
    }
}

/// The command line with usage lines and examples that start with `kubectl navarch`.
pub fn dress(root: Command) -> Command {
    reword(root).bin_name("kubectl navarch")
}

fn reword(command: Command) -> Command {
    let reworded = command.get_after_help().map(|text| {
        let starts = [" ", "`", "("].map(|before| (format!("{before}navarch "), format!("{before}kubectl navarch ")));
        let line = |line: &str| {
            // In prose, only what is quoted is a command.
            let starts = starts.iter().filter(|(old, _)| line.starts_with("  ") || old.starts_with('`'));
            starts.fold(line.to_owned(), |line, (old, new)| line.replace(old, new))
        };
        Vec::from_iter(text.to_string().lines().map(line)).join("\n")
    });
    reworded.into_iter().fold(command, Command::after_help).mut_subcommands(reword)
}

/// The answer to `kubectl`, which passes the words after `navarch`. The last is the one being typed, and may be empty.
pub fn complete(mut root: Command, words: &[String]) -> String {
    root.build();
    let (typed, before) = words.split_last().map_or(("", words), |(typed, before)| (typed.as_str(), before));
    let (mut command, mut awaiting) = (&root, None);
    for word in before {
        if awaiting.take().is_none() {
            let takes_next = |arg: &&Arg| arg.get_action().takes_values() && !arg.is_require_equals_set();
            awaiting = flag(command, word).filter(takes_next);
            command = command.find_subcommand(word).unwrap_or(command);
        }
    }
    let assigned = typed.split_once('=').and_then(|(name, value)| Some((flag(command, name)?, value)));
    let valued = awaiting.map(|arg| (arg, typed)).or(assigned);
    let (start, candidates): (_, Vec<(String, Option<String>)>) = match valued {
        Some((arg, start)) => (start, values(arg)),
        None if typed.starts_with('-') => {
            let flags = command.get_arguments().filter(|arg| !arg.is_hide_set());
            let describe =
                |arg: &Arg| Some((format!("--{}", arg.get_long()?), arg.get_help().map(|it| it.to_string())));
            (typed, flags.filter_map(describe).collect())
        }
        None => {
            let below = command.get_subcommands().filter(|it| !it.is_hide_set());
            let below = below.map(|it| (it.get_name().to_owned(), it.get_about().map(|about| about.to_string())));
            (typed, below.chain(command.get_positionals().flat_map(values)).collect())
        }
    };
    let line = |(word, help): (String, Option<String>)| match help.as_deref().and_then(|help| help.lines().next()) {
        Some(help) => format!("{word}\t{help}\n"),
        None => format!("{word}\n"),
    };
    let lines: String = candidates.into_iter().filter(|(word, _)| word.starts_with(start)).map(line).collect();
    let is_path = valued.is_some_and(|(arg, _)| arg.get_value_hint() == ValueHint::AnyPath);
    format!("{lines}{}\n", if is_path { ALSO_FILES } else { NO_FILES })
}

pub fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| match word.strip_prefix("--") {
        Some(long) => arg.get_long() == Some(long) || arg.get_all_aliases().is_some_and(|all| all.contains(&long)),
        None => arg.get_short().is_some_and(|short| word == format!("-{short}")),
    })
}

fn values(arg: &Arg) -> Vec<(String, Option<String>)> {
    let shown = arg.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
    shown.map(|value| (value.get_name().to_owned(), None)).collect()
}
