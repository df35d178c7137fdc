//! Lets a policy or a binding do in the members only what its author could do to the same objects on the hub.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use navarch_api::keys::annotation::REACH;
use navarch_api::{GroupKind, Gvk, reach};
use navarch_planner::affected::{Affected, Right, affected_by, rights_over};
use navarch_runtime::admission::Request;
use navarch_runtime::{Action, Error, User};
use serde_json::{Value, json};

use super::Admission;
use crate::kinds::{AGE_TO_OBJECT, AGE_TO_PASS};

const AT_ONCE: usize = 16;

impl Admission {
    /// Why the author may not make this write. What an object affected before counts too, since to edit or delete it
    /// changes the members as well.
    pub(super) async fn overreach(&self, request: &Request) -> Result<Option<String>, Error> {
        let Request { object, old_object, user_info: author, .. } = request;
        if is_unchanged(object, old_object) {
            return Ok(None);
        }
        let (kind, is_namespaced) = (&request.kind.kind, !request.namespace.is_empty());
        let mut affected = affected_by(kind, object);
        affected.extend(affected_by(kind, old_object));
        // It selects nothing that has no namespace, whereas a binding names whatever it likes.
        let is_confined = is_namespaced && kind.ends_with("Policy");
        let checks = Vec::from_iter(affected.iter().map(|affected| self.objection(author, affected, is_confined)));
        let objections: Vec<_> = stream::iter(checks).buffered(AT_ONCE).try_collect().await?;
        let name = [object, old_object].into_iter().find_map(|it| it["metadata"]["name"].as_str()).unwrap_or_default();
        Ok(objections.into_iter().flatten().next().map(|objection| format!("{kind} {name:?} {objection}")))
    }

    async fn objection(&self, author: &User, affected: &Affected, is_confined: bool) -> Result<Option<String>, Error> {
        let user = &author.username;
        let Affected::Kind { gvk, namespace } = affected else {
            let may = self.hub.allows(author, Action::everything_in("")).await?;
            return Ok((!may).then(|| format!("can turn an object into any other, and {user} may not do everything")));
        };
        let find = async |max_age| {
            let kinds = self.kinds.as_of(max_age).await?;
            Ok::<_, Error>(kinds.preferred(&gvk.group, &gvk.kind).map(|served| served.resource.clone()))
        };
        let served = match find(AGE_TO_PASS).await? {
            None => find(AGE_TO_OBJECT).await?,
            served => served,
        };
        let has_namespace = served.as_ref().is_none_or(|resource| resource.namespaced);
        if self.skips.api(gvk).is_some() || (is_confined && !has_namespace) {
            return Ok(None);
        }
        // Its CRD may yet arrive, and then no one is asked again.
        let plural = served.as_ref().map_or_else(|| guess_plural(&gvk.kind), |resource| resource.plural.to_string());
        let namespace = if has_namespace { namespace.as_str() } else { "" };
        let Some(action) = self.lacking(author, gvk, &plural, namespace).await? else { return Ok(None) };
        let place = if namespace.is_empty() { "cluster-wide".to_owned() } else { format!("in namespace {namespace}") };
        let fix = match served {
            Some(_) => "ask for that right, or leave this to someone who has it",
            None => "the hub does not serve that kind, so check its spelling or install its CRD",
        };
        Ok(Some(format!("affects the kind {} in the members, but {user} may not {action} {place}: {fix}", gvk.kind)))
    }

    /// The first right over a kind that the author lacks, such as `create resourcequotas`.
    async fn lacking(&self, author: &User, kind: &Gvk, plural: &str, namespace: &str) -> Result<Option<String>, Error> {
        'rights: for Right { verbs, resource } in rights_over(kind) {
            let (group, resource) = (kind.group.as_str(), resource.unwrap_or(plural));
            for verb in verbs {
                if self.hub.allows(author, Action { verb, group, resource, namespace, ..Action::default() }).await? {
                    continue 'rights;
                }
            }
            let dot = if group.is_empty() { "" } else { "." };
            return Ok(Some(format!("{} {resource}{dot}{group}", verbs[0])));
        }
        Ok(None)
    }

    /// Records on an override or rollout policy without selectors the kinds that its author may write. Only someone who may do
    /// everything can set that by hand, or take it off.
    pub(super) async fn record_reach(&self, request: &Request, policy: &mut Value) -> Result<(), Error> {
        let Request { old_object: old, user_info: author, namespace, .. } = request;
        let has_selectors = policy["spec"]["resourceSelectors"].as_array().is_some_and(|it| !it.is_empty());
        let reach_of = |policy: &Value| policy["metadata"]["annotations"][REACH].clone();
        if has_selectors || self.hub.allows(author, Action::everything_in(namespace)).await? {
            return Ok(());
        }
        // Taking the annotation off is how to have it worked out again, for kinds that are new.
        let reach = match policy["spec"] == old["spec"] && (reach_of(old).is_null() || !reach_of(policy).is_null()) {
            true => reach_of(old),
            false => reach::encode(&self.writable_kinds(author, namespace).await?).into(),
        };
        if reach != reach_of(policy) {
            json_patch::merge(policy, &json!({"metadata": {"annotations": {REACH: reach}}}));
        }
        Ok(())
    }

    async fn writable_kinds(&self, author: &User, namespace: &str) -> Result<BTreeSet<GroupKind>, Error> {
        let kinds = self.kinds.as_of(AGE_TO_OBJECT).await?;
        let mut checks = Vec::new();
        for served in kinds.served.iter().filter(|it| it.watchable && (it.resource.namespaced || namespace.is_empty()))
        {
            let resource = &served.resource;
            let gvk = Gvk::new(&resource.api_version(), &resource.kind);
            if kinds.preferred(&gvk.group, &gvk.kind) == Some(served) && self.skips.api(&gvk).is_none() {
                checks.push(async move {
                    let lacking = self.lacking(author, &gvk, &resource.plural, namespace).await?;
                    Ok::<_, Error>(lacking.is_none().then_some(GroupKind { group: gvk.group, kind: gvk.kind }))
                });
            }
        }
        let writable: Vec<_> = stream::iter(checks).buffer_unordered(AT_ONCE).try_collect().await?;
        Ok(writable.into_iter().flatten().collect())
    }
}

/// Labels, annotations, finalizers and owners all steer what the controllers do.
fn is_unchanged(new: &Value, old: &Value) -> bool {
    let metadata = ["labels", "annotations", "finalizers", "ownerReferences"];
    new["spec"] == old["spec"] && metadata.iter().all(|field| new["metadata"][field] == old["metadata"][field])
}

fn guess_plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}
