//! `navarch get`: any kind, across members. The flags are karmadactl's and `kubectl`'s.

mod watch;

use anyhow::{bail, ensure};
use navarch_api::keys::annotation::READ_FROM;
use navarch_proxy::get::{self, Form, Found, Query, TableOptions, Wanted};
use navarch_runtime::Scope;
use serde_json::{Value, json};

use crate::across::{self, Across, Breadth, classify};
use crate::exit::bad_input;
use crate::output::{self, Format, ShowSecrets, printable};
use crate::table::Table;

const EXAMPLES: &str = "Members are read through the hub's proxy, with your own rights. If one cannot be read, the \
others are still shown, and the exit status is 1.

Examples:
  navarch get pods -A
  navarch get pods -n shop -w
  navarch get deploy,svc -n shop -l app=web --clusters eu-1,eu-2 -o wide
  navarch get deploy/web -n shop --operation-scope all -o yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The objects, as kubectl spells them: pods, deploy,svc, deploy web, deploy/web or all
    #[arg(value_name = "KIND[/NAME]", required = true)]
    objects: Vec<String>,

    #[command(flatten)]
    across: Across,

    #[command(flatten)]
    breadth: Breadth,

    /// Show only the objects that match this label selector
    #[arg(short = 'l', long, alias = "labels", value_name = "SELECTOR")]
    selector: Option<String>,

    /// Show only the objects whose fields match, such as status.phase=Running
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,

    /// Print more columns, data or only names
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Layout>,

    /// Leave out the tables' headers
    #[arg(long)]
    no_headers: bool,

    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,

    /// Keep managedFields in JSON and YAML
    #[arg(long)]
    show_managed_fields: bool,

    /// Succeed also if no cluster has an object of that name
    #[arg(long)]
    ignore_not_found: bool,

    /// After the list, print each change
    #[arg(short, long)]
    watch: bool,

    /// Print each change, and no list first
    #[arg(long)]
    watch_only: bool,

    /// With a watch, say whether each object was added, modified or deleted
    #[arg(long)]
    output_watch_events: bool,

    #[command(flatten)]
    show: ShowSecrets,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Layout {
    Json,
    Yaml,
    Wide,
    Name,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let wanted = Wanted::parse(&args.objects).map_err(bad_input)?;
    args.check(&wanted).map_err(bad_input)?;
    let (hub, namespace) = args.across.connect().await?;
    let scope = Scope::namespace(args.breadth.namespace(&namespace))
        .labels(args.selector.clone().unwrap_or_default())
        .fields(args.field_selector.clone().unwrap_or_default());
    let form = if matches!(args.output, Some(Layout::Json | Layout::Yaml)) { Form::Objects } else { Form::Table };
    let query = Query { wanted, scope, form };
    let members = args.breadth.members_for(&args.across, &hub, &query).await?;
    if args.watch || args.watch_only {
        return watch::run(args, members, query).await;
    }
    let mut answer = get::get(&members, &query, across::on_delay).await.map_err(classify)?;

    let missing = answer.missing(&query);
    let is_empty = answer.found.iter().all(|found| found.rows.is_empty());
    let is_namespaced = answer.found.iter().any(|found| found.resource.namespaced) && !args.breadth.all_namespaces;
    let place = if is_namespaced { format!(" in namespace {namespace}") } else { String::new() };
    let is_single = answer.clusters == 1 && matches!(&query.wanted[..], [only] if only.names.len() == 1);
    args.print(std::mem::take(&mut answer.found), is_single)?;
    across::report(&answer)?;
    if !missing.is_empty() {
        ensure!(args.ignore_not_found, "found no {}{place}", missing.join(" and no "));
    } else if answer.clusters == 0 {
        output::note(across::NO_CLUSTERS);
    } else if is_empty && form == Form::Table {
        output::note(&format!("No resources found{place}."));
    }
    Ok(())
}

impl Args {
    fn check(&self, wanted: &[Wanted]) -> anyhow::Result<()> {
        let is_selective = self.breadth.all_namespaces || self.selector.is_some() || self.field_selector.is_some();
        if is_selective && wanted.iter().any(|wanted| !wanted.names.is_empty()) {
            bail!("a name cannot be combined with -A or a selector; use --field-selector metadata.name=NAME");
        }
        ensure!(self.watch || self.watch_only || !self.output_watch_events, "--output-watch-events needs --watch");
        Ok(())
    }

    fn table_options(&self) -> TableOptions {
        let wide = self.output == Some(Layout::Wide);
        TableOptions { wide, namespaces: self.breadth.all_namespaces, labels: self.show_labels, kinds: false }
    }

    fn print(&self, found: Vec<Found>, is_single: bool) -> anyhow::Result<()> {
        let format = match self.output {
            Some(Layout::Json) => Format::Json,
            Some(Layout::Yaml) => Format::Yaml,
            Some(Layout::Name) => return output::print(&names(&found)),
            Some(Layout::Wide) | None => return output::print(&self.tables(&found)),
        };
        let mut items: Vec<_> = found.into_iter().flat_map(|found| self.objects_of(found)).collect();
        self.show.mask(&mut items);
        match &items[..] {
            [] if is_single => Ok(()),
            [only] if is_single => format.print(only),
            _ => format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items})),
        }
    }

    fn objects_of(&self, found: Found) -> impl Iterator<Item = Value> {
        let cluster = found.cluster.clone();
        found.into_objects().map(move |object| as_data(object, &cluster, self.show_managed_fields))
    }

    /// One table for each kind that has objects.
    fn tables(&self, found: &[Found]) -> String {
        let mut kinds: Vec<Vec<&Found>> = Vec::new();
        for one in found {
            let is_same = |other: &Found| other.wanted == one.wanted && other.qualified_kind() == one.qualified_kind();
            match kinds.iter_mut().find(|kind| is_same(kind[0])) {
                Some(kind) => kind.push(one),
                None => kinds.push(vec![one]),
            }
        }
        let options = TableOptions { kinds: kinds.len() > 1, ..self.table_options() };
        let draw = |kind: &Vec<&Found>| {
            let lines = options.join(kind);
            let (header, rows) = lines.split_first().filter(|(_, rows)| !rows.is_empty())?;
            let header = Vec::from_iter(header.iter().map(String::as_str));
            let mut table = if self.no_headers { Table::default() } else { Table::new(&header) };
            rows.iter().for_each(|row| table.row(row));
            Some(table.to_string())
        };
        Vec::from_iter(kinds.iter().filter_map(draw)).join(if self.no_headers { "" } else { "\n" })
    }
}

/// The object for JSON and YAML, which says where it was read.
pub fn as_data(mut object: Value, cluster: &str, managed_fields: bool) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|field, _| managed_fields || field != "managedFields");
        if let Value::Object(annotations) = metadata.entry("annotations").or_insert(json!({})) {
            annotations.insert(READ_FROM.to_owned(), json!(cluster));
        }
    }
    object
}

fn names(found: &[Found]) -> String {
    let rows = found.iter().flat_map(|found| found.rows.iter().map(move |row| (found.qualified_kind(), row.name())));
    rows.map(|(kind, name)| format!("{}\n", printable(&format!("{kind}/{name}")))).collect()
}
