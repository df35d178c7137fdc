//! A certificate request as the hub reads it: what it asks for, or why it is denied whatever the hub holds.

use navarch_api::cluster::Cluster;
use navarch_api::names;
use navarch_pki::Request;
use serde_json::Value;

use super::identity::{AGENTS, Identity, USER_PREFIX};
use super::request::{ClusterDescription, DESCRIPTION_ANNOTATION, RBAC_GENERATOR, SIGNER, USAGES};
use crate::objects::base64_text;

#[derive(Debug, PartialEq)]
pub enum AgentCsr {
    /// The first certificate of this Cluster's agent.
    Register(Box<Cluster>),
    /// A further certificate, for the agent that asks.
    Renew(Identity),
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
    #[error("another cluster already has the name {0}; choose another name, or remove that one")]
    NameTaken(String),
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
        let identity = Identity::held_by(&request.holder).ok_or(Denial::Subject)?;
        let requester_is_in = |group: &str| texts(&spec["groups"]).any(|it| it == group);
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
