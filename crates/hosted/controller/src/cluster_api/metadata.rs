//! A tenant has its KamajiControlPlane's labels and annotations, beside those that others give it.
//!
//! navarch may join any tenant to the hub. So it never passes on a member's name or labels that admission has not
//! checked against the rights of whoever wrote them.

use std::collections::BTreeSet;

use navarch_api::{Labels, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::BLOCK_MOVE;
use crate::api::KamajiControlPlane;
use crate::membership::{CLUSTER_NAME, JOIN};

/// On a tenant: the keys that were copied, and so go when the KamajiControlPlane loses them.
const COPIED: &str = "navarch.io/copied-metadata";
const FORMAT: &str = "v1:";
const NOT_COPIED: [&str; 3] = ["kubectl.kubernetes.io/last-applied-configuration", BLOCK_MOVE, COPIED];

#[derive(Default, Serialize, Deserialize)]
struct Copied {
    labels: BTreeSet<String>,
    annotations: BTreeSet<String>,
}

pub fn copy(plane: &KamajiControlPlane, tenant: &mut ObjectMeta) {
    (tenant.name, tenant.namespace) = (plane.metadata.name.clone(), plane.metadata.namespace.clone());
    let mut labels = tenant.labels.take().unwrap_or_default();
    let annotations = tenant.annotations.get_or_insert_default();
    let record = annotations.get(COPIED).and_then(|text| text.strip_prefix(FORMAT));
    let mut copied: Copied = record.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();

    let joins = |labels: &Labels| labels.get(JOIN).is_some_and(|value| value == "true");
    if joins(plane.labels()) && !joins(&labels) {
        // Anyone could write these while the tenant was no member.
        labels.clear();
        annotations.remove(CLUSTER_NAME);
    }
    // Then admission has not asked who changes the KamajiControlPlane.
    let was_joined_directly = joins(&labels) && !joins(plane.labels()) && !copied.labels.contains(JOIN);
    follow(&mut labels, plane.labels(), &mut copied.labels, |_| was_joined_directly);
    let is_excepted = |key: &str| NOT_COPIED.contains(&key) || (was_joined_directly && key == CLUSTER_NAME);
    follow(annotations, &plane.metadata.annotations.clone().unwrap_or_default(), &mut copied.annotations, is_excepted);

    annotations.insert(COPIED.to_owned(), format!("{FORMAT}{}", json!(copied)));
    tenant.labels = (!labels.is_empty()).then_some(labels);
}

fn follow(own: &mut Labels, source: &Labels, copied: &mut BTreeSet<String>, is_excepted: impl Fn(&str) -> bool) {
    own.retain(|key, _| is_excepted(key) || !copied.contains(key));
    copied.retain(|key| is_excepted(key));
    for (key, value) in source.iter().filter(|(key, _)| !is_excepted(key)) {
        own.insert(key.clone(), value.clone());
        copied.insert(key.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `steps` are the successive labels of the KamajiControlPlane, or with `+` labels that someone gives the tenant.
    #[track_caller]
    fn check(steps: &[&str], expected: &str) {
        let parse = |text: &str| -> Labels {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.map(|(key, value)| (key.replace("join", JOIN), value.to_owned())).collect()
        };
        let (mut plane, mut tenant) = (KamajiControlPlane::default(), ObjectMeta::default());
        for step in steps {
            match step.strip_prefix('+') {
                Some(added) => tenant.labels.get_or_insert_default().extend(parse(added)),
                None => plane.metadata.labels = Some(parse(step)),
            }
            copy(&plane, &mut tenant);
        }
        assert_eq!(tenant.labels.unwrap_or_default(), parse(expected));
    }

    #[test]
    fn copies_follow_their_source_and_others_labels_stay() {
        check(&["a=1 b=1", "+c=1 a=9", "a=2"], "a=2 c=1");
        check(&["join=true a=1", "+c=1", "a=2"], "a=2 c=1");
    }

    #[test]
    fn a_member_gets_no_label_that_admission_has_not_checked() {
        check(&["env=dev", "+join=true", "env=prod"], "env=dev join=true");
        check(&["join=true", "+join=false env=prod"], "join=true");
    }
}
