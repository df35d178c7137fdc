//! What the hub's account, or an agent's, may do in a member: everything, or what the member's owner has chosen.

use anyhow::{Context, bail};
use navarch_api::cluster::LimitedAccess;
use navarch_api::keys::annotation::ACCESS;
use navarch_api::names;
use navarch_runtime::{Action, Client, Error, Key, Resource, Scope};
use serde_json::{Value, json};

use crate::objects::{Object, rule};
use crate::{InvalidRequest, Member};

const VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// The roles and bindings of one ServiceAccount.
pub(crate) struct Grant {
    /// Of its own roles and their bindings.
    pub name: String,
    pub account: Key,
    /// What it does in its own namespace to stay signed in.
    pub upkeep: Value,
}

impl Grant {
    /// The limit that holds from now on. Unless one is `asked` for, that is the one that the member has recorded, so no
    /// command that is run again widens it.
    pub async fn choose(
        &self,
        member: &Member,
        asked: Option<&LimitedAccess>,
    ) -> anyhow::Result<Option<LimitedAccess>> {
        let Some(asked) = asked else {
            let role = read(member, &Resource::CLUSTER_ROLES, &Key::cluster(&self.name)).await?.unwrap_or_default();
            return Ok(role["metadata"]["annotations"][ACCESS].as_str().and_then(LimitedAccess::decode));
        };
        for name in &asked.namespaces {
            if !names::is_dns_label(name) {
                bail!(InvalidRequest(format!(
                    "{name:?} cannot name a namespace; use lower-case letters, digits and '-'"
                )));
            } else if name == "kube-system" || *name == self.account.namespace {
                bail!(InvalidRequest(format!(
                    "namespace {name} holds credentials that would lift the limit; leave it out of --namespaces"
                )));
            }
        }
        let name = &asked.cluster_role;
        let role = if name.contains(['/', '%']) {
            None
        } else {
            read(member, &Resource::CLUSTER_ROLES, &Key::cluster(name)).await?
        };
        let Some(role) = role else {
            bail!(InvalidRequest(format!("the cluster has no ClusterRole {name:?}; create it there, or name another")));
        };
        let verbs = || role["rules"].as_array().into_iter().flatten().filter_map(|it| it["verbs"].as_array()).flatten();
        if let Some(verb) = VERBS.iter().find(|verb| !verbs().any(|it| it == "*" || it == **verb)) {
            let all = VERBS.join(", ");
            bail!(InvalidRequest(format!(
                "ClusterRole {name} may not {verb} anything; give it {all} on each kind to deliver"
            )));
        }
        Ok(Some(asked.clone()))
    }

    /// Gives the account these rights, and takes any others back.
    pub async fn give(&self, member: &Member, limit: Option<&LimitedAccess>) -> anyhow::Result<()> {
        let Self { name, account, upkeep } = self;
        let subject = json!({"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name});
        let probes = json!({"nonResourceURLs": ["*"], "verbs": ["get"]});
        let own_binding = Object::cluster_role_binding(name, name, subject.clone());
        let Some(limit) = limit else {
            // Any kind may be delivered, roles included.
            let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, probes]);
            own_binding.ensure(&member.client).await?;
            Object::cluster_role(name, everything).ensure(&member.client).await?;
            return self.unbind(member, None).await;
        };
        // Enough to tell whether the cluster is ready, which one it is, and what room it has.
        let rules = json!([
            {"nonResourceURLs": ["/readyz", "/version", "/api", "/api/*", "/apis", "/apis/*"], "verbs": ["get"]},
            rule("", &["namespaces"], &["kube-system"], &["get"]),
            rule("", &["nodes"], &[], &["get", "list", "watch"]),
        ]);
        let own_role = json!({"metadata": {"annotations": {ACCESS: limit.encode()}}, "rules": rules});
        let mut objects = vec![
            own_binding,
            Object::role(&self.upkeep_role(), upkeep.clone()),
            Object::role_binding(&self.upkeep_role(), subject.clone()),
        ];
        let role = json!({"apiGroup": Resource::ROLES.group, "kind": "ClusterRole", "name": limit.cluster_role});
        for (resource, key) in self.deliveries(limit) {
            if resource.namespaced
                && read(member, &Resource::NAMESPACES, &Key::cluster(&key.namespace)).await?.is_none()
            {
                let namespace = json!({"metadata": {"name": key.namespace}});
                let created = member.client.create::<Value>(&Resource::NAMESPACES, "", &namespace).await;
                created.with_context(|| format!("cannot create namespace {}", key.namespace))?;
            }
            objects.push(Object::new(resource, &key, json!({"roleRef": role, "subjects": [subject]})));
        }
        objects.push(Object::new(Resource::CLUSTER_ROLES, &Key::cluster(name), own_role));
        self.unbind(member, Some(limit)).await?;
        for object in objects {
            object.ensure(&member.client).await?;
        }
        Ok(())
    }

    pub async fn revoke(&self, member: &Member) -> anyhow::Result<()> {
        self.unbind(member, None).await?;
        member.delete(&Resource::CLUSTER_ROLES, &Key::cluster(&self.name)).await?;
        member.delete(&Resource::CLUSTER_ROLE_BINDINGS, &Key::cluster(&self.name)).await
    }

    /// Deletes what only another limit than `kept` needs. A binding's role cannot be changed.
    async fn unbind(&self, member: &Member, kept: Option<&LimitedAccess>) -> anyhow::Result<()> {
        let named = Scope::all().fields(format!("metadata.name={}", self.delivery_name()));
        for resource in [Resource::ROLE_BINDINGS, Resource::CLUSTER_ROLE_BINDINGS] {
            let bindings = member.client.list::<Value>(&resource, &named).await;
            for binding in bindings.with_context(|| format!("cannot list {}", resource.plural))? {
                let found = (resource.clone(), Key::of(&binding));
                let is_kept = |it: &LimitedAccess| {
                    binding["roleRef"]["name"] == it.cluster_role && self.deliveries(it).contains(&found)
                };
                if !kept.is_some_and(is_kept) {
                    member.delete(&resource, &found.1).await?;
                }
            }
        }
        if kept.is_none() {
            member.delete(&Resource::ROLE_BINDINGS, &self.upkeep_role()).await?;
            member.delete(&Resource::ROLES, &self.upkeep_role()).await?;
        }
        Ok(())
    }

    /// The bindings to the role that the member's owner has chosen.
    fn deliveries(&self, limit: &LimitedAccess) -> Vec<(Resource, Key)> {
        let name = self.delivery_name();
        match limit.namespaces.is_empty() {
            true => vec![(Resource::CLUSTER_ROLE_BINDINGS, Key::cluster(name))],
            false => limit.namespaces.iter().map(|it| (Resource::ROLE_BINDINGS, Key::new(it, &name))).collect(),
        }
    }

    fn delivery_name(&self) -> String {
        format!("{}:delivery", self.name)
    }

    fn upkeep_role(&self) -> Key {
        Key::new(&self.account.namespace, &self.name)
    }
}

async fn read(member: &Member, resource: &Resource, key: &Key) -> anyhow::Result<Option<Value>> {
    member.client.get(resource, key).await.with_context(|| format!("cannot read {} {key}", resource.kind))
}

/// Such as `full rights`.
pub fn describe(limit: Option<&LimitedAccess>) -> String {
    limit.map_or_else(|| "full rights".to_owned(), ToString::to_string)
}

/// How the rights of `account` differ from those that it was given, as the rest of a sentence about it.
pub async fn mismatch(account: &Client, limit: Option<&LimitedAccess>) -> Result<Option<String>, Error> {
    let Some(limit) = limit else {
        let may = account.may(Action::everything_in("")).await?;
        return Ok((!may).then(|| "may not do everything there, so some objects cannot be delivered".to_owned()));
    };
    if account.may(Action::everything_in("")).await? {
        return Ok(Some(format!("should have only {limit}, but may do everything")));
    }
    let anywhere = limit.namespaces.is_empty().then_some("default");
    let mut closed = Vec::new();
    for namespace in limit.namespaces.iter().map(String::as_str).chain(anywhere) {
        if !account.may_apply_in(namespace).await? {
            closed.push(namespace);
        }
    }
    Ok((!closed.is_empty()).then(|| format!("should have {limit}, but may apply nothing in {}", closed.join(", "))))
}
