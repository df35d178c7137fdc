//! Which policy an object gets, and when a Lazy one acts.

use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::policy::Policy;
use navarch_planner::{Activation, Policies, Shape, Template, bind, claim, nearest};
use serde_json::Value;

use crate::fixture::{merge, object, policy, yaml};

const BY_NAME: &str = "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]";
const BY_LABEL: &str =
    "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, labelSelector: {matchLabels: {app: x}}}]";

fn policies(all: &[(&str, &str)]) -> Policies {
    all.iter().map(|(key, spec)| Arc::new(policy(key, spec))).collect()
}

fn web() -> Value {
    object("metadata: {labels: {app: x}}")
}

/// Claims the object and records that on it. Returns the policy's name, the reason and any release.
#[track_caller]
fn reconcile(object: &mut Value, policies: &Policies) -> String {
    let template = Template::of(object);
    let first = claim(&template, policies);
    first.template_changes(&template, Activation::Active).apply(object);

    let written = Template::of(object);
    let second = claim(&written, policies);
    assert_eq!((&second.policy, &second.released), (&first.policy, &None));
    assert!(second.template_changes(&written, Activation::Active).is_empty());
    assert_eq!(written.digest, template.digest);

    let released = first.released.map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{}: {}{released}", first.policy.as_deref().map_or("none", Policy::name), first.why)
}

#[track_caller]
fn check(all: &[(&str, &str)], expected: &str) {
    assert_eq!(reconcile(&mut web(), &policies(all)), expected);
}

/// Lets `holder` claim the object, and then replaces the policies.
#[track_caller]
fn check_after(holder: &str, all: &[(&str, &str)], expected: &str) {
    let mut object = web();
    reconcile(&mut object, &policies(&[(holder, "")]));
    let found = reconcile(&mut object, &policies(all));
    assert!(found.starts_with(expected), "{found}");
}

#[test]
fn scope_then_priority_then_specificity_then_name_decide() {
    check(&[("a", "priority: 9"), ("shop/b", "")], "b: a namespaced policy comes before ClusterPropagationPolicy a");
    check(&[("a", BY_NAME), ("b", "priority: 1")], "b: its priority 1 is above the 0 of ClusterPropagationPolicy a");
    check(&[("a", BY_LABEL), ("b", BY_NAME)], "b: it selects by name, and ClusterPropagationPolicy a only by labels");
    check(&[("a", ""), ("b", BY_LABEL)], "b: it selects by labels, and ClusterPropagationPolicy a only by kind");
    check(&[("shop/b", ""), ("shop/a", "")], "a: it ties with PropagationPolicy shop/b, and its name sorts first");
}

#[test]
fn a_name_decides_alone() {
    check(&[("a", &BY_LABEL.replace("app: x}}", "app: other}}, name: web"))], "a: it is the only policy that matches");
    check(&[("a", &BY_LABEL.replace("app: x}}", "app: x}}, name: other"))], "none: no policy selects it");
}

#[test]
fn a_namespaced_policy_reaches_nothing_outside_its_namespace() {
    check(&[("other/a", &BY_NAME.replace("name: web", "namespace: shop"))], "none: no policy selects it");
    let mut cluster_scoped = object("metadata: {namespace: null}");
    assert!(reconcile(&mut cluster_scoped, &policies(&[("shop/a", ""), ("b", "")])).starts_with("b: it is the only"));

    let mut moved = web();
    let all = policies(&[("shop/a", "")]);
    reconcile(&mut moved, &all);
    merge(&mut moved, yaml("metadata: {namespace: other}"));
    assert_eq!(
        reconcile(&mut moved, &all),
        "none: no policy selects it (PropagationPolicy shop/a is in another namespace)"
    );
}

#[test]
fn a_claim_sticks_until_it_is_preempted() {
    let preempting = |priority: i32| format!("{BY_NAME}, preemption: Always, priority: {priority}");
    check_after(
        "a",
        &[("a", ""), ("shop/b", "priority: 5")],
        "a: it already holds the claim; PropagationPolicy shop/b ranks",
    );
    check_after("shop/a", &[("shop/a", ""), ("shop/b", &preempting(0))], "a: it already holds");
    check_after("shop/a", &[("shop/a", ""), ("b", &preempting(9))], "a: it already holds the claim, and a namespaced");
    check_after("shop/a", &[("shop/a", ""), ("shop/b", &preempting(1)), ("shop/c", &preempting(2))], "c: it preempts");
    check_after("a", &[("a", "priority: 9"), ("shop/b", &preempting(0))], "b: it preempts ClusterPropagationPolicy a");
}

#[test]
fn a_claim_that_no_longer_holds_is_released() {
    check_after(
        "shop/a",
        &[("b", "")],
        "b: it is the only policy that matches (PropagationPolicy shop/a has been deleted)",
    );
    let other = BY_NAME.replace("web", "other");
    check_after("a", &[("a", &other)], "none: no policy selects it (ClusterPropagationPolicy a no longer selects it)");

    let (mut object, mut all) = (web(), policies(&[("a", "")]));
    reconcile(&mut object, &all);
    let mut terminating = policy("a", "");
    terminating.metadata = yaml("name: a, deletionTimestamp: '2030-01-01T00:00:00Z'");
    all.insert(terminating.into());
    assert!(reconcile(&mut object, &all).ends_with("a has been deleted)"));
    assert_eq!(object["metadata"]["labels"], web()["metadata"]["labels"]);
}

#[test]
fn the_index_forgets_what_is_replaced_or_removed() {
    let mut all = policies(&[("a", BY_NAME), ("b", BY_LABEL)]);
    assert!(all.insert(policy("a", &BY_NAME.replace("web", "other")).into()).is_some());
    assert!(all.remove(None, "b").is_some());
    assert_eq!(reconcile(&mut web(), &all), "none: no policy selects it");
}

#[test]
fn the_nearest_policy_names_the_part_that_missed() {
    let check = |edits: &[(&str, &str, &str)], expected: &str| {
        let all = edits.iter().map(|(key, from, to)| Arc::new(policy(key, &BY_LABEL.replace(from, to)))).collect();
        let found = nearest(&Template::of(&web()), &all).unwrap();
        assert_eq!(format!("{}: {}", found.policy.name, found.miss), expected);
    };
    let (kind, labels) = (("a", "Deployment", "Service"), ("b", "app: x", "app: z"));
    check(&[kind], "a: it selects kind Service, not Deployment");
    check(&[kind, ("other/c", "", "")], "c: it selects only in namespace other");
    check(&[kind, labels], "b: it selects the labels app=z, which the object does not have");
    check(
        &[labels, ("c", "apps/v1", "extensions/v1")],
        "c: it selects apiVersion extensions/v1, but the object is read as apps/v1",
    );
    assert_eq!(nearest(&Template::of(&web()), &Policies::default()), None);
}

/// An object under a Lazy policy that was stored at version 10.
struct Lazy {
    object: Value,
    binding: Option<Binding>,
}

impl Lazy {
    fn stored_at(version: u64) -> Self {
        Self { object: object(&format!("metadata: {{resourceVersion: '{version}'}}")), binding: None }
    }

    #[track_caller]
    fn expect(&mut self, edit: &str, expected: Activation) -> &mut Self {
        merge(&mut self.object, yaml(edit));
        let mut lazy = policy("shop/p", "activationPreference: Lazy");
        lazy.metadata.resource_version = Some("10".into());
        let template = Template::of(&self.object);
        let claim = claim(&template, &[Arc::new(lazy.clone())].into_iter().collect());
        let activation = claim.activation(&template, self.binding.as_ref());
        assert_eq!(activation, expected);
        claim.template_changes(&template, activation).apply(&mut self.object);
        if !activation.is_held() {
            self.binding = Some(bind(&template, &lazy, Shape::default(), None, self.binding.as_ref(), "id"));
        }
        self
    }
}

#[test]
fn a_lazy_policy_waits_for_an_older_object_to_change() {
    Lazy::stored_at(5)
        .expect("", Activation::AwaitingChange)
        .expect("metadata: {resourceVersion: '11'}, status: {replicas: 1}", Activation::AwaitingChange)
        .expect("spec: {replicas: 2}", Activation::Active)
        .expect("", Activation::Unchanged)
        .expect("spec: null", Activation::Active);
}

#[test]
fn a_lazy_policy_binds_a_newer_object_at_once() {
    Lazy::stored_at(11).expect("", Activation::Active).expect("", Activation::Unchanged);
    Lazy::stored_at(0).expect("", Activation::Active);
}
