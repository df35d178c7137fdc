//! Follows the guides as a reader would.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::ensure;

use crate::harness::{Fleet, NAVARCH, eventually, run, shared};

const TOUR: &str = include_str!("../../../../docs/guides/tour.md");
const RELEASING: &str = include_str!("../../../../docs/guides/releasing.md");
const README: &str = include_str!("../../../../README.md");
const DEFAULT_FOLDER: &str = "~/.local/share/navarch/fleet";
/// A reader repeats these until they show what the page does.
const LOOKS: [&str; 7] = [
    "kubectl get",
    "navarch explain",
    "navarch status",
    "navarch rollout status",
    "navarch get",
    "navarch logs",
    "navarch drift",
];

/// Each command of a page's `console` blocks, with the output that the page shows.
fn steps(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("console\n$ "));
    let steps = blocks.flat_map(|block| block.trim_end().split("\n$ "));
    steps.map(|step| step.split_once('\n').unwrap_or((step, ""))).collect()
}

/// In `shown`, `...` at the end of a line stands for any text.
fn matches(shown: &str, output: &str) -> bool {
    let (shown, output) = (format!("{shown}\n"), format!("{}\n", output.trim_end()));
    let mut pieces = shown.split("...\n");
    let rest = pieces.next().and_then(|first| output.strip_prefix(first));
    let rest = rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)));
    rest.is_some_and(|rest| rest.is_empty() || shown.ends_with("...\n"))
}

fn shell(fleet: &Fleet, line: &str) -> Command {
    let mut path = vec![Path::new(NAVARCH).parent().unwrap().to_owned()];
    if fleet.kubeconfig().exists() {
        path.push(Path::new(fleet.state()["programs"]["kubectl"].as_str().unwrap()).parent().unwrap().to_owned());
    }
    path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(format!("exec 2>&1; {}", line.replace(DEFAULT_FOLDER, fleet.dir.to_str().unwrap())));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    command.env("PATH", std::env::join_paths(path).unwrap()).env("KUBECONFIG", fleet.kubeconfig());
    command.env("XDG_DATA_HOME", fleet.dir.parent().unwrap());
    command
}

/// It runs until it is interrupted, so only its first line is read.
fn dashboard(fleet: &Fleet) -> String {
    let mut child = fleet.navarch_command().args(["dashboard", "--no-open"]).stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    first.unwrap().unwrap()
}

pub fn follow(fleet: &Fleet, page: &str) {
    for (line, shown) in steps(page) {
        let check = || {
            let output = match line {
                "navarch dashboard" => dashboard(fleet),
                _ => run(&mut shell(fleet, line), "").stdout,
            };
            ensure!(matches(shown, &output), "`{line}` printed:\n{output}");
            Ok(())
        };
        if LOOKS.iter().any(|look| line.starts_with(look)) { eventually(line, check) } else { check().unwrap() }
    }
}

#[test]
fn the_tour_goes_as_it_is_written() {
    let fleet = Fleet::unstarted();
    // Makes the test's fleet the default one.
    std::os::unix::fs::symlink(".", fleet.dir.with_file_name("navarch")).unwrap();
    follow(&fleet, TOUR);
    assert!(!fleet.kubeconfig().exists(), "the tour ends by purging its fleet");
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_releases_a_chart_as_the_guide_says() {
    follow(shared(), RELEASING);
}

#[test]
fn the_readme_shows_only_output_that_the_tour_checks() {
    let (readme, tour) = (steps(README), steps(TOUR));
    assert!(readme.len() >= 3, "{readme:?}");
    for (line, shown) in readme {
        let line = line.replace("cargo run --release -q --", "navarch");
        let is_same = |step: &(&str, &str)| step.0 == line && step.1.contains(shown);
        assert!(tour.iter().any(is_same), "the tour has no such step as `{line}`, with:\n{shown}");
    }
}
