//! Keeps the manual true. With `NAVARCH_UPDATE_DOCS=1`, these tests rewrite the pages instead of checking them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{NAVARCH, navarch, run};

const CLI_PREFACE: &str = "# Command line

Every command's help. A test keeps this page current; `NAVARCH_UPDATE_DOCS=1 cargo test -p navarch docs::` rewrites it.

| Subject | In every command |
|---|---|
| Streams | Results go to standard output, and progress, warnings and errors to standard error |
| Data | `-o json` or `-o yaml` prints the result as data. Scripts should read that, since the text may change |
| The cluster | `--kubeconfig` and `--context`, as in `kubectl`. `--karmada-context` is the same as `--context` |
| Time | `--timeout` limits a wait, and takes a duration such as `30s` or `5m` |
| Colour | Only on a terminal. `NO_COLOR=1` turns it off, and `CLICOLOR_FORCE=1` on |
| Logs | `NAVARCH_LOG` sets the level of commands that keep running: `off`, `error`, `warn`, `info` (the default), `debug` or `trace` |

[`navarch completion`](#navarch-completion) teaches a shell the commands and flags. Two links anywhere on your `PATH` make
navarch a plug-in of `kubectl`, which `kubectl`'s own completion then covers:

```sh
ln -s \"$(command -v navarch)\" ~/.local/bin/kubectl-navarch
ln -s \"$(command -v navarch)\" ~/.local/bin/kubectl_complete-navarch
kubectl navarch status
```
";

#[test]
fn the_placement_page_shows_real_output() {
    check_examples("placement.md");
}

#[test]
fn the_overrides_page_shows_real_output() {
    check_examples("overrides.md");
}

#[test]
fn the_plan_page_shows_real_output() {
    check_examples("plan.md");
}

#[test]
fn the_rollouts_page_shows_real_output() {
    check_examples("rollouts.md");
}

#[test]
fn the_command_line_page_is_current() {
    check_page("cli.md", &(CLI_PREFACE.to_owned() + &help(&[])));
}

fn path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference").join(page)
}

#[track_caller]
pub fn check_page(page: &str, current: &str) {
    if std::env::var_os("NAVARCH_UPDATE_DOCS").is_some() {
        return fs::write(path(page), current).unwrap();
    }
    let written = fs::read_to_string(path(page)).unwrap();
    let diff = similar::TextDiff::from_lines(written.as_str(), current).unified_diff().to_string();
    assert!(
        diff.is_empty(),
        "docs/reference/{page} is out of date; rerun with NAVARCH_UPDATE_DOCS=1 to apply:\n{diff}"
    );
}

/// Saves each `yaml` block that starts with `# file: NAME`, and runs each `console` block of `navarch plan` commands.
#[track_caller]
fn check_examples(page: &str) {
    let (folder, text) = (tempfile::tempdir().unwrap(), fs::read_to_string(path(page)).unwrap());
    let mut blocks: Vec<_> = text.split("```").map(str::to_owned).collect();
    let mut examples = 0;
    for block in blocks.iter_mut().skip(1).step_by(2) {
        if let Some((name, content)) = block.strip_prefix("yaml\n# file: ").and_then(|rest| rest.split_once('\n')) {
            fs::write(folder.path().join(name), format!("# file: {name}\n{content}")).unwrap();
        } else if block.starts_with("console\n$ navarch plan ") && !block.contains("--live") {
            let commands = block.lines().filter_map(|line| line.strip_prefix("$ navarch "));
            *block = "console\n".to_owned() + &commands.map(|it| transcript(folder.path(), it)).collect::<String>();
            examples += 1;
        }
    }
    assert!(examples > 0, "docs/reference/{page} has no example");
    check_page(page, &blocks.join("```"));
}

/// As a terminal shows it: warnings, the result, then the error.
fn transcript(folder: &Path, arguments: &str) -> String {
    let outcome = run(Command::new(NAVARCH).args(arguments.split_whitespace()).current_dir(folder), "");
    let (errors, warnings): (Vec<_>, Vec<_>) =
        outcome.stderr.split_inclusive('\n').partition(|it| it.starts_with("error"));
    format!("$ navarch {arguments}\n{}{}{}", warnings.concat(), outcome.stdout, errors.concat())
}

fn help(command: &[&str]) -> String {
    let text = navarch(&[command, &["--help"]].concat()).ok();
    // The first page has a heading for each job.
    let (start, end) = if command.is_empty() { ("Usage:", "Options:") } else { ("Commands:", "") };
    let listed = text.lines().skip_while(|line| !line.starts_with(start)).skip(1).take_while(|line| *line != end);
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below = names.filter(|name| !["", "help"].contains(name)).map(|name| help(&[command, &[name]].concat()));
    let trimmed: String = text.lines().map(|line| format!("{}\n", line.trim_end())).collect();
    format!(
        "\n## {}\n\n```text\n{trimmed}```\n{}",
        [&["navarch"], command].concat().join(" "),
        below.collect::<String>()
    )
}
