//! The text of `migrate --check`.

use navarch_inspect::{Action, Change, Difference};
use navarch_migrate::{Finding, Report, Severity};

use super::{counted, diff, line, verb};

pub fn migration(report: &Report) -> String {
    let mut sections = findings(&report.findings);
    if !report.changes.is_empty() {
        sections.push(format!(
            "Would change in the members:\n{}",
            report.changes.iter().map(difference).collect::<String>()
        ));
    }
    let objects = |count: usize| counted(i64::try_from(count).unwrap_or(i64::MAX), "member object");
    sections.push(match (report.compared, report.changed()) {
        (None, _) => "No member object could be compared. Start karmada-aggregated-apiserver for that.\n".into(),
        (Some(all), 0) => format!("Compared {}: none would change.\n", objects(all)),
        (Some(all), changed) => format!("Compared {}: {changed} would change.\n", objects(all)),
    });
    sections.join("\n")
}

/// A section for each severity.
pub fn findings(findings: &[Finding]) -> Vec<String> {
    let section = |same: &[Finding]| {
        let title = match same[0].severity {
            Severity::Blocker => "In the way of a takeover",
            Severity::NotHonoured => "In use, and not honoured",
            Severity::Running => "To stop first",
            Severity::Note => "To know",
        };
        format!(
            "{title}:\n{}",
            same.iter().map(|it| line(2, &format!("{}: {}", it.subject, it.message))).collect::<String>()
        )
    };
    findings.chunk_by(|a, b| a.severity == b.severity).map(section).collect()
}

fn difference(Difference { id, changes }: &Difference) -> String {
    let tell = |change: &Change| {
        let detail = match (change.replicas_before, change.replicas_after) {
            (Some(before), Some(after)) if before != after => format!(": {before} -> {after} replicas"),
            _ if change.action == Action::Update && !change.fields.is_empty() => String::new(),
            _ => format!(": {}", change.why),
        };
        line(2, &format!("{} {id} in {}{detail}", verb(change.action), change.cluster))
            + &change.fields.iter().map(diff::show).collect::<String>()
    };
    changes.iter().map(tell).collect()
}
