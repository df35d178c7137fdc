//! The first page of help, which lists the commands by job.

use clap::Command;

/// In the order of the page. A test fails if a command is in no job.
const JOBS: [(&str, &[&str]); 9] = [
    ("Try a fleet on this machine", &["up", "down"]),
    ("Install and maintain a hub", &["init", "deinit", "migrate", "operator", "doctor", "backup", "restore", "rotate"]),
    ("Add and remove clusters", &["join", "unjoin", "token", "register", "unregister", "cluster"]),
    ("Maintain a cluster", &["cordon", "drain", "uncordon", "prune"]),
    ("Release an application", &["plan", "rollout", "promote", "interpret", "mesh"]),
    ("See what runs where", &["status", "dashboard", "get", "describe", "events", "top", "logs"]),
    ("Find and fix a fault", &["explain", "manifest", "drift", "hold", "exec"]),
    ("Run a component yourself", &["serve", "agent", "crds"]),
    ("Other", &["completion", "version"]),
];

pub const WIDTH: usize = 100;

/// clap has one heading for all of a command's subcommands, so each job is rendered as a command of its own.
pub fn group_by_job(root: Command) -> Command {
    let heading = *root.get_styles().get_header();
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (job, names) in JOBS {
        let entry =
            |name: &&'static str| Some(Command::new(*name).about(root.find_subcommand(name)?.get_about()?.clone()));
        let mut list = Command::new(job)
            .subcommands(names.iter().filter_map(entry))
            .disable_help_subcommand(true)
            .max_term_width(WIDTH)
            .help_template("{subcommands}");
        template += &format!("{heading}{job}:{heading:#}\n{}\n", list.render_help().ansi());
    }
    root.help_template(format!("{template}{heading}Options:{heading:#}\n{{options}}{{after-help}}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    #[test]
    fn each_command_is_listed_under_exactly_one_job() {
        let root = Cli::command();
        let mut shown = Vec::from_iter(root.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name));
        let mut listed = JOBS.map(|(_, names)| names).concat();
        shown.sort();
        listed.sort();
        assert_eq!(listed, shown, "JOBS must name each command once");

        let help = group_by_job(Cli::command()).render_help().to_string();
        for name in shown {
            assert!(help.contains(&format!("\n  {name}  ")), "{name} is not in:\n{help}");
        }
    }
}
