//! `navarch get`: any kind, across members. The flags are karmadactl's and `kubectl`'s.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use navarch_api::abridge;
use navarch_api::keys::annotation::READ_FROM;
use navarch_proxy::BadArgument;
use navarch_proxy::get::{self, Answer, Form, Found, Query, Side, TableOptions, Wanted};
use navarch_runtime::Scope;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::duration;
use crate::exit::bad_input;
use crate::output::{self, Format, ShowSecrets, printable};
use crate::table::Table;

/// How many of the clusters that hold an answer up are named.
const SLOW_NAMED: usize = 10;

const EXAMPLES: &str = "Members are read through the hub's proxy, with your own rights. If one cannot be read, the \
others are still shown, and the exit status is 1.

Examples:
  navarch get pods -A
  navarch get deploy,svc -n shop -l app=web --clusters eu-1,eu-2 -o wide
  navarch get deploy/web -n shop --operation-scope all -o yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The objects, as kubectl spells them: pods, deploy,svc, deploy web, deploy/web or all
    #[arg(value_name = "KIND[/NAME]", required = true)]
    objects: Vec<String>,

    /// The members to ask, separated by commas [default: all that are Ready]
    #[arg(short = 'C', long, visible_alias = "cluster", value_name = "NAMES", value_delimiter = ',', num_args = 0..=1)]
    clusters: Option<Vec<String>>,

    /// Whom to ask [default: members, or hub for the kinds that only a hub has]
    #[arg(short = 's', long, value_name = "SCOPE")]
    operation_scope: Option<OperationScope>,

    /// The namespace to show [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Show all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,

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

    /// How long a cluster has for each answer
    #[arg(long, visible_alias = "request-timeout", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = duration::positive)]
    timeout: Duration,

    #[command(flatten)]
    show: ShowSecrets,

    #[command(flatten)]
    hub: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OperationScope {
    Members,
    #[value(alias = "karmada")]
    Hub,
    All,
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
    let hub = args.hub.client().await?.with_timeout(args.timeout);
    let namespace = args.namespace.clone().filter(|it| !it.is_empty()).unwrap_or_else(|| hub.default_namespace());
    let scope = Scope::namespace(if args.all_namespaces { "" } else { &namespace })
        .labels(args.selector.clone().unwrap_or_default())
        .fields(args.field_selector.clone().unwrap_or_default());
    let form = if matches!(args.output, Some(Layout::Json | Layout::Yaml)) { Form::Objects } else { Form::Table };
    let query = Query { wanted, scope, form };
    let side = match args.operation_scope {
        Some(OperationScope::Hub) => Side::Hub,
        Some(OperationScope::All) => Side::Both,
        None if args.clusters.is_none() && get::is_about_the_hub(&hub, &query).await? => Side::Hub,
        Some(OperationScope::Members) | None => Side::Members,
    };
    let on_delay = |slow: &[&str]| output::note(&format!("waiting for {} (see --timeout)", abridge(slow, SLOW_NAMED)));
    let answer = get::get(&hub, &query, side, args.clusters.as_deref().unwrap_or_default(), on_delay).await;
    let mut answer = answer.map_err(classify)?;

    let missing = answer.missing(&query);
    let is_empty = answer.found.iter().all(|found| found.rows.is_empty());
    let is_namespaced = answer.found.iter().any(|found| found.resource.namespaced) && !args.all_namespaces;
    let place = if is_namespaced { format!(" in namespace {namespace}") } else { String::new() };
    let is_single = answer.clusters == 1 && matches!(&query.wanted[..], [only] if only.names.len() == 1);
    args.print(std::mem::take(&mut answer.found), is_single)?;
    report_gaps(&answer)?;
    if !missing.is_empty() {
        ensure!(args.ignore_not_found, "found no {}{place}", missing.join(" and no "));
    } else if answer.clusters == 0 {
        output::note("No cluster has joined. Add one with `navarch join NAME --cluster-kubeconfig FILE`.");
    } else if is_empty && form == Form::Table {
        output::note(&format!("No resources found{place}."));
    }
    Ok(())
}

pub fn classify(error: anyhow::Error) -> anyhow::Error {
    if error.is::<BadArgument>() { bad_input(error) } else { error }
}

fn report_gaps(answer: &Answer) -> anyhow::Result<()> {
    answer.unserved.iter().for_each(|(cluster, kind)| output::note(&format!("warning: {cluster} serves no {kind}")));
    answer.failures.iter().for_each(|(cluster, why)| output::note(&format!("warning: {cluster}: {why}")));
    let mut failed = Vec::from_iter(answer.failures.iter().map(|(cluster, _)| cluster.as_str()));
    failed.dedup();
    if !failed.is_empty() {
        bail!("the result is incomplete: could not read {}", failed.join(", "));
    }
    Ok(())
}

impl Args {
    fn check(&self, wanted: &[Wanted]) -> anyhow::Result<()> {
        let is_selective = self.all_namespaces || self.selector.is_some() || self.field_selector.is_some();
        if is_selective && wanted.iter().any(|wanted| !wanted.names.is_empty()) {
            bail!("a name cannot be combined with -A or a selector; use --field-selector metadata.name=NAME");
        }
        if self.clusters.is_some() && matches!(self.operation_scope, Some(OperationScope::Hub)) {
            bail!("--clusters names members, which this scope leaves out; use --operation-scope all");
        }
        match self.namespace.as_deref().filter(|name| !name.is_empty() && !navarch_api::names::is_dns_label(name)) {
            Some(name) => Err(anyhow!("{name:?} cannot name a namespace")),
            None => Ok(()),
        }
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
        found.into_objects().map(move |mut object| {
            if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                metadata.retain(|field, _| self.show_managed_fields || field != "managedFields");
                if let Value::Object(annotations) = metadata.entry("annotations").or_insert(json!({})) {
                    annotations.insert(READ_FROM.to_owned(), json!(cluster));
                }
            }
            object
        })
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
        let (wide, namespaces, labels) = (self.output == Some(Layout::Wide), self.all_namespaces, self.show_labels);
        let options = TableOptions { wide, namespaces, labels, kinds: kinds.len() > 1 };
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

fn names(found: &[Found]) -> String {
    let rows = found.iter().flat_map(|found| found.rows.iter().map(move |row| (found.qualified_kind(), row.name())));
    rows.map(|(kind, name)| format!("{}\n", printable(&format!("{kind}/{name}")))).collect()
}
