//! Walks the whole command tree, and holds each command to the habits of the others.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory, Parser};

use crate::{Cli, plugin};

/// They run until they are stopped, print a script or pass on text, and so have no result to give as data.
const WITHOUT_RESULT: [&str; 9] =
    ["serve", "agent", "operator run", "mesh relay", "dashboard", "completion", "logs", "exec", "describe"];

/// What each short flag stands for. Where there are several, the others are `kubectl`'s or were released.
const SHORT_FLAGS: [(char, &[&str]); 12] = [
    ('A', &["all-namespaces"]),
    ('C', &["cluster", "clusters"]),
    ('R', &["recursive"]),
    ('d', &["dependencies"]),
    ('f', &["filename", "follow"]),
    ('l', &["selector", "label"]),
    ('n', &["namespace"]),
    ('o', &["output"]),
    ('s', &["operation-scope"]),
    ('w', &["watch"]),
    ('y', &["yes"]),
    ('h', &["help"]),
];

/// Each visible command with its path, which for the root is empty.
fn commands(root: Command) -> Vec<(String, Command)> {
    let mut all = vec![(String::new(), root)];
    let mut next = 0;
    while let Some((path, command)) = all.get(next).cloned() {
        let below = command.get_subcommands().filter(|it| !it.is_hide_set());
        all.extend(below.map(|it| (format!("{path} {}", it.get_name()).trim().to_owned(), it.clone())));
        next += 1;
    }
    all
}

/// The arguments of each call of `program` among a command's examples, as a shell would pass them.
fn examples(command: &Command, program: &str) -> Vec<Vec<String>> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", " ");
    let help = help.replace("sha256:HASH", &format!("sha256:{}", "0".repeat(64)));
    let lines = help.lines().skip_while(|line| !matches!(*line, "Example:" | "Examples:")).skip(1);
    let pieces = lines.take_while(|line| !line.is_empty()).flat_map(|line| line.split(['|', '&', ';', '(', ')', '>']));
    let calls = pieces.filter_map(|piece| piece.trim().strip_prefix(program)?.strip_prefix(' '));
    calls.map(|call| shlex::split(call).unwrap_or_else(|| panic!("unbalanced quotes in {call:?}"))).collect()
}

#[test]
fn the_definitions_are_consistent() {
    Cli::command().debug_assert();
}

#[test]
fn each_command_has_an_example_of_itself_and_every_example_parses() {
    let mut faults = Vec::new();
    for (path, command) in commands(Cli::command()) {
        let examples = examples(&command, "navarch");
        if !examples.iter().any(|words| format!("{} ", words.join(" ")).starts_with(format!("{path} ").trim_start())) {
            faults.push(format!("`navarch {path}` has no example"));
        }
        for words in examples {
            let parsed = Cli::try_parse_from(["navarch".to_owned()].iter().chain(&words));
            faults.extend(parsed.err().map(|error| format!("`navarch {}`: {error}", words.join(" "))));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The Rust files below a folder, without the tests.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(_) if path.ends_with("tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    }
}

/// The first word of a hint that should name a command or a flag, and does not.
fn unknown_word<'a>(mut command: &Command, hint: &'a str) -> Option<&'a str> {
    for word in hint.split_whitespace().take_while(|word| *word != "--") {
        let name = word.split(['=', '{']).next().unwrap_or_default();
        if name.starts_with('-') {
            if plugin::flag(command, name).is_none() {
                return Some(word);
            }
        } else if let Some(below) = command.find_subcommand(name) {
            command = below;
        } else if command.has_subcommands() && name.starts_with(char::is_lowercase) {
            return Some(word);
        } else if command.has_subcommands() {
            // What follows a placeholder for a command cannot be checked.
            return None;
        }
    }
    None
}

#[test]
fn every_hint_names_commands_and_flags_that_exist() {
    let mut root = Cli::command();
    root.build();
    assert_eq!(unknown_word(&root, "token create --uses {count} --for-ever"), Some("--for-ever"));
    assert_eq!(unknown_word(&root, "rollout redo {arguments}"), Some("redo"));
    let mut faults = Vec::new();
    for file in sources(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")) {
        let text = fs::read_to_string(&file).unwrap().replace("\\\n", "");
        for hint in text.split("`navarch ").skip(1).filter_map(|rest| rest.split(['`', '"', '\n']).next()) {
            faults.extend(unknown_word(&root, hint).map(|word| format!("{}: {word} in {hint:?}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_plug_in_shows_the_same_examples_under_its_own_name() {
    for ((path, plain), (_, dressed)) in commands(Cli::command()).iter().zip(commands(plugin::dress(Cli::command()))) {
        assert_eq!(examples(&dressed, "kubectl navarch"), examples(plain, "navarch"), "{path}");
    }
}

#[test]
fn flags_mean_the_same_in_every_command() {
    let mut faults = Vec::new();
    for (path, command) in commands(Cli::command()).iter().filter(|(_, command)| !command.has_subcommands()) {
        let mut require = |holds: bool, fault: &str| faults.extend((!holds).then(|| format!("{path}: {fault}")));
        let find = |long: &str| {
            let is_alias = |arg: &clap::Arg| arg.get_all_aliases().is_some_and(|aliases| aliases.contains(&long));
            command.get_arguments().find(|arg| arg.get_long() == Some(long) || is_alias(arg))
        };
        let short = |short: char| command.get_arguments().find(|arg| arg.get_short() == Some(short));
        let formats = Vec::from_iter(short('o').into_iter().flat_map(|arg| arg.get_possible_values()));
        let gives_data = ["json", "yaml"].iter().all(|format| formats.iter().any(|it| it.get_name() == *format));
        require(gives_data || WITHOUT_RESULT.contains(&path.as_str()), "it lacks -o json and -o yaml");
        require(find("kubeconfig").is_some() == find("context").is_some(), "--kubeconfig and --context go together");
        require(find("wait").is_none() || find("timeout").is_some(), "a time limit is called --timeout");
        for (letter, longs) in SHORT_FLAGS {
            let is_short = |long: &&str| find(long).is_some_and(|arg| arg.get_short() == Some(letter));
            // Their `--output` is the kubeconfig to write.
            let is_exempt = letter == 'o' && ["init", "restore", "rotate authority"].contains(&path.as_str());
            let is_usual = longs.iter().any(is_short) || (short(letter).is_none() && find(longs[0]).is_none());
            require(is_usual || is_exempt, &format!("-{letter} and --{} go together", longs[0]));
        }
        for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
            require(arg.get_help().is_some(), &format!("{} has no help", arg.get_id()));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn kubectl_is_offered_commands_flags_and_values() {
    let cases = [
        ("pro", "promote :4"),
        ("keep", ":4"),
        ("rollout p", "pause :4"),
        ("get pods --no", "--no-headers :4"),
        ("get pods -n status -o ", "json yaml wide name :4"),
        ("status --output=y", "yaml :4"),
        ("plan --live -f ", ":0"),
        ("completion z", "zsh :4"),
        ("nonsense --x", ":4"),
    ];
    for (line, expected) in cases {
        let answer = plugin::complete(Cli::command(), &Vec::from_iter(line.split(' ').map(str::to_owned)));
        assert_eq!(Vec::from_iter(answer.lines().filter_map(|it| it.split('\t').next())).join(" "), expected, "{line}");
    }
}
