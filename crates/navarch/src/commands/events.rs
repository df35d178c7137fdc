//! `navarch events`: the Events of the hub and the members, as one list. The flags are `kubectl`'s.

use jiff::Timestamp;
use navarch_proxy::event::Event;
use navarch_proxy::fanout::Side;
use navarch_proxy::get::{self, Change, Changed, Form, Query, Wanted};
use navarch_runtime::{Client, Discovery, Scope};
use serde_json::{Value, json};

use super::get::as_data;
use crate::across::{self, Across, Breadth, classify};
use crate::output::{self, Format, Output};
use crate::table::Table;
use crate::{object, report, streaming};

const EXAMPLES: &str = "Examples:
  navarch events -n shop --types Warning
  navarch events -n shop --for deploy/web -w
  navarch events -A -C eu-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only the Events of this object
    #[arg(long = "for", value_name = "KIND/NAME")]
    subject: Option<String>,

    /// Show only these types, separated by commas
    #[arg(long, value_name = "TYPES", value_delimiter = ',', ignore_case = true, value_parser = ["Normal", "Warning"])]
    types: Vec<String>,

    /// After the list, print each new Event
    #[arg(short, long)]
    watch: bool,

    /// Leave out the table's header
    #[arg(long)]
    no_headers: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    across: Across,

    #[command(flatten)]
    breadth: Breadth,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let subject = args.subject.as_deref().map(object::kind_and_name).transpose()?;
    let side = args.breadth.side(&args.across)?.unwrap_or(Side::Both);
    let (hub, namespace) = args.across.connect().await?;
    let mut scope = Scope::namespace(args.breadth.namespace(&namespace));
    let mut fields = Vec::from_iter(subject.as_ref().map(|(_, name)| format!("involvedObject.name={name}")));
    let asked = |kind: &&str| args.types.iter().any(|it| it.eq_ignore_ascii_case(kind));
    if let [only] = Vec::from_iter(["Normal", "Warning"].into_iter().filter(asked))[..] {
        fields.push(format!("type={only}"));
    }
    scope.fields = fields.join(",");
    let kind = match subject {
        Some((spelling, _)) => Some(kind_of(&hub, &spelling).await?),
        None => None,
    };
    let members = args.across.members(&hub, side, &scope.namespace).await?;
    let query = Query { wanted: vec![Wanted { kind: "events".into(), names: Vec::new() }], scope, form: Form::Objects };
    let mut printer = Printer::new(&args, kind);
    if args.watch {
        let render = streaming::settling(move |batch| printer.render_changes(batch));
        let Some(outcome) = streaming::print(|out| get::watch(&members, &query, out), render).await? else {
            return Ok(());
        };
        return across::report_end(&outcome.map_err(classify)?.failures);
    }
    let mut answer = get::get(&members, &query, across::on_delay).await.map_err(classify)?;
    let all = answer
        .found
        .drain(..)
        .flat_map(|found| found.rows.into_iter().map(move |row| (found.cluster.clone(), row.object)));
    let events = printer.select(all);
    match args.output.format {
        Some(format) => {
            let items = Vec::from_iter(events.into_iter().map(|(cluster, event)| as_data(event, &cluster, false)));
            format.print(&json!({"apiVersion": "v1", "kind": "EventList", "items": items}))?;
        }
        None if events.is_empty() && args.breadth.all_namespaces => output::note("No events found."),
        None if events.is_empty() => output::note(&format!("No events found in namespace {namespace}.")),
        None => output::print(&printer.rows(&events))?,
    }
    across::report(&answer)
}

/// A kind that only members serve is taken as it is written.
async fn kind_of(hub: &Client, spelling: &str) -> anyhow::Result<String> {
    let discovery = Discovery::read(hub).await?;
    let served = navarch_inspect::find_kind(&discovery, spelling).map(|served| served.resource.kind.as_ref());
    Ok(served.or(spelling.split('.').next()).unwrap_or(spelling).to_lowercase())
}

struct Printer {
    /// In lower case.
    kind: Option<String>,
    format: Option<Format>,
    namespaces: bool,
    table: Table,
}

impl Printer {
    fn new(args: &Args, kind: Option<String>) -> Self {
        let namespaces = args.breadth.all_namespaces;
        let header = ["NAMESPACE", "LAST SEEN", "CLUSTER", "TYPE", "REASON", "OBJECT", "MESSAGE"];
        let table = if args.no_headers { Table::default() } else { Table::new(&header[usize::from(!namespaces)..]) };
        Self { kind, format: args.output.format, namespaces, table }
    }

    /// Those that were asked for, each with its cluster, oldest first.
    fn select(&self, events: impl Iterator<Item = (String, Value)>) -> Vec<(String, Value)> {
        let is_wanted = |(_, event): &(String, Value)| {
            let kind = event["involvedObject"]["kind"].as_str().unwrap_or_default().to_lowercase();
            self.kind.as_ref().is_none_or(|wanted| *wanted == kind || wanted.strip_suffix('s') == Some(kind.as_str()))
        };
        let mut events = Vec::from_iter(events.filter(is_wanted));
        events.sort_by_cached_key(|(_, event)| Event(event).last_seen());
        events
    }

    fn render_changes(&mut self, batch: Vec<Changed>) -> anyhow::Result<String> {
        // An Event is deleted when it expires, which is no news.
        let events = self.select(batch.into_iter().flat_map(|Changed { found, changes }| {
            let rows = found.rows.into_iter().zip(changes).filter(|(_, change)| *change != Change::Deleted);
            rows.map(move |(row, _)| (found.cluster.clone(), row.object))
        }));
        let Some(format) = self.format else { return Ok(self.rows(&events)) };
        let separator = if matches!(format, Format::Yaml) { "---\n" } else { "" };
        let render = |(cluster, event): (String, Value)| {
            Ok(format!("{separator}{}", format.render(&as_data(event, &cluster, false))?))
        };
        events.into_iter().map(render).collect()
    }

    fn rows(&mut self, events: &[(String, Value)]) -> String {
        let now = Timestamp::now();
        for (cluster, event) in events {
            let field = |place: &str| event.pointer(place).and_then(Value::as_str).unwrap_or_default();
            let subject = format!("{}/{}", field("/involvedObject/kind"), field("/involvedObject/name"));
            let (seen, message) = (report::seen(Event(event), now), Event(event).message());
            let cells =
                [field("/metadata/namespace"), &seen, cluster, field("/type"), field("/reason"), &subject, message];
            self.table.row(&cells[usize::from(!self.namespaces)..]);
        }
        if events.is_empty() { String::new() } else { self.table.flush() }
    }
}
