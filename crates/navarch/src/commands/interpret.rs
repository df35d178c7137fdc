//! `navarch interpret`: runs one operation of the interpreter on files, or compiles the scripts in them.

mod objects;
mod rules;

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use navarch_api::Gvk;
use navarch_interpreter::{Error, Interpreter, Layer, Operation, check_script};
use navarch_manifests::Folders;
use serde_json::{Map, Value, json};

use self::objects::Objects;
use self::rules::RuleFiles;
use crate::exit::bad_input;
use crate::output::{self, Format, Output, ShowSecrets};
use crate::table::Table;

const EXAMPLES: &str = "Examples:
  navarch interpret -f rules.yaml --check
  navarch interpret -f rules.yaml --operation InterpretReplica --desired-file widget.yaml
  kubectl get deployment web -o yaml | navarch interpret --operation InterpretHealth --observed-file -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// InterpretReplica, InterpretComponent, ReviseReplica, Retain, InterpretStatus, AggregateStatus, InterpretHealth
    /// or InterpretDependency, in any letter case
    #[arg(long, required_unless_present = "check")]
    operation: Option<Operation>,

    /// Only compile the scripts of the customizations
    #[arg(long, requires = "filename", conflicts_with_all = ["operation", "objects"])]
    check: bool,

    /// A file or folder with customizations, webhook configurations or CRDs, or - for standard input
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,

    /// Read folders within folders too
    #[arg(short = 'R', long)]
    recursive: bool,

    #[command(flatten)]
    objects: objects::Args,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    show: ShowSecrets,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let folders = if args.recursive { Folders::Recursive } else { Folders::TopLevel };
    let rules = RuleFiles::read(&args.filename, folders).map_err(bad_input)?;
    let Some(operation) = args.operation else { return check(&rules, args.output.format) };
    let objects = args.objects.read(operation).map_err(bad_input)?;
    let (interpreter, gvk) = (rules.interpreter(), Gvk::of(&objects.subject));
    let mut results = ask(&interpreter, operation, &objects).await.map_err(|error| rules.locate(error))?;
    args.show.mask(results.iter_mut().map(|(_, result)| result));
    let (layer, rule) = (interpreter.layer(&gvk, operation), interpreter.rule_name(&gvk, operation));
    if rule.is_none() && !rules.customizations.is_empty() {
        output::note(&format!("warning: no customization in these files defines {operation} for {gvk}"));
    }
    match args.output.format {
        Some(format) => {
            let source = [("layer", json!(layer.map(|layer| layer.to_string()))), ("rule", json!(rule))];
            let fields = results.into_iter().chain(source).map(|(key, value)| (key.to_owned(), value));
            format.print(&fields.collect::<Map<_, _>>())
        }
        None => output::print(&text(&results, layer, rule)?),
    }
}

/// Where there is no rule, the result is what the controllers would go on with.
async fn ask(
    interpreter: &Interpreter,
    operation: Operation,
    objects: &Objects,
) -> Result<Vec<(&'static str, Value)>, Error> {
    let Objects { subject, observed, items, replicas } = objects;
    let or_unchanged = |edited: Option<Value>| edited.unwrap_or_else(|| subject.clone());
    Ok(vec![match operation {
        Operation::InterpretReplica => {
            let replicas = interpreter.replicas(subject).await?.unwrap_or_default();
            return Ok(vec![("replica", json!(replicas.count)), ("requires", json!(replicas.requirements))]);
        }
        Operation::InterpretComponent => ("components", json!(interpreter.components(subject).await?)),
        Operation::ReviseReplica => ("revised", or_unchanged(interpreter.revise_replicas(subject, *replicas).await?)),
        Operation::Retain => ("retained", or_unchanged(interpreter.retain(subject, observed).await?)),
        Operation::InterpretStatus => ("status", json!(interpreter.status(subject).await?)),
        Operation::AggregateStatus => ("aggregatedStatus", or_unchanged(interpreter.aggregate(subject, items).await?)),
        Operation::InterpretHealth => ("healthy", json!(interpreter.health(subject).await?)),
        Operation::InterpretDependency => ("dependencies", json!(interpreter.dependencies(subject).await?)),
    }])
}

/// YAML documents headed as karmadactl heads them.
fn text(results: &[(&str, Value)], layer: Option<Layer>, rule: Option<&str>) -> anyhow::Result<String> {
    let mut text = match (layer, rule) {
        (Some(layer), Some(rule)) => format!("# Answered by the {layer} {}\n", output::printable(rule)),
        (Some(layer), None) => format!("# Answered by the {layer} rule\n"),
        (None, _) => "# This kind has no rule for the operation, so this is the default\n".to_owned(),
    };
    for (index, (key, value)) in results.iter().enumerate() {
        text += &format!("---\n# [{}/{}] {key}:\n{}", index + 1, results.len(), Format::Yaml.render(value)?);
    }
    Ok(text)
}

fn check(rules: &RuleFiles, format: Option<Format>) -> anyhow::Result<()> {
    if rules.customizations.is_empty() {
        return Err(bad_input(anyhow!("the files hold no ResourceInterpreterCustomization to check")));
    }
    let mut table = Table::new(&["CUSTOMIZATION", "OPERATION", "RESULT", "ERROR"]);
    let (mut scripts, mut broken) = (Vec::new(), 0);
    for (customization, document) in &rules.customizations {
        for operation in Operation::ALL {
            let (result, error) = match customization.spec.customizations.script(operation).map(check_script) {
                None => ("UNSET", None),
                Some(Ok(())) => ("PASS", None),
                Some(Err(cause)) => ("ERROR", Some(format!("{cause} ({})", rules::place(document, operation)))),
            };
            broken += usize::from(error.is_some());
            let name = customization.name();
            table.row([name, operation.as_str(), result, error.as_deref().unwrap_or("")]);
            scripts.push(json!({"customization": name, "operation": operation, "result": result, "error": error}));
        }
    }
    match format {
        Some(format) => format.print(&json!({ "scripts": scripts }))?,
        None => output::print(&table.to_string())?,
    }
    ensure!(broken == 0, "{broken} of the scripts cannot be compiled");
    Ok(())
}
