//! `navarch get --watch`.

use navarch_proxy::fanout::Members;
use navarch_proxy::get::{self, Change, Changed, Query};
use serde_json::json;

use super::{Args, Layout, names};
use crate::across::{self, classify};
use crate::output::{self, Format};
use crate::streaming;
use crate::table::Table;

pub async fn run(args: Args, members: Members, query: Query) -> anyhow::Result<()> {
    let mut printer = Printer { args, header: Vec::new(), table: Table::default() };
    let render = streaming::settling(move |batch| printer.render(batch));
    let Some(outcome) = streaming::print(|out| get::watch(&members, &query, out), render).await? else { return Ok(()) };
    across::report_end(&outcome.map_err(classify)?.failures)?;
    output::note(across::NO_CLUSTERS);
    Ok(())
}

struct Printer {
    args: Args,
    /// The first rows decide the columns.
    header: Vec<String>,
    table: Table,
}

impl Printer {
    fn render(&mut self, mut batch: Vec<Changed>) -> anyhow::Result<String> {
        batch.retain(|changed| !(self.args.watch_only && changed.changes.contains(&Change::Listed)));
        batch.sort_by(|a, b| a.found.cluster.cmp(&b.found.cluster));
        let words = Vec::from_iter(batch.iter().flat_map(|changed| &changed.changes).map(|change| match change {
            Change::Listed | Change::Added => "ADDED",
            Change::Modified => "MODIFIED",
            Change::Deleted => "DELETED",
        }));
        let found = Vec::from_iter(batch.into_iter().map(|changed| changed.found));
        let (format, separator) = match self.args.output {
            Some(Layout::Json) => (Format::Json, ""),
            Some(Layout::Yaml) => (Format::Yaml, "---\n"),
            Some(Layout::Name) => return Ok(names(&found)),
            Some(Layout::Wide) | None => {
                return Ok(self.rows(self.args.table_options().join(&Vec::from_iter(&found)), &words));
            }
        };
        let mut text = String::new();
        for (mut object, word) in found.into_iter().flat_map(|found| self.args.objects_of(found)).zip(words) {
            self.args.show.secrets().apply(&mut object);
            let shown = if self.args.output_watch_events { json!({"type": word, "object": object}) } else { object };
            text += &format!("{separator}{}", format.render(&shown)?);
        }
        Ok(text)
    }

    fn rows(&mut self, lines: Vec<Vec<String>>, words: &[&str]) -> String {
        let Some((header, rows)) = lines.split_first().filter(|(_, rows)| !rows.is_empty()) else {
            return String::new();
        };
        let event = |word| self.args.output_watch_events.then_some(word).into_iter();
        if self.header.is_empty() {
            self.header = header.clone();
            if !self.args.no_headers {
                self.table = Table::new(&Vec::from_iter(event("EVENT").chain(header.iter().map(String::as_str))));
            }
        }
        let positions = Vec::from_iter(self.header.iter().map(|wanted| header.iter().position(|it| it == wanted)));
        for (row, word) in rows.iter().zip(words) {
            self.table.row(event(*word).chain(positions.iter().map(|at| at.map_or("-", |at| row[at].as_str()))));
        }
        self.table.flush()
    }
}
