//! The findings of `navarch doctor`. In a large fleet, what is well takes one row for each check.

use navarch_doctor::{Finding, Outcome};

use super::length::{KEPT, Length, group_by, more};
use crate::table::Table;

pub fn doctor(findings: &[Finding], length: Length) -> String {
    let mut table = Table::new(&["RESULT", "CLUSTER", "CHECK", "FINDING"]);
    let sort = |it: &&Finding| (it.cluster.is_some(), it.check.title(), result(it.outcome));
    let groups = group_by(findings, sort);
    if !groups.iter().any(|alike| length.cuts(alike.len())) {
        findings.iter().for_each(|finding| add(&mut table, finding));
        return table.to_string();
    }
    for alike in groups {
        let (first, count) = (alike[0], alike.len());
        let (result, check) = (result(first.outcome), first.check.title());
        match &first.cluster {
            Some(cluster) if count > KEPT && matches!(first.outcome, Outcome::Ok | Outcome::Skipped) => {
                table.row([result, &format!("({count})"), check, &format!("{cluster}, for one: {}", first.message)]);
            }
            _ => {
                alike.iter().take(KEPT).for_each(|finding| add(&mut table, finding));
                if count > KEPT {
                    table.row([result, "", check, &more(count - KEPT, "findings")]);
                }
            }
        }
    }
    table.to_string()
}

fn add(table: &mut Table, Finding { check, cluster, outcome, message, fix }: &Finding) {
    table.row([result(*outcome), cluster.as_deref().unwrap_or("(hub)"), check.title(), message]);
    if let Some(fix) = fix {
        table.row(["", "", "", &format!("Fix: {fix}")]);
    }
}

fn result(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "ok",
        Outcome::Skipped => "skipped",
        Outcome::Warning => "WARNING",
        Outcome::Failed => "FAILED",
    }
}

#[cfg(test)]
mod tests {
    use navarch_doctor::Check;

    use super::*;

    /// The last `failed` of the clusters cannot be reached.
    #[track_caller]
    fn check(clusters: usize, failed: usize, full: bool, lines: usize, part: &str) {
        let finding = |number: usize| Finding {
            check: Check::Reachability,
            cluster: Some(format!("c{number}")),
            outcome: if number + failed < clusters { Outcome::Ok } else { Outcome::Failed },
            message: "it is so".into(),
            fix: None,
        };
        let text = doctor(&Vec::from_iter((0..clusters).map(finding)), Length { full });
        assert!(text.lines().count() == lines && text.contains(part), "{text}");
    }

    #[test]
    fn a_large_fleet_takes_few_rows_and_shows_what_has_failed() {
        check(30, 0, false, 31, "c29");
        check(1000, 0, false, 2, "(1000)");
        check(1000, 1, false, 3, "c999");
        check(1000, 400, false, 13, "390 more findings");
        check(1000, 400, true, 1001, "c999");
    }
}
