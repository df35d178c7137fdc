//! Matches clusters by name, label, provider, region and zone.

use std::collections::BTreeSet;
use std::slice;

use navarch_api::cluster::Cluster;
use navarch_api::policy::{ClusterAffinity, ClusterAffinityTerm, FieldSelector, OverflowClusterAffinity, Placement};
use navarch_api::selector::{LabelSelector, Requirement};
use serde::Serialize;

/// The part of a cluster affinity that a cluster does not meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "part", rename_all = "camelCase")]
pub enum AffinityMiss {
    #[error("it is listed in exclude")]
    Exclude,
    #[error("it is not listed in clusterNames")]
    ClusterNames,
    #[error("its labels do not match {wanted}")]
    LabelSelector { wanted: String },
    #[error("it does not match {wanted}")]
    FieldSelector { wanted: String },
}

/// The selecting fields that all forms of affinity share. The default matches every cluster.
#[derive(Clone, Copy, Default)]
pub(crate) struct Affinity<'a> {
    labels: Option<&'a LabelSelector>,
    fields: Option<&'a FieldSelector>,
    names: &'a [String],
    exclude: &'a [String],
}

macro_rules! affinity_from {
    ($($form:ty),*) => {$(
        impl<'a> From<&'a $form> for Affinity<'a> {
            fn from(form: &'a $form) -> Self {
                Self {
                    labels: form.label_selector.as_ref(),
                    fields: form.field_selector.as_ref(),
                    names: &form.cluster_names,
                    exclude: &form.exclude,
                }
            }
        }
    )*};
}

affinity_from!(ClusterAffinity, ClusterAffinityTerm, OverflowClusterAffinity);

/// An [`AffinityMiss`] that has not been put into words, which most never are.
#[derive(Clone, Copy)]
pub(crate) enum Miss<'a> {
    Exclude,
    Names,
    Labels(&'a LabelSelector),
    Field(&'a Requirement),
}

/// Whether any part of the placement names the cluster.
pub fn names_cluster(placement: &Placement, cluster: &Cluster) -> bool {
    let terms = placement.cluster_affinities.iter();
    let mut affinities =
        terms.flat_map(|term| term.overflow_affinities.iter().map(Affinity::from).chain([term.into()]));
    placement.cluster_affinity.as_ref().is_none_or(|affinity| Affinity::from(affinity).matches(cluster))
        && (placement.cluster_affinities.is_empty() || affinities.any(|affinity| affinity.matches(cluster)))
}

impl<'a> Affinity<'a> {
    pub(crate) fn matches(&self, cluster: &Cluster) -> bool {
        self.miss(cluster).is_none()
    }

    pub(crate) fn miss(&self, cluster: &Cluster) -> Option<Miss<'a>> {
        let lists = |names: &[String]| names.iter().any(|name| name == cluster.name());
        self.miss_given(cluster, lists(self.exclude), lists(self.names))
    }

    fn miss_given(&self, cluster: &Cluster, is_excluded: bool, is_named: bool) -> Option<Miss<'a>> {
        if is_excluded {
            return Some(Miss::Exclude);
        }
        if !self.names.is_empty() && !is_named {
            return Some(Miss::Names);
        }
        if let Some(labels) = self.labels.filter(|labels| !labels.matches(cluster.labels())) {
            return Some(Miss::Labels(labels));
        }
        self.fields?.match_expressions.iter().find(|field| !has_field(cluster, field)).map(Miss::Field)
    }
}

/// An affinity that is matched against a whole fleet, and so looks names up rather than searching for each.
pub(crate) struct IndexedAffinity<'a> {
    affinity: Affinity<'a>,
    names: BTreeSet<&'a str>,
    exclude: BTreeSet<&'a str>,
}

impl<'a> IndexedAffinity<'a> {
    pub(crate) fn of(affinity: impl Into<Affinity<'a>>) -> Self {
        let affinity = affinity.into();
        let index = |names: &'a [String]| names.iter().map(String::as_str).collect();
        Self { affinity, names: index(affinity.names), exclude: index(affinity.exclude) }
    }

    pub(crate) fn matches(&self, cluster: &Cluster) -> bool {
        self.miss(cluster).is_none()
    }

    pub(crate) fn miss(&self, cluster: &Cluster) -> Option<Miss<'a>> {
        self.affinity.miss_given(cluster, self.exclude.contains(cluster.name()), self.names.contains(cluster.name()))
    }
}

impl From<Miss<'_>> for AffinityMiss {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Exclude => Self::Exclude,
            Miss::Names => Self::ClusterNames,
            Miss::Labels(labels) => Self::LabelSelector { wanted: labels.to_string() },
            Miss::Field(field) => Self::FieldSelector { wanted: field.to_string() },
        }
    }
}

fn has_field(cluster: &Cluster, requirement: &Requirement) -> bool {
    let values = match requirement.key.as_str() {
        "provider" => if_set(&cluster.spec.provider),
        "region" => if_set(&cluster.spec.region),
        "zone" => zones(cluster),
        _ => return false,
    };
    let listed = values.iter().any(|value| requirement.values.contains(value));
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        _ => false,
    }
}

pub(crate) fn zones(cluster: &Cluster) -> &[String] {
    if cluster.spec.zones.is_empty() { if_set(&cluster.spec.zone) } else { &cluster.spec.zones }
}

/// A field that may be empty, as a list of no value or one.
pub(crate) fn if_set(field: &String) -> &[String] {
    if field.is_empty() { &[] } else { slice::from_ref(field) }
}
