//! Rules for well-known third-party kinds.
//!
//! Each project has one file of [`Kind`] tables. The tables are written in the terms of `status` (what is reported),
//! `merge` (how reports combine), `references` (what is depended on), `health` and `pods`.

mod argo;
mod conditions;
mod flink;
mod flux;
mod health;
mod java_size;
mod kind;
mod kruise;
mod kubeflow;
mod kyverno;
mod merge;
mod notebook;
mod pods;
mod ray;
mod references;
mod spark;
mod status;
mod storable;
#[cfg(test)]
mod tests;
mod volcano;

use navarch_api::Gvk;

use self::kind::Kind;
pub use self::storable::make_storable;
use crate::rules::Rules;

const PROJECTS: &[&[Kind]] = &[
    argo::KINDS,
    flink::KINDS,
    flux::KINDS,
    kruise::KINDS,
    kubeflow::KINDS,
    notebook::KINDS,
    kyverno::KINDS,
    ray::KINDS,
    spark::KINDS,
    volcano::KINDS,
];

pub(crate) fn rules(gvk: &Gvk) -> Option<&'static dyn Rules> {
    let kind = kinds().find(|kind| kind.name == gvk.kind && kind.group == gvk.group && kind.serves(&gvk.version))?;
    Some(kind)
}

fn kinds() -> impl Iterator<Item = &'static Kind> {
    PROJECTS.iter().copied().flatten()
}
