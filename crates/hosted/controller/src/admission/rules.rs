//! What can be said of a TenantControlPlane without asking a cluster: its defaults, its faults, and what is dubious.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::IpAddr;

use ipnet::IpNet;
use navarch_api::names::{is_dns_label, is_dns_subdomain};
use navarch_api::validate::Fault;
use serde_json::{Value, json};

use crate::api::{NetworkProfile, TenantControlPlane, TenantSpec};
use crate::datastore::{EVENTS, Storage};
use crate::inside::kubelet;
use crate::membership::JOIN;
use crate::names::annotation::SLEEP_AFTER;
use crate::object::{given, without_nulls};
use crate::sleep;
use crate::tenant::split_hostname;
use crate::version::Version;

/// A merge patch of the spec. The controller assumes the same values where they are missing.
pub fn defaults(spec: &TenantSpec, default_store: &str) -> Value {
    let network = &spec.network_profile;
    without_nulls(json!({
        "dataStore": (spec.data_store.is_empty() && !default_store.is_empty()).then_some(default_store),
        "networkProfile": {
            "serviceCidrs": network.service_cidrs.is_empty().then(|| network.service_ranges()),
            "podCidrs": network.pod_cidrs.is_empty().then(|| network.pod_ranges()),
            "dnsServiceIPs": given(&network.dns_ips()),
        },
    }))
}

pub fn fault(field: impl Into<String>, problem: impl Display) -> Fault {
    Fault { field: field.into(), problem: problem.to_string() }
}

pub fn faults(tenant: &TenantControlPlane, old: Option<&TenantControlPlane>) -> Vec<Fault> {
    let (spec, mut faults) = (&tenant.spec, Vec::new());
    if old.is_none() && !(is_dns_label(tenant.name()) && tenant.name().starts_with(|c: char| c.is_ascii_lowercase())) {
        let problem =
            "it names a Service, so write at most 63 lowercase letters, digits and hyphens, starting with a letter";
        faults.push(fault("metadata.name", problem));
    }
    faults.extend(version(tenant, old).map(|problem| fault("spec.kubernetes.version", problem)));
    let patches = kubelet::configuration(spec).err();
    faults.extend(patches.map(|problem| fault("spec.kubernetes.kubelet.configurationJSONPatches", problem)));
    faults.extend(
        Storage::check_names(&spec.data_store_schema, &spec.data_store_username).err().map(|it| fault("spec", it)),
    );
    faults.extend(overrides(spec));
    faults.extend(old.into_iter().flat_map(|old| stranded(spec, old)));
    faults.extend(old.into_iter().flat_map(|old| renamed_storage(spec, &old.spec, old)));
    faults.extend(addresses(spec));
    faults.extend(ranges(&spec.network_profile));
    let new_limit =
        tenant.annotation(SLEEP_AFTER).filter(|new| old.and_then(|old| old.annotation(SLEEP_AFTER)) != Some(*new));
    let problem = new_limit.and_then(|text| sleep::parse_limit(text).err());
    faults.extend(problem.map(|problem| fault(format!("metadata.annotations[{SLEEP_AFTER}]"), problem)));
    faults
}

/// The step must be safe from the version that was asked for before, and from the one that runs.
fn version(tenant: &TenantControlPlane, old: Option<&TenantControlPlane>) -> Option<String> {
    let wanted = &tenant.spec.kubernetes.version;
    let mut earlier = Vec::new();
    if let Some(old) = old {
        if old.spec.kubernetes.version == *wanted {
            return None;
        }
        earlier = vec![&old.spec.kubernetes.version, &old.status.kubernetes_resources.version.version];
    }
    let check_steps = |next: Version| earlier.iter().try_fold(next, |next, earlier| next.follows(earlier));
    wanted.parse().and_then(check_steps).err().map(|refusal| refusal.to_string())
}

fn overrides(spec: &TenantSpec) -> Vec<Fault> {
    let (mut seen, mut faults) = (BTreeSet::new(), Vec::new());
    for (index, item) in spec.data_store_overrides.iter().enumerate() {
        let field = |name| format!("spec.dataStoreOverrides[{index}].{name}");
        let is_resource =
            |(group, plural): (&str, &str)| (group.is_empty() || is_dns_subdomain(group)) && is_dns_label(plural);
        if !item.resource.split_once('/').is_some_and(is_resource) {
            faults.push(fault(field("resource"), "write GROUP/RESOURCE, such as /events or apps/deployments"));
        } else if !seen.insert(&item.resource) {
            faults.push(fault(field("resource"), format!("{} is listed twice", item.resource)));
        }
        if item.data_store.is_empty() {
            faults.push(fault(field("dataStore"), "name a DataStore"));
        }
    }
    faults
}

/// The storage of the tenant `live` keeps the names that it was set up with, so a spec may newly give only those.
pub fn renamed_storage(spec: &TenantSpec, old: &TenantSpec, live: &TenantControlPlane) -> Vec<Fault> {
    let setup = &live.status.storage.setup;
    let names = [
        ("spec.dataStoreSchema", &spec.data_store_schema, &old.data_store_schema, &setup.schema),
        ("spec.dataStoreUsername", &spec.data_store_username, &old.data_store_username, &setup.user),
    ];
    let mut faults = Vec::new();
    for (field, wanted, before, in_use) in names {
        if !wanted.is_empty() && wanted != before && !in_use.is_empty() && wanted != in_use {
            let problem =
                format!("cannot be changed, as the storage is set up with {in_use:?}; write that, or leave it out");
            faults.push(fault(field, problem));
        }
    }
    faults
}

/// An override says where the API server looks, and moves nothing. So once a tenant has had pods, a change would hide
/// objects, and a later move would delete them.
fn stranded(spec: &TenantSpec, old: &TenantControlPlane) -> Vec<Fault> {
    let (storage, resources) = (&old.status.storage, &old.status.kubernetes_resources);
    if resources.deployment.name.is_empty() && resources.version.version.is_empty() {
        return Vec::new();
    }
    let home = &storage.data_store_name;
    let override_of = |spec: &TenantSpec, resource: &str| {
        spec.data_store_overrides.iter().find(|it| it.resource == resource).map(|it| it.data_store.clone())
    };
    let entries = spec.data_store_overrides.iter().chain(&old.spec.data_store_overrides);
    let mut faults = Vec::new();
    for resource in BTreeSet::from_iter(entries.map(|it| it.resource.as_str())) {
        let (before, after) = (override_of(&old.spec, resource), override_of(spec, resource));
        let (from, to) = (before.as_ref().unwrap_or(home), after.as_ref().unwrap_or(home));
        // A move is about to take the objects away from the DataStore that the new entry names.
        let is_overtaken = storage.transfer.is_some() && before.is_none();
        if resource != EVENTS && (from != to || is_overtaken) {
            let problem = format!(
                "the objects of {resource} are in DataStore {from}, and would not follow this change; leave that \
                 resource as it was, or create a new tenant with the overrides that you want"
            );
            faults.push(fault("spec.dataStoreOverrides", problem));
        }
    }
    faults
}

fn addresses(spec: &TenantSpec) -> Vec<Fault> {
    let (network, plane, mut faults) = (&spec.network_profile, &spec.control_plane, Vec::new());
    let mut check = |field: &str, text: &str, is_good: fn(&str) -> bool, wanted: &str| {
        if !is_good(text) {
            faults.push(fault(format!("spec.{field}"), format!("{text:?} is not {wanted}")));
        }
    };
    let is_host = |text: &str| is_ip(text) || is_dns_subdomain(text);
    check("networkProfile.clusterDomain", &network.cluster_domain, is_dns_subdomain, "a DNS name");
    if let Some(address) = given(&network.address) {
        check("networkProfile.address", address, is_host, "an IP address or a DNS name");
    }
    if let Some(address) = given(&network.advertise_address) {
        check("networkProfile.advertiseAddress", address, is_ip, "an IP address");
    }
    for (index, name) in network.cert_sans.iter().enumerate() {
        let is_name = |text: &str| is_ip(text) || is_dns_subdomain(text.strip_prefix("*.").unwrap_or(text));
        check(&format!("networkProfile.certSANs[{index}]"), name, is_name, "an IP address or a DNS name");
    }
    for (index, range) in network.load_balancer_source_ranges.iter().enumerate() {
        check(&format!("networkProfile.loadBalancerSourceRanges[{index}]"), range, is_range, "a CIDR");
    }
    let hostnames = [
        ("ingress", plane.ingress.as_ref().map(|it| &it.hostname)),
        ("gateway", plane.gateway.as_ref().map(|it| &it.hostname)),
    ];
    for (field, hostname) in hostnames {
        if let Some(hostname) = hostname.and_then(given) {
            let is_hostname = |text: &str| is_dns_subdomain(split_hostname(text).0);
            check(
                &format!("controlPlane.{field}.hostname"),
                hostname,
                is_hostname,
                "a DNS name with an optional :port",
            );
        }
    }
    faults
}

fn ranges(network: &NetworkProfile) -> Vec<Fault> {
    let mut faults = Vec::new();
    let kinds = [
        ("serviceCidr", &network.service_cidr, &network.service_cidrs),
        ("podCidr", &network.pod_cidr, &network.pod_cidrs),
    ];
    for (field, singular, plural) in kinds {
        let listed = plural.iter().enumerate().map(|(index, range)| (format!("{field}s[{index}]"), range));
        for (field, range) in given(singular).map(|range| (field.to_owned(), range)).into_iter().chain(listed) {
            if !is_range(range) {
                faults.push(fault(
                    format!("spec.networkProfile.{field}"),
                    format!("{range:?} is not a CIDR such as 10.96.0.0/16"),
                ));
            }
        }
    }
    let services: Vec<IpNet> = network.service_ranges().iter().filter_map(|range| range.parse().ok()).collect();
    for (index, address) in network.dns_service_ips.iter().enumerate() {
        if !address.parse::<IpAddr>().is_ok_and(|ip| services.iter().any(|range| range.contains(&ip))) {
            let problem = format!("{address:?} is not an address in {}", network.service_ranges().join(" or "));
            faults.push(fault(format!("spec.networkProfile.dnsServiceIPs[{index}]"), problem));
        }
    }
    faults
}

pub fn warnings(spec: &TenantSpec) -> Vec<String> {
    let (plane, network, usual) = (&spec.control_plane, &spec.network_profile, NetworkProfile::default());
    let is_overruled = |singular: &String, usual, plural: &Vec<String>| {
        given(singular).is_some_and(|it| it != usual && !plural.is_empty() && !plural.contains(it))
    };
    let mut hostnames = plane.ingress.iter().map(|it| &it.hostname).chain(plane.gateway.iter().map(|it| &it.hostname));
    let warnings = [
        (
            plane.deployment.resources.kine.is_some() || !plane.deployment.extra_args.kine.is_empty(),
            "spec.controlPlane.deployment: the settings for kine have no effect, since only etcd DataStores are supported",
        ),
        (
            hostnames.any(String::is_empty),
            "spec.controlPlane: an Ingress or TLSRoute is not written until it has a hostname",
        ),
        (
            is_overruled(&network.service_cidr, &usual.service_cidr, &network.service_cidrs),
            "spec.networkProfile.serviceCidr has no effect while serviceCidrs is set",
        ),
        (
            is_overruled(&network.pod_cidr, &usual.pod_cidr, &network.pod_cidrs),
            "spec.networkProfile.podCidr has no effect while podCidrs is set",
        ),
    ];
    let too_new = crate::version::warning(&spec.kubernetes.version).map(|it| format!("spec.kubernetes.version: {it}"));
    warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()).chain(too_new).collect()
}

pub fn sleep_warning(tenant: &TenantControlPlane) -> Option<String> {
    let is_ignored = tenant.annotation(SLEEP_AFTER).is_some() && tenant.label(JOIN) == Some("true");
    is_ignored
        .then(|| format!("{SLEEP_AFTER} has no effect while the tenant has the label {JOIN}: a member never sleeps"))
}

fn is_ip(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok()
}

fn is_range(text: &str) -> bool {
    text.parse::<IpNet>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(change: &str) -> TenantControlPlane {
        let mut tenant = json!({"metadata": {"name": "eu"}, "spec": {"kubernetes": {"version": "v1.33.0"}}});
        json_patch::merge(&mut tenant, &serde_saphyr::from_str(change).unwrap());
        serde_json::from_value(tenant).unwrap()
    }

    /// `expected` is the last word of each field at fault.
    #[track_caller]
    fn check(old: Option<&str>, new: &str, expected: &str) {
        let faults = faults(&tenant(new), old.map(tenant).as_ref());
        assert_eq!(Vec::from_iter(faults.iter().filter_map(|it| it.field.rsplit('.').next())).join(" "), expected);
    }

    #[test]
    fn names_addresses_and_ranges_must_be_well_formed() {
        check(None, "spec: {networkProfile: {address: lb.example, certSANs: ['*.a.example', '::1']}}", "");
        check(None, "metadata: {name: 1eu}", "name");
        check(
            None,
            "spec: {networkProfile: {advertiseAddress: a.example, certSANs: [a, 'b c']}}",
            "advertiseAddress certSANs[1]",
        );
        check(
            None,
            "spec: {networkProfile: {podCidrs: [10.0.0.0/33], dnsServiceIPs: [10.97.0.10]}}",
            "podCidrs[0] dnsServiceIPs[0]",
        );
        check(None, "spec: {controlPlane: {ingress: {hostname: 'a.example:99999'}}}", "hostname");
        check(
            None,
            "spec: {dataStoreOverrides: [{resource: /events, dataStore: a}, {resource: /events}]}",
            "resource dataStore",
        );
        check(None, "spec: {dataStoreOverrides: [{resource: '/a#https://b', dataStore: a}]}", "resource");
    }

    #[test]
    fn a_second_upgrade_waits_for_the_first() {
        let upgrading = "status: {kubernetesResources: {version: {version: v1.32.0}}}";
        check(Some("{}"), "spec: {kubernetes: {version: v1.34.0}}", "");
        check(Some("{}"), "spec: {kubernetes: {version: v1.32.0}}", "version");
        check(Some(upgrading), "spec: {kubernetes: {version: v1.34.0}}", "version");
        check(Some(upgrading), "spec: {kubernetes: {version: v1.33.1}}", "");
    }

    #[test]
    fn an_override_may_change_only_if_no_object_is_left_behind() {
        let ran = "{storage: {dataStoreName: home}, kubernetesResources: {deployment: {name: eu}}}";
        let moving = &ran
            .replace("home", "home, navarch.io/transfer: {target: a, phase: Frozen, since: '2026-01-01T00:00:00Z'}");
        let cases = [
            (moving.as_str(), "/secrets=home", "", ""),
            (moving, "/secrets=a", "", "dataStoreOverrides"),
            (moving, "", "/secrets=home", "dataStoreOverrides"),
            ("{}", "/secrets=a", "/secrets=b", ""),
            (ran, "/secrets=a /pods=b", "/pods=b /secrets=a", ""),
            (ran, "", "/events=a", ""),
            (ran, "/secrets=home", "", ""),
            (ran, "", "/secrets=a", "dataStoreOverrides"),
            (ran, "/secrets=a", "", "dataStoreOverrides"),
            (ran, "/secrets=a", "/secrets=b", "dataStoreOverrides"),
        ];
        let spec = |entries: &str| {
            let entries = entries.split(' ').filter_map(|entry| entry.split_once('='));
            let entries = entries.map(|(resource, store)| json!({"resource": resource, "dataStore": store}));
            json!({"dataStoreOverrides": Vec::from_iter(entries)})
        };
        for (status, old, new, expected) in cases {
            let old = format!("{{spec: {}, status: {status}}}", spec(old));
            check(Some(&old), &format!("spec: {}", spec(new)), expected);
        }
    }

    #[test]
    fn storage_keeps_the_names_that_it_was_set_up_with() {
        let set_up = "status: {storage: {setup: {schema: a, user: b}}}";
        let (same, other) =
            ("spec: {dataStoreSchema: a, dataStoreUsername: b}", "spec: {dataStoreSchema: c, dataStoreUsername: c}");
        check(Some(set_up), other, "dataStoreSchema dataStoreUsername");
        check(Some(set_up), same, "");
        check(Some(set_up), "{}", "");
        check(Some("{}"), other, "");
        check(Some(&format!("{{{set_up}, {other}}}")), other, "");
    }

    #[test]
    fn each_service_range_gets_a_dns_address() {
        let spec =
            tenant("spec: {networkProfile: {serviceCidrs: ['fd00::/108', 10.0.0.0/24], podCidr: 10.1.0.0/16}}").spec;
        let network = json!({"podCidrs": ["10.1.0.0/16"], "dnsServiceIPs": ["10.0.0.10", "fd00::10"]});
        assert_eq!(defaults(&spec, "main"), json!({"dataStore": "main", "networkProfile": network}));
    }
}
