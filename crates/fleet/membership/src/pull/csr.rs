//! A certificate request as the hub reads it: what it asks for, or why it is denied whatever the hub holds.

use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::names;
use navarch_pki::{Holder, Request};
use serde_json::Value;

use super::identity::{AGENTS, Identity, USER_PREFIX};
use super::replacement;
use super::request::{ClusterDescription, DESCRIPTION_ANNOTATION, RBAC_GENERATOR, SIGNER, USAGES};
use crate::objects::base64_text;

#[derive(Debug, PartialEq)]
pub enum AgentCsr {
    /// The first certificate of this Cluster's agent.
    Register(Box<Cluster>),
    /// A further certificate, for the agent that asks.
    Renew(Identity),
    /// The same for Karmada's agent of the cluster with this name.
    RenewKarmadas(String),
}

/// What the hub is to do for a first request.
#[derive(Debug, PartialEq)]
pub enum Registration {
    Create,
    /// The Cluster has this registration already.
    Repeat,
    /// The Cluster stays, and gets this registration.
    Replace,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("this hub gives no identity with wider rights to a token; register the cluster with `navarch register`")]
    RbacGenerator,
    #[error("an agent's certificate is for client authentication alone, with no other names or extensions")]
    MoreThanAClient,
    #[error("the subject is not that of a navarch agent; register the cluster with `navarch register`")]
    Subject,
    #[error("an agent may only renew its own certificate")]
    AnotherAgent,
    #[error("the registration in the subject was not begun with this key")]
    ForeignKey,
    #[error("it does not say which cluster it is for; register the cluster with `navarch register`")]
    Undescribed,
    #[error("{0}")]
    Invalid(String),
    #[error("{0} may not register clusters; use a token that `navarch token create` makes by default")]
    NotAllowed(String),
    #[error(
        "token {0} has registered as many clusters as it may; make another with `navarch token create --uses COUNT`"
    )]
    TokenSpent(String),
    #[error("another cluster already has the name {0}; choose another name, or remove that one")]
    NameTaken(String),
    #[error("it is a member as {0}; to replace its agent, use a token from `navarch token create --replace-agent {0}`")]
    HasAgent(String),
    #[error("{0} is another cluster, and is Ready; check the kubeconfig and --cluster-name")]
    StillReady(String),
    #[error("that cluster is already a member as {0}; remove it first")]
    AlreadyMember(String),
    #[error("Cluster {0} is being removed; try again once it is gone")]
    Leaving(String),
    #[error("this registration of {0} has ended")]
    Ended(String),
}

impl AgentCsr {
    /// Reads a CertificateSigningRequest. `None` if it has been answered, or has nothing to do with agents.
    pub fn read(object: &Value) -> Option<Result<Self, Denial>> {
        let spec = &object["spec"];
        if spec["signerName"] != SIGNER || object["status"]["conditions"].as_array().is_some_and(|it| !it.is_empty()) {
            return None;
        }
        let request = Request::read(&base64_text(&spec["request"])?)?;
        let holder = &request.holder;
        let is_for_an_agent = holder.user.starts_with(USER_PREFIX)
            || holder.groups.iter().any(|group| group.starts_with(USER_PREFIX) || group == AGENTS);
        if !is_for_an_agent {
            return None;
        }
        Some(Self::validate(object, &request))
    }

    fn validate(object: &Value, request: &Request) -> Result<Self, Denial> {
        let spec = &object["spec"];
        if request.holder.user.strip_prefix(USER_PREFIX) == Some(RBAC_GENERATOR) {
            return Err(Denial::RbacGenerator);
        }
        let is_client_usage = |usage: &str| USAGES.contains(&usage) || usage == "key encipherment";
        let usages = || texts(&spec["usages"]);
        if request.asks_for_more || !usages().all(is_client_usage) || !usages().any(|usage| usage == "client auth") {
            return Err(Denial::MoreThanAClient);
        }
        let requester_is_in = |group: &str| texts(&spec["groups"]).any(|it| it == group);
        if let Some(cluster) = karmadas_agent(&request.holder)
            && requester_is_in(AGENTS)
        {
            // A navarch agent has the same user. It must not shed the group by which its registration ends.
            let is_navarchs = texts(&spec["groups"]).any(|group| group.starts_with(USER_PREFIX));
            let is_own = spec["username"] == request.holder.user && !is_navarchs;
            return if is_own { Ok(Self::RenewKarmadas(cluster.to_owned())) } else { Err(Denial::AnotherAgent) };
        }
        let identity = Identity::held_by(&request.holder).ok_or(Denial::Subject)?;
        if requester_is_in(AGENTS) {
            let is_own = spec["username"] == identity.user() && requester_is_in(&identity.group());
            return if is_own { Ok(Self::Renew(identity)) } else { Err(Denial::AnotherAgent) };
        }
        if identity != Identity::first(&identity.cluster, &request.key_digest) {
            return Err(Denial::ForeignKey);
        }
        let description = description(object).ok_or(Denial::Undescribed)?;
        let cluster = description.cluster(&identity).map_err(|invalid| Denial::Invalid(invalid.0))?;
        Ok(Self::Register(Box::new(cluster)))
    }
}

/// The cluster whose `karmada-agent` has this subject.
fn karmadas_agent(holder: &Holder) -> Option<&str> {
    if holder.groups == [AGENTS] { holder.user.strip_prefix(USER_PREFIX) } else { None }
}

/// Whether Karmada's agent still acts for the Cluster.
pub fn has_karmadas_agent(cluster: &Cluster) -> bool {
    cluster.spec.sync_mode == ClusterSyncMode::Pull && Identity::of(cluster).is_none()
}

impl Registration {
    /// `existing` is the Cluster with the wanted name, `twin` the one with the wanted id, and `asker` the request's spec.
    pub fn decide(
        wanted: &Cluster,
        existing: Option<&Cluster>,
        twin: Option<&Cluster>,
        asker: &Value,
    ) -> Result<Self, Denial> {
        let name = wanted.name().to_owned();
        let elsewhere = twin.filter(|twin| twin.name() != name).map(|twin| twin.name().to_owned());
        let existing = match (existing, elsewhere) {
            (Some(existing), _) if existing.is_terminating() => return Err(Denial::Leaving(name)),
            (Some(existing), _) if Identity::of(existing) == Identity::of(wanted) => return Ok(Self::Repeat),
            (_, Some(other)) => return Err(Denial::AlreadyMember(other)),
            (None, None) => return Ok(Self::Create),
            (Some(existing), None) => existing,
        };
        let may_replace = texts(&asker["groups"]).any(|group| group == replacement::token_group(&name));
        let is_same_cluster = existing.spec.id == wanted.spec.id;
        match (existing.spec.sync_mode, may_replace) {
            (ClusterSyncMode::Push, _) if is_same_cluster => Err(Denial::AlreadyMember(name)),
            (ClusterSyncMode::Pull, false) if is_same_cluster => Err(Denial::HasAgent(name)),
            (ClusterSyncMode::Push, _) | (ClusterSyncMode::Pull, false) => Err(Denial::NameTaken(name)),
            // A cluster that was rebuilt has another id, and no agent that reports.
            (ClusterSyncMode::Pull, true) if is_same_cluster || !existing.is_ready() => Ok(Self::Replace),
            (ClusterSyncMode::Pull, true) => Err(Denial::StillReady(name)),
        }
    }
}

fn description(object: &Value) -> Option<ClusterDescription> {
    let json = object["metadata"]["annotations"][DESCRIPTION_ANNOTATION].as_str()?.strip_prefix("v1:")?;
    serde_json::from_str(json).ok().filter(|description: &ClusterDescription| names::is_dns_label(&description.id))
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use navarch_pki::{SigningKey, key_digest};
    use serde_json::json;

    use super::super::request::CertificateRequest;
    use super::*;

    struct Case {
        key: String,
        identity: Identity,
        object: Value,
    }

    impl Case {
        fn new(name: &str) -> Self {
            let key = SigningKey::generate().unwrap().private_pem();
            let identity = Identity::first(name, &key_digest(&key).unwrap());
            let description =
                ClusterDescription { id: "1".into(), region: "eu".into(), ..ClusterDescription::default() };
            let request = CertificateRequest {
                identity: &identity,
                key: &key,
                description: Some(&description),
                lifetime_seconds: None,
            };
            Self { object: request.object().unwrap(), key, identity }
        }

        fn subject(mut self, user: &str, groups: [&str; 2]) -> Self {
            self.object["spec"]["request"] = STANDARD.encode(Request::write(&self.key, user, groups).unwrap()).into();
            self
        }

        fn with(mut self, pointer: &str, value: Value) -> Self {
            *self.object.pointer_mut(pointer).unwrap() = value;
            self
        }

        fn asked_by(mut self, agent: &Identity) -> Self {
            self.object["spec"]["username"] = agent.user().into();
            self.object["spec"]["groups"] = json!([AGENTS, agent.group()]);
            self
        }

        fn read(&self) -> Option<Result<AgentCsr, Denial>> {
            AgentCsr::read(&self.object)
        }
    }

    #[track_caller]
    fn check(case: Case, expected: Denial) {
        assert_eq!(case.read(), Some(Err(expected)));
    }

    #[test]
    fn a_first_request_describes_a_pull_cluster_of_its_own_registration() {
        let case = Case::new("eu-1");
        let Some(Ok(AgentCsr::Register(cluster))) = case.read() else { panic!("{:?}", case.read()) };
        assert_eq!((Identity::of(&cluster), cluster.spec.region.as_str()), (Some(case.identity), "eu"));
    }

    #[test]
    fn an_agent_renews_only_its_own_registration() {
        let (case, earlier) = (Case::new("eu-1"), Case::new("eu-1").identity);
        let own = case.identity.clone();
        assert_eq!(case.asked_by(&own).read(), Some(Ok(AgentCsr::Renew(own.clone()))));
        check(Case::new("eu-1").asked_by(&earlier), Denial::AnotherAgent);
        check(Case::new("eu-2").asked_by(&own), Denial::AnotherAgent);
    }

    #[test]
    fn karmadas_agent_renews_only_its_own_subject() {
        let read = |user: &str, groups: Value| {
            let holder = Holder { user: format!("{USER_PREFIX}eu-1"), groups: vec![AGENTS.to_owned()] };
            let request = Request { holder, key_digest: String::new(), asks_for_more: false };
            let usages = ["digital signature", "key encipherment", "client auth"];
            let spec = json!({"username": format!("{USER_PREFIX}{user}"), "groups": groups, "usages": usages});
            AgentCsr::validate(&json!({"spec": spec}), &request)
        };
        assert_eq!(read("eu-1", json!([AGENTS])), Ok(AgentCsr::RenewKarmadas("eu-1".into())));
        assert_eq!(read("eu-2", json!([AGENTS])), Err(Denial::AnotherAgent));
        assert_eq!(read("eu-1", json!([AGENTS, Case::new("eu-1").identity.group()])), Err(Denial::AnotherAgent));
        assert_eq!(read("eu-1", json!(["system:bootstrappers"])), Err(Denial::Subject));
    }

    /// The cluster with the id `1` asks to be `eu`. `stored` is the mode, id and readiness of the Cluster of that name.
    #[track_caller]
    fn check_registration(stored: [&str; 3], may_replace: &str, expected: Result<Registration, fn(String) -> Denial>) {
        let Some(Ok(AgentCsr::Register(wanted))) = Case::new("eu").read() else { unreachable!() };
        let [mode, id, ready] = stored;
        let (spec, status) =
            (json!({"syncMode": mode, "id": id}), json!({"conditions": [{"type": "Ready", "status": ready}]}));
        let existing: Cluster =
            serde_json::from_value(json!({"metadata": {"name": "eu"}, "spec": spec, "status": status})).unwrap();
        let asker = json!({"groups": [replacement::token_group(may_replace)]});
        let decided = Registration::decide(&wanted, Some(&existing), (id == "1").then_some(&existing), &asker);
        assert_eq!(decided, expected.map_err(|denial| denial("eu".into())));
    }

    #[test]
    fn only_a_token_for_that_cluster_replaces_its_agent() {
        check_registration(["Pull", "1", "True"], "eu", Ok(Registration::Replace));
        check_registration(["Pull", "2", "Unknown"], "eu", Ok(Registration::Replace));
        check_registration(["Pull", "2", "True"], "eu", Err(Denial::StillReady));
        check_registration(["Pull", "1", "True"], "us", Err(Denial::HasAgent));
        check_registration(["Pull", "2", "Unknown"], "us", Err(Denial::NameTaken));
        check_registration(["Push", "1", "False"], "eu", Err(Denial::AlreadyMember));
        check_registration(["Push", "2", "False"], "eu", Err(Denial::NameTaken));
    }

    #[test]
    fn a_request_for_more_is_denied() {
        let (new, other) = (|| Case::new("eu-1"), Case::new("eu-1").identity);
        check(Case::new(RBAC_GENERATOR), Denial::RbacGenerator);
        check(new().subject(&other.user(), [AGENTS, "system:masters"]), Denial::Subject);
        check(new().subject(&other.user(), ["system:masters", &other.group()]), Denial::Subject);
        check(new().subject("system:admin", [AGENTS, "system:admin:1"]), Denial::Subject);
        check(new().subject(&other.user(), [AGENTS, &other.group()]), Denial::ForeignKey);
        check(new().with("/spec/usages", json!(["client auth", "server auth"])), Denial::MoreThanAClient);
        let described = |text: &str| new().with("/metadata/annotations", json!({DESCRIPTION_ANNOTATION: text}));
        check(described(r#"v1:{"id": "1", "apiEndpoint": "https://a.test"}"#), Denial::Undescribed);
        check(described("v1:{}"), Denial::Undescribed);
    }

    #[test]
    fn odd_names_are_denied() {
        for name in ["", "EU", "a:b", "a/b", "é", "eu-1\n", &"a".repeat(49)] {
            assert!(matches!(Case::new(name).read(), Some(Err(Denial::Invalid(_)))), "{name}");
        }
    }

    #[test]
    fn other_requests_are_left_to_others() {
        assert_eq!(Case::new("eu-1").subject("ann", ["ops", "dev"]).read(), None);
        assert_eq!(Case::new("eu-1").with("/spec/signerName", "example.com/other".into()).read(), None);
    }
}
