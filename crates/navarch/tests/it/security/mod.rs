//! Who can do what, and where a Secret's content may go. Tokens and agents are tried in `pull::limits`.

mod limited;
mod secrets;
mod team_tools;
mod teams;

use crate::harness::{Api, Namespace, eventually_eq};

/// Someone who has one of Kubernetes' own roles in the namespace, and nothing else.
fn holder_of(role: &str, test: &Namespace) -> Api {
    let user = format!("{}-{role}", test.name);
    test.hub.apply(&format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: {user}}},
          roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {role}}},
          subjects: [{{kind: User, name: {user}}}]}}"
    ));
    let api = test.hub.acting_as(&user);
    eventually_eq("the role to hold", true, || Ok(api.list("propagationpolicy").is_ok()));
    api
}
