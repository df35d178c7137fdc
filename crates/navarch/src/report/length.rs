//! Keeps a report readable in a fleet of a thousand clusters. Short lists are never touched.

use std::collections::HashMap;
use std::hash::Hash;

use navarch_api::abridge;

use crate::table::Table;

/// A list of up to this many entries is printed as it is.
const SHORT: usize = 30;
/// How many rows of one sort a longer list keeps.
pub const KEPT: usize = 10;
/// How many clusters a row names when they all have the same to say.
const NAMED: usize = 3;

/// The `--full` flag of a command whose text grows with the fleet.
#[derive(clap::Args, Clone, Copy)]
pub struct Length {
    /// Print every row of long lists, which are otherwise summed up
    #[arg(long)]
    pub full: bool,
}

/// What a table says of one cluster.
pub struct ClusterRow<'a> {
    pub cluster: &'a str,
    /// Rows of each sort are cut separately, so that many that are well do not hide one that is not.
    pub sort: &'a str,
    pub cells: Vec<String>,
}

impl Length {
    pub fn cuts(self, entries: usize) -> bool {
        !self.full && entries > SHORT
    }

    /// Adds the rows to the table. In a long one, clusters with the same cells share a row.
    pub fn add_rows(self, table: &mut Table, rows: Vec<ClusterRow>) {
        if !self.cuts(rows.len()) {
            return rows.iter().for_each(|row| table.row(row.with_name(row.cluster)));
        }
        for of_sort in group_by(rows, |row| row.sort) {
            let groups = group_by(of_sort, |row| row.cells.clone());
            for alike in groups.iter().take(KEPT) {
                table.row(alike[0].with_name(&abridge(&Vec::from_iter(alike.iter().map(|row| row.cluster)), NAMED)));
            }
            if let Some(first) = groups.get(KEPT) {
                let count = groups[KEPT..].iter().map(Vec::len).sum();
                table.row([more(count, &format!("({})", first[0].sort))]);
            }
        }
    }
}

impl ClusterRow<'_> {
    fn with_name<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        [name].into_iter().chain(self.cells.iter().map(String::as_str))
    }
}

/// Stands for the rows that were cut.
pub fn more(count: usize, what: &str) -> String {
    format!("... and {count} more {what}; --full lists all")
}

/// The groups come in the order of their first items.
pub fn group_by<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut positions) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `row` gives the sort and the one cell of each cluster.
    #[track_caller]
    fn check(clusters: usize, full: bool, row: fn(usize) -> (&'static str, String), lines: usize, last: &str) {
        let names = Vec::from_iter((0..clusters).map(|number| format!("c{number}")));
        let rows = names.iter().enumerate().map(|(number, cluster)| {
            let (sort, cell) = row(number);
            ClusterRow { cluster, sort, cells: vec![cell] }
        });
        let mut table = Table::default();
        Length { full }.add_rows(&mut table, rows.collect());
        let text = table.to_string();
        assert_eq!((text.lines().count(), text.lines().last()), (lines, Some(last)));
    }

    #[test]
    fn only_a_long_list_is_summed_up() {
        let alike = |_| ("well", "yes".to_owned());
        check(30, false, alike, 30, "c29  yes");
        check(1000, false, alike, 1, "c0, c1, c2 and 997 more  yes");
        check(1000, true, alike, 1000, "c999  yes");
    }

    #[test]
    fn many_that_differ_are_counted_and_hide_none_of_another_sort() {
        check(1000, false, |number| ("well", number.to_string()), 11, "... and 990 more (well); --full lists all");
        check(1000, false, |number| (if number < 999 { "well" } else { "ill" }, number.to_string()), 12, "c999  999");
    }
}
