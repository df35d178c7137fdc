//! What all commands share: colour, pipes, completion, and use as a plug-in of `kubectl`.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use crate::harness::{NAVARCH, Outcome, navarch, run, shared};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

/// What a terminal would show. util-linux's `script` provides one.
fn on_a_terminal(arguments: &str, no_color: Option<&str>) -> String {
    let mut script = Command::new("script");
    script.args(["-qc", &format!("\"$NAVARCH\" {arguments}"), "/dev/null"]).current_dir(EXAMPLES);
    script.env("NAVARCH", NAVARCH).env("TERM", "xterm").env("SHELL", "/bin/sh");
    script.env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
    script.envs(no_color.map(|value| ("NO_COLOR", value)));
    run(&mut script, "").stdout.replace("\r\n", "\n")
}

fn without_colour(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    pieces.next().into_iter().chain(pieces.map(|piece| piece.split_once('m').unwrap().1)).collect()
}

#[test]
fn only_a_terminal_gets_colour_and_colour_moves_no_text() {
    for arguments in ["interpret -f custom-kind/rules.yaml --check", "plan -f absent.yaml", "get --help"] {
        let (coloured, plain) = (on_a_terminal(arguments, None), on_a_terminal(arguments, Some("1")));
        assert!(coloured.contains('\x1b') && !plain.contains('\x1b'), "{coloured}\n{plain}");
        assert_eq!(without_colour(&coloured), plain);
        assert!(!on_a_terminal(&format!("{arguments} 2>&1 | cat"), None).contains('\x1b'), "{arguments}");
    }
    assert!(!on_a_terminal("interpret -f custom-kind/rules.yaml --check -o json", None).contains('\x1b'));
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    for arguments in [&["crds"][..], &["version"], &["completion", "bash"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(NAVARCH).args(arguments).stdout(writer).stderr(Stdio::piped()).output();
        let Outcome { code, stderr, .. } = output.unwrap().into();
        assert_eq!((code, stderr.as_str()), (Some(0), ""), "{arguments:?}");
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = navarch(&["completion", "bash"]).ok();
    let complete = |words: &str| {
        let ask = r#"COMP_WORDS=(navarch "$@"); COMP_CWORD=$#
            _navarch navarch "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        run(Command::new("bash").args(["-s", "--"]).args(words.split(' ')), &format!("{script}\n{ask}")).ok()
    };
    let answers = ["pro", "keep", "rollout approve --st", "get -o w"].map(complete);
    assert_eq!(answers, ["promote\n", "\n", "--stage\n", "wide\n"]);
}

#[test]
fn kubectl_runs_and_completes_the_plug_in() {
    let (hub, bin) = (shared().hub(), tempfile::tempdir().unwrap());
    ["kubectl-navarch", "kubectl_complete-navarch"]
        .iter()
        .for_each(|it| symlink(NAVARCH, bin.path().join(it)).unwrap());
    let kubectl = |arguments: &[&str]| {
        // kubectl takes no flag in front of a plug-in's name.
        let mut command = Command::new(hub.kubectl_command().get_program());
        run(command.args(arguments).env("PATH", bin.path()).env("KUBECONFIG", shared().kubeconfig()), "")
    };
    let help = kubectl(&["navarch", "rollout", "pause", "--help"]).ok();
    assert!(help.contains("Usage: kubectl navarch rollout pause") && help.contains("  kubectl navarch "), "{help}");
    assert_eq!(
        kubectl(&["navarch", "get", "cluster/member1", "-o", "name"]).ok(),
        "cluster.cluster.karmada.io/member1\n"
    );
    kubectl(&["navarch", "explain"]).fails(2, "Usage: kubectl navarch explain");
    assert!(kubectl(&["__complete", "navarch", "prom"]).ok().starts_with("promote\tHave the hub"));
}

#[test]
fn up_and_down_give_their_results_as_data() {
    let up = shared().up(&["-o", "json"]).json();
    assert_eq!((&up["members"][2], up["kubeconfig"].as_str()), (&"member3".into(), shared().kubeconfig().to_str()));
    let empty = tempfile::tempdir().unwrap();
    let down = navarch(&["down", "--dir", empty.path().join("none").to_str().unwrap(), "-o", "json"]).json();
    assert_eq!((&down["found"], &down["stopped"]), (&false.into(), &0.into()));
    let unjoined =
        shared().navarch(&["unjoin", "nobody", "--karmada-context=hub", "--timeout=1s", "-o", "json"]).json();
    assert_eq!(unjoined["outcome"], "NotAMember");
}
