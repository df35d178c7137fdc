//! Works that belong to no binding: synced namespaces, quotas, and the impersonator's role.
//!
//! Each is owned by the hub object that it stands for, so the garbage collector removes it along with that object.
//! An owner cannot be in another namespace, so a quota's Works have labels instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::cluster::{Cluster, ClusterSyncMode, LimitedAccess};
use navarch_api::keys::IMPERSONATOR;
use navarch_api::policy::ConflictResolution;
use navarch_api::{Key, Labels, ObjectRef, Subject, names};
use serde_json::{Value, json};

use super::removal::{self, Cause};
use crate::action::{Action, Manifest, Plan, Step, Terms};
use crate::index::{Index, TrackedWork};
use crate::pass::Pass;
use crate::reason::{Keep, Reason};
use crate::render::{Rendered, Revision, Share, render, render_traced};
use crate::stamp::{Stamp, stamp};
use crate::stored::{StoredNamespace, StoredWork};
use crate::tolerance::Tolerance;
use crate::wanted::WantedWork;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Those who may use one cluster's proxy on the hub.
#[derive(Default)]
pub struct ProxyUsers {
    pub users: BTreeSet<String>,
    pub service_accounts: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    /// Set once the team role is bound. Nobody can list a group's users, or the other groups that they are in.
    pub anyone: bool,
}

/// Namespace sync: each hub namespace is created in every cluster that it is allowed in, with no policy.
///
/// This removes no Work: the garbage collector does, once the namespace and all that was in it are gone. An override
/// that fails keeps the Work as it is.
pub fn plan_namespace(index: &Index, name: &str, cluster: &str, pass: &Pass) -> Plan {
    let mut plan = Plan::default();
    let work = index.work(&work_key(cluster, &ObjectRef::of_namespace(name)));
    if index.namespace(name).is_some_and(|namespace| namespace.template.terminating) {
        plan.clusters.extend(work.filter(|work| !work.terminating).map(|work| announce_deletion(index, pass, work)));
        return plan;
    }
    let (Ok(namespace), Some(cluster)) = (index.synced_namespace(name), index.open_cluster(cluster)) else {
        return plan;
    };
    let has_execution_namespace = index.namespace(&names::execution_namespace(cluster.name())).is_some();
    // Where a policy places the namespace, its binding has taken the Work over.
    let is_bound = work.is_some_and(|work| work.binding.is_some());
    if !has_execution_namespace || is_bound {
        return plan;
    }
    if is_confined(cluster) {
        plan.clusters.extend(work.and_then(let_go));
        return plan;
    }
    if let Err(why) = namespace.allowed.check(cluster) {
        plan.clusters.push(Step::new(cluster.name(), Action::Blocked(Reason::NotAllowed(why))));
        return plan;
    }
    let rendered = render_namespace(index, pass, namespace, cluster);
    let shown = pass.explains.then(|| rendered.clone().map(Arc::new));
    let action = match rendered.map(|rendered| namespace_work(index, pass, namespace, cluster, rendered)) {
        Ok(Some(manifest)) => Action::Apply(Box::new(manifest)),
        Ok(None) => Action::Blocked(Reason::Replacing),
        Err(reason) => {
            plan.report(&namespace.template, &reason);
            Action::Blocked(reason)
        }
    };
    plan.clusters.push(Step { rendered: shown, ..Step::new(cluster.name(), action) });
    plan
}

/// A member that grants only some namespaces has made those itself.
pub fn is_confined(cluster: &Cluster) -> bool {
    LimitedAccess::of(cluster).is_some_and(|access| !access.namespaces.is_empty())
}

/// Ends a Work from the time when navarch had full rights in the member, and leaves its object there.
fn let_go(work: &TrackedWork) -> Option<Step> {
    let terms = Terms { suspended: false, preserves: true, removal: None };
    (!work.terminating).then(|| Step::new(work.cluster(), Action::Release(work.work.clone(), terms)))
}

/// Gives a Work the terms on which it is to go, since the garbage collector gives none.
fn announce_deletion(index: &Index, pass: &Pass, work: &TrackedWork) -> Step {
    let action = match removal::decide(index, pass, work, Cause::TemplateDeleted { is_preserved: false }) {
        Action::Release(work, terms) | Action::Remove(work, terms) => Action::Keep { work, terms, why: Keep::Synced },
        kept => kept,
    };
    Step::new(work.cluster(), action)
}

/// Unified auth: lets the member's impersonator act as exactly `allowed`. What they may then do is for the member's own
/// RBAC to say.
pub fn plan_unified_auth(index: &Index, cluster: &str, allowed: &ProxyUsers, pass: &Pass) -> Plan {
    let mut plan = Plan::default();
    let Some(cluster) = index.open_cluster(cluster) else { return plan };
    let object = |kind| json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": IMPERSONATOR}});
    let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
    let works = [&role, &binding].map(|it| index.work(&work_key(cluster.name(), &ObjectRef::of(it))));
    let nobody = ProxyUsers::default();
    let (namespace, allowed) = match &cluster.spec.impersonator_secret_ref {
        _ if cluster.has_tunnel() => (navarch_api::keys::namespace::CLUSTER, allowed),
        Some(secret) => (secret.namespace.as_str(), allowed),
        None if LimitedAccess::of(cluster).is_some() => {
            plan.clusters.extend(works.into_iter().flatten().filter_map(let_go));
            return plan;
        }
        // Its tunnel has been turned off.
        None if cluster.spec.sync_mode == ClusterSyncMode::Pull && works.iter().any(Option::is_some) => {
            (navarch_api::keys::namespace::CLUSTER, &nobody)
        }
        None => return plan,
    };
    if index.namespace(&names::execution_namespace(cluster.name())).is_none() {
        return plan;
    }
    let mut rules = Vec::new();
    let ProxyUsers { users, service_accounts, groups, anyone } = allowed;
    for (resource, names) in [("users", users), ("serviceaccounts", service_accounts), ("groups", groups)] {
        // A rule without names allows every name.
        if *anyone {
            rules.push(json!({"apiGroups": [""], "resources": [resource], "verbs": ["impersonate"]}));
        } else if !names.is_empty() {
            rules.push(
                json!({"apiGroups": [""], "resources": [resource], "verbs": ["impersonate"], "resourceNames": names}),
            );
        }
    }
    role["rules"] = rules.into();
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": IMPERSONATOR});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": IMPERSONATOR, "namespace": namespace}]);
    for manifest in [role, binding] {
        // A role left by an earlier membership would keep granting what the hub no longer does.
        let conflict = Some(ConflictResolution::Overwrite);
        let unbound = Unbound { conflict, ..Unbound::new(manifest, cluster.public_subject()) };
        let manifest = unbound.into_manifest(index, pass, cluster.name(), &Value::Null);
        plan.clusters.extend(manifest.map(|manifest| apply(cluster.name(), manifest)));
    }
    plan
}

/// The Work that namespace sync writes. `None` if an override fails, and while the Work is on its way out.
pub fn namespace_manifest(
    index: &Index,
    pass: &Pass,
    namespace: &StoredNamespace,
    cluster: &Cluster,
) -> Option<Manifest> {
    let rendered = render_namespace(index, pass, namespace, cluster).ok()?;
    namespace_work(index, pass, namespace, cluster, rendered)
}

fn render_namespace(
    index: &Index,
    pass: &Pass,
    namespace: &StoredNamespace,
    cluster: &Cluster,
) -> Result<Rendered, Reason> {
    let (template, overrides) = (namespace.template.value(), index.overrides().select(&namespace.template.facts));
    let make = if pass.explains { render_traced } else { render };
    let rendered = make(&Revision { template: &template, overrides: &overrides }, cluster, Share::Whole);
    rendered.map_err(|error| Reason::OverrideFailed(Box::new(error)))
}

fn namespace_work(
    index: &Index,
    pass: &Pass,
    namespace: &StoredNamespace,
    cluster: &Cluster,
    rendered: Rendered,
) -> Option<Manifest> {
    let annotations = rendered.work_annotations();
    let unbound = Unbound { annotations, ..Unbound::new(rendered.manifest, namespace.template.subject()) };
    unbound.into_manifest(index, pass, cluster.name(), &namespace.template.value())
}

/// Whether namespace sync would write this very Work.
pub fn is_synced_namespace(work: &StoredWork) -> bool {
    work.object.as_ref().is_some_and(|object| object.is_namespace() && work.key == work_key(work.cluster(), object))
}

/// Whether namespace sync or unified auth would write this very Work.
pub fn is_in_every_cluster(work: &Key, object: &ObjectRef) -> bool {
    let is_impersonators = object.group == RBAC && object.namespace.is_empty() && object.name == IMPERSONATOR;
    (object.is_namespace() || is_impersonators) && work.name == names::work_name(&object.kind, "", &object.name)
}

pub fn work_key(cluster: &str, object: &ObjectRef) -> Key {
    Key::new(names::execution_namespace(cluster), names::work_name(&object.kind, &object.namespace, &object.name))
}

pub fn apply(cluster: &str, manifest: Manifest) -> Step {
    Step::new(cluster, Action::Apply(Box::new(manifest)))
}

pub struct Unbound {
    pub manifest: Value,
    pub owner: Subject,
    pub conflict: Option<ConflictResolution>,
    pub labels: Labels,
    pub annotations: Labels,
}

impl Unbound {
    pub fn new(manifest: Value, owner: Subject) -> Self {
        Self { manifest, owner, conflict: None, labels: Labels::new(), annotations: Labels::new() }
    }

    /// `template` is what the manifest was rendered from, if anything. `None` while the Work is on its way out: its
    /// removal makes its owner dirty.
    pub fn into_manifest(self, index: &Index, pass: &Pass, cluster: &str, template: &Value) -> Option<Manifest> {
        let Self { mut manifest, owner, conflict, labels, annotations } = self;
        let object = ObjectRef::of(&manifest);
        let key = work_key(cluster, &object);
        let existing = index.work(&key).map(|tracked| &tracked.work);
        if existing.is_some_and(|work| work.terminating) {
            return None;
        }
        let id = existing.and_then(|work| work.id.clone()).unwrap_or_else(|| pass.new_work_id(index, &key));
        let marks = Stamp {
            work_namespace: &key.namespace,
            work_name: &key.name,
            work_id: &id,
            binding: None,
            conflict_resolution: conflict,
            template_uid: &owner.uid,
            template_generation: 0,
        };
        stamp(&mut manifest, &marks);
        let owner = object.namespace.is_empty().then(|| owner.into_owner());
        let terms = Terms { suspended: false, preserves: false, removal: None };
        let is_shared = is_in_every_cluster(&key, &object) && index.may_share(cluster) && index.is_fleet_wide();
        let wanted = WantedWork { key, id, labels, annotations, owner, manifest, terms, is_shared };
        Some(wanted.over(existing, template, Tolerance::Tracking, None))
    }
}
