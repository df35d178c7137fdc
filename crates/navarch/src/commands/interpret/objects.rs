//! The objects that an operation is asked about.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use navarch_api::Gvk;
use navarch_api::binding::{AggregatedStatusItem, Binding, BindingSpec};
use navarch_interpreter::Operation;
use navarch_manifests::{Document, Input, Problem, read_documents};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::output::note;

#[derive(clap::Args)]
#[group(id = "objects")]
pub struct Args {
    /// The object as the hub has it
    #[arg(long, value_name = "FILE")]
    desired_file: Option<PathBuf>,

    /// The object as a member has it. Retain takes both files, and other operations either one
    #[arg(long, value_name = "FILE")]
    observed_file: Option<PathBuf>,

    /// For AggregateStatus: the clusters' status items, as a list or one to a document, or a binding that has them
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,

    /// For ReviseReplica: the count to write
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(i32).range(0..))]
    desired_replica: i32,
}

pub struct Objects {
    pub subject: Value,
    /// Null unless the operation is Retain.
    pub observed: Value,
    pub items: Vec<AggregatedStatusItem>,
    pub replicas: i32,
}

impl Args {
    pub fn read(&self, operation: Operation) -> anyhow::Result<Objects> {
        let (subject, observed) = match (operation, &self.desired_file, &self.observed_file) {
            (Operation::Retain, Some(desired), Some(observed)) => (object(desired)?, object(observed)?),
            (Operation::Retain, ..) => bail!("Retain needs both --desired-file and --observed-file"),
            (_, Some(only), None) | (_, None, Some(only)) => (object(only)?, Value::Null),
            _ => bail!("{operation} needs exactly one of --desired-file and --observed-file"),
        };
        let (ours, theirs) = (Gvk::of(&subject), Gvk::of(&observed));
        ensure!(
            observed.is_null() || ours == theirs,
            "the desired object is a {ours}, but the observed one a {theirs}"
        );
        let items = self.status_file.as_deref().map(status_items).transpose()?.unwrap_or_default();
        Ok(Objects { subject, observed, items, replicas: self.desired_replica })
    }
}

/// Prints the warnings, and gives the documents.
pub fn warn(input: Input) -> Vec<Document> {
    input.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    input.documents
}

fn object(path: &Path) -> anyhow::Result<Value> {
    match <[Document; 1]>::try_from(warn(read_documents(path)?.into_objects()?)) {
        Ok([only]) => Ok(only.value),
        Err(all) => bail!("{} must hold one object, but holds {}", path.display(), all.len()),
    }
}

fn status_items(path: &Path) -> anyhow::Result<Vec<AggregatedStatusItem>> {
    let mut items = Vec::new();
    for mut document in warn(read_documents(path)?) {
        if document.kind().ends_with("ResourceBinding") {
            document.value = json!({"spec": BindingSpec::default(), "status": document.value["status"]});
            items.extend(leniently::<Binding>(&document)?.status.aggregated_status);
            continue;
        }
        if document.value.is_array() {
            items.extend(leniently::<Vec<_>>(&document)?);
        } else {
            items.push(leniently(&document)?);
        }
    }
    Ok(items)
}

/// An unknown field is only a warning, as karmadactl takes a member's whole object for an item.
fn leniently<T: DeserializeOwned>(document: &Document) -> Result<T, Problem> {
    document.decode().or_else(|problem| match T::deserialize(&document.value) {
        Ok(decoded) => {
            note(&format!("warning: {problem}"));
            Ok(decoded)
        }
        Err(_) => Err(problem),
    })
}
