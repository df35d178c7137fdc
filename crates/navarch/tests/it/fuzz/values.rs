//! Values that fit on a line.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use navarch_api::cluster::Cluster;
use navarch_api::policy::failback_after;
use navarch_api::{Quantity, Time};
use navarch_membership::account_token::{self, AccountToken};
use navarch_membership::pull::token::Token;
use navarch_membership::pull::{HubAddress, Pin};
use navarch_planner::{AllowedClusters, NotAllowed, Revision, Share, Skips};
use navarch_xds::rules::{self, Kind};
use serde_json::{Value, from_value, json};

use super::{fuzz, mutate};
use crate::harness::yaml;

#[path = "../../../src/duration.rs"]
mod duration;

fn cluster() -> Cluster {
    from_value(
        json!({"metadata": {"name": "eu", "labels": {"env": "prod", "cores": "8"}}, "spec": {"syncMode": "Push"}}),
    )
    .unwrap()
}

#[test]
fn a_quantity_prints_as_what_it_was_read_as() {
    let seeds = ["250m", "1.5Gi", "-12e6", "+.5E-3", "9223372036854775807n", "8Ei", "100"];
    fuzz(
        20_000,
        |random| mutate::text(random, &seeds),
        |text| {
            let Ok(quantity) = text.parse::<Quantity>() else { return false };
            assert_eq!(quantity.to_string().parse(), Ok(quantity));
            assert_eq!(quantity.milli().signum(), quantity.value().signum());
            assert_eq!((quantity * i64::MAX + quantity).is_negative(), quantity.is_negative());
            assert!((quantity - quantity).is_zero() && quantity.as_f64().is_finite());
            true
        },
    );
}

#[test]
fn an_image_override_changes_only_its_own_part() {
    let digest = format!("registry.test:5000/team/app:v1@sha256:{}", "ab".repeat(32));
    let seeds = ["nginx", "nginx:1.29", "localhost/a_b/c--d:latest", "[::1]:5000/app", &digest];
    let (cluster, image) = (cluster(), "/spec/containers/0/image");
    let edited = |reference: &str, component: &str, operator: &str, value: &str| {
        let overriders = json!({"imageOverrider": [{"component": component, "operator": operator, "value": value}]});
        let policy = json!({"metadata": {"name": "a"}, "spec": {"overrideRules": [{"overriders": overriders}]}});
        let spec = json!({"containers": [{"name": "a", "image": reference}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        let revision = Revision { template: &pod, overrides: &[from_value(policy).unwrap()] };
        let rendered = navarch_planner::render(&revision, &cluster, Share::Whole).ok()?;
        Some(rendered.manifest.pointer(image)?.as_str()?.to_owned())
    };
    fuzz(
        3000,
        |random| (mutate::text(random, &seeds), mutate::text(random, &["v2", "-${cluster.name}"])),
        |(reference, value)| {
            for component in ["Registry", "Repository", "Tag"] {
                edited(reference, component, "add", value);
            }
            let Some(tagged) = edited(reference, "Tag", "replace", "fuzzed").filter(|it| it != reference) else {
                return false;
            };
            let name = tagged.strip_suffix(":fuzzed").unwrap();
            let rest = reference.strip_prefix(name).unwrap();
            assert!(rest.is_empty() || rest.starts_with([':', '@']) && !rest.contains('/'), "{tagged}");
            assert_eq!(edited(reference, "Registry", "add", "").as_ref(), Some(reference));
            true
        },
    );
}

#[test]
fn a_selector_that_cannot_be_read_allows_nothing_new_and_removes_nothing() {
    let (seeds, cluster) = (["env=prod,cores>4", "env in (prod, test),!gpu", "a.b/c notin (x),env!=,cores"], cluster());
    fuzz(
        10_000,
        |random| mutate::text(random, &seeds),
        |text| {
            let allowed = AllowedClusters::parse(Some(text));
            let verdict = allowed.check(&cluster);
            assert_eq!(allowed.keeps(&cluster), !matches!(verdict, Err(NotAllowed::Outside { .. })));
            !matches!(verdict, Err(NotAllowed::Unreadable { .. }))
        },
    );
}

#[test]
fn the_lists_of_what_to_skip_are_read_or_refused() {
    let apis = ["apps/v1/Deployment,StatefulSet;v1/Secret", "batch;networking.k8s.io/v1"];
    fuzz(
        1000,
        |random| (mutate::text(random, &apis), mutate::text(random, &["kube-.*"])),
        |(apis, namespaces)| {
            Skips::new(apis, &[namespaces]).inspect(|skips| drop(skips.namespace("kube-system"))).is_ok()
        },
    );
}

#[test]
fn durations_are_never_negative_and_times_survive_being_stored() {
    fuzz(
        10_000,
        |random| mutate::text(random, &["30s", "1h30m", "1.5h", "PT5M", "87600h"]),
        |text| {
            let flag = duration::parse(text).ok();
            assert_eq!(flag, failback_after(text).map(|delay| delay.try_into().unwrap()));
            assert_eq!(duration::positive(text).ok(), flag.filter(|it| !it.is_zero()));
            assert!(duration::lifetime(text).is_err() || flag.unwrap().as_secs() >= 60);
            flag.is_some()
        },
    );
    let times = ["2025-01-31T12:00:00Z", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00.123456789+05:30"];
    fuzz(
        10_000,
        |random| mutate::text(random, &times),
        |text| {
            let Ok(Time(instant)) = from_value(json!(text)) else { return false };
            assert_eq!(from_value::<Time>(json!(Time::from(instant))).unwrap(), Time::from(instant));
            true
        },
    );
}

/// They are only parsed. Nothing dials them.
#[test]
fn addresses_tokens_and_pins_are_read_or_refused() {
    let pin = format!("sha256:{}", "ab".repeat(32));
    let seeds = ["hub.test:6443", "https://[::1]:6443/", "abcdef.0123456789abcdef", &pin];
    fuzz(
        10_000,
        |random| mutate::text(random, &seeds),
        |text| {
            let hub = text.parse::<HubAddress>().inspect(|hub| assert!(hub.url().starts_with("https://")));
            let etcd =
                text.parse::<navarch_etcd::Address>().inspect(|etcd| assert!(!etcd.to_string().contains([',', '/'])));
            [hub.is_ok(), etcd.is_ok(), text.parse::<Token>().is_ok(), text.parse::<Pin>().is_ok()].contains(&true)
        },
    );
}

#[test]
fn a_members_token_is_renewed_before_it_ends_whatever_its_secret_says() {
    let stored = json!([{"sub": "system:serviceaccount:a:b", "iat": 1000, "exp": 4000}, "v1:3000"]);
    fuzz(
        3000,
        |random| mutate::json(random, &stored),
        |stored| {
            let token = BASE64_STANDARD.encode(format!("a.{}.b", BASE64_URL_SAFE_NO_PAD.encode(stored[0].to_string())));
            let annotations = json!({account_token::LIFETIME_ANNOTATION: stored[1]});
            let secret = json!({"metadata": {"annotations": annotations}, "data": {"token": token}});
            let Some((token, lifetime)) = AccountToken::stored(&secret).zip(account_token::lifetime(&secret)) else {
                return false;
            };
            assert!(token.renewal(lifetime) <= token.expires.max(token.issued));
            true
        },
    );
}

pub fn routing_rules() -> [(Kind, Value); 4] {
    let matched = "{key: version, value: {regex: 'v[12]', wildcard: 'a*b*c', prefix: v}}";
    let conditions = "{scope: service, key: 'shop.Cart:1:a', priority: 1, force: true, conditions: [
        'method=Get*,List & attachments[id]=1~100,~0 => version=v2 & zone!=$consumer.zone', 'host=192.0.2.* =>']}";
    let tags =
        format!("{{key: cart, tags: [{{name: a, addresses: ['192.0.2.1:80', 192.0.2.0/24], match: [{matched}]}}]}}");
    let configs = format!(
        "{{scope: application, key: cart, configs: [{{side: provider, match: {{param: [{matched}]}}, parameters: {{weight: 400}}}},
          {{side: consumer, parameters: {{timeout: 1000, Get.retries: '2', loadbalance: consistenthash, hash.header: id}}}}]}}"
    );
    [
        (Kind::ConditionRoute, yaml(conditions)),
        (Kind::TagRoute, yaml(&tags)),
        (Kind::DynamicConfig, yaml(&configs)),
        (Kind::Mapping, yaml("{interfaceName: shop.Cart, applicationNames: [cart]}")),
    ]
}

/// Judging a rule also translates it.
#[test]
fn a_routing_rule_is_translated_or_refused_at_a_field() {
    let judge = |kind, spec: &Value| match rules::check(kind, spec) {
        Ok(verdict) => {
            assert!(verdict.faults.iter().chain(&verdict.warnings).all(|remark| remark.field.starts_with("spec")));
            verdict.faults.is_empty()
        }
        Err(cause) => {
            assert!(cause.starts_with("spec"), "{cause}");
            false
        }
    };
    for (kind, spec) in routing_rules() {
        assert!(judge(kind, &spec), "{spec}");
        fuzz(500, |random| mutate::json(random, &spec), |spec| judge(kind, spec));
    }
    let seeds = ["method=Get*,List & attachments[id]=1~100,~0 => version=v2", "arguments[0]!=a => zone=$consumer.zone"];
    fuzz(
        5000,
        |random| mutate::text(random, &seeds),
        |condition| {
            judge(Kind::ConditionRoute, &json!({"scope": "service", "key": "shop.Cart::", "conditions": [condition]}))
        },
    );
}
