//! The fields that have drifted, and then the copies of which that is not known.

use navarch_api::ObjectRef;
use navarch_api::drift::{Change, Field};
use navarch_inspect::drift::{Drifted, Report};

use super::length::{KEPT, Length, more};
use super::{line, some_of};
use crate::table::Table;

pub fn drift(report: &Report, length: Length) -> String {
    if report.drifted.is_empty() && report.unchecked.is_empty() {
        let place = report.namespace.as_ref().map(|name| format!(" in namespace {name}")).unwrap_or_default();
        return match report.checked {
            0 => line(0, &format!("There are no copies to check{place}.")),
            1 => line(0, &format!("No drift in 1 copy{place}.")),
            count => line(0, &format!("No drift in {count} copies{place}.")),
        };
    }
    let sections = [drifted(&report.drifted, length), unchecked(report, length)];
    Vec::from_iter(sections.into_iter().flatten()).join("\n")
}

fn drifted(copies: &[Drifted], length: Length) -> Option<String> {
    copies.first()?;
    let mut table = Table::new(&["NAMESPACE", "OBJECT", "CLUSTER", "FIELD", "MANAGER", "TIME", "CHANGE"]);
    let (kept, mut holds) = (if length.cuts(copies.len()) { 3 * KEPT } else { copies.len() }, String::new());
    for Drifted { id, cluster, fields, more, hold } in copies.iter().take(kept) {
        let mut row = |rest: [String; 4]| {
            let cells = [id.namespace.clone(), name(id), cluster.clone()].into_iter().chain(rest);
            table.row(cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }));
        };
        for field in fields {
            let time = field.time.map(|time| time.to_string()).unwrap_or_default();
            row([field.path.clone(), field.manager.clone(), time, change(field)]);
        }
        if *more > 0 {
            row([format!("... and {more} more"), String::new(), String::new(), String::new()]);
        }
        holds.extend(hold.as_ref().map(|hold| line(0, &format!("{} in {cluster} is {hold}", name(id)))));
    }
    if copies.len() > kept {
        table.row([more(copies.len() - kept, "copies")]);
    }
    Some(if holds.is_empty() { table.to_string() } else { format!("{table}\n{holds}") })
}

fn change(Field { change, desired, live, .. }: &Field) -> String {
    match change {
        Change::Changed if desired != live => format!("changed: {desired} -> {live}"),
        Change::Added if !live.is_empty() => format!("added: {live}"),
        Change::Removed if !desired.is_empty() => format!("removed: {desired}"),
        change => change.to_string(),
    }
}

fn unchecked(report: &Report, length: Length) -> Option<String> {
    report.unchecked.first()?;
    let mut table = Table::new(&["NOT CHECKED IN", "WHY", "OBJECTS"]);
    let kept = if length.cuts(report.unchecked.len()) { KEPT } else { report.unchecked.len() };
    for it in report.unchecked.iter().take(kept) {
        table.row([&it.cluster, &it.message, &some_of(&Vec::from_iter(it.objects.iter().map(name)))]);
    }
    if report.unchecked.len() > kept {
        table.row([more(report.unchecked.len() - kept, "clusters")]);
    }
    Some(table.to_string())
}

fn name(id: &ObjectRef) -> String {
    format!("{}/{}", id.kind.to_lowercase(), id.name)
}
