//! What Kubernetes' own roles `view`, `edit` and `admin` may do with navarch's kinds.
//!
//! None of them reaches Works. A Work holds a whole manifest, which may be a Secret's, and is applied with full rights.

use navarch_api::kinds::{self, Kind};
use navarch_api::rollout::{self, STAGED_ROLLOUT};
use navarch_join::objects::Object;
use navarch_runtime::{Key, Resource};
use serde_json::json;

const KINDS: [Kind; 4] = [kinds::PROPAGATION_POLICY, kinds::OVERRIDE_POLICY, kinds::RESOURCE_BINDING, rollout::POLICY];
const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

pub fn all() -> Vec<Object> {
    vec![role("view", &READ), role("edit", &[&READ[..], &WRITE].concat())]
}

fn role(name: &str, verbs: &[&str]) -> Object {
    let rule =
        |kind: Kind, verbs: &[&str]| json!({"apiGroups": [kind.group], "resources": [kind.plural], "verbs": verbs});
    let mut rules = KINDS.map(|kind| rule(kind, verbs)).to_vec();
    // A patch pauses, resumes or aborts. The guards in `rollouts` keep it from approving.
    let steering: Vec<&str> = verbs.iter().copied().filter(|verb| READ.contains(verb) || *verb == "patch").collect();
    rules.push(rule(STAGED_ROLLOUT, &steering));
    let labels = json!({format!("{}/aggregate-to-{name}", Resource::CLUSTER_ROLES.group): "true"});
    let fields = json!({"metadata": {"labels": labels}, "rules": rules});
    Object::new(Resource::CLUSTER_ROLES, &Key::cluster(format!("karmada-{name}")), fields)
}
