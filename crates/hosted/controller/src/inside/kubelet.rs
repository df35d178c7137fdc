//! The configuration that joining nodes give their kubelet.
//!
//! It has only fields that every supported kubelet knows, and leaves the rest to each kubelet's own defaults.

use navarch_controlplane::tenant::PKI;
use serde_json::{Value, json};

use crate::api::{PatchOperation, TenantSpec};
use crate::object::given;

/// Fails with the operation that cannot be applied, and why.
pub fn configuration(spec: &TenantSpec) -> Result<Value, String> {
    let (kubelet, network) = (&spec.kubernetes.kubelet, &spec.network_profile);
    let mut document = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": format!("{PKI}/ca.crt")},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": given(&kubelet.cgroupfs).map_or("systemd", String::as_str),
        "clusterDNS": network.dns_ips(),
        "clusterDomain": network.cluster_domain,
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
    });
    for operation in &kubelet.configuration_json_patches {
        apply(&mut document, operation)
            .map_err(|cause| format!("cannot {} {:?}: {cause}", operation.op, operation.path))?;
    }
    Ok(document)
}

/// A patch may be written for a document with every default spelt out. So a field that is left to its default can be
/// replaced and removed, and fields can be added below it.
fn apply(document: &mut Value, operation: &PatchOperation) -> Result<(), String> {
    let PatchOperation { op, path, from, value } = operation;
    if !path.starts_with('/') {
        return Err("a path starts with /".to_owned());
    }
    let op = match (op.as_str(), document.pointer(path)) {
        ("remove", None) => return Ok(()),
        ("add" | "replace", None) => {
            add_parents(document, path);
            "add"
        }
        (op, _) => op,
    };
    let patch =
        serde_json::from_value::<json_patch::Patch>(json!([{"op": op, "path": path, "from": from, "value": value}]));
    json_patch::patch(document, &patch.map_err(|error| error.to_string())?).map_err(|error| error.kind.to_string())
}

fn add_parents(document: &mut Value, path: &str) {
    let steps: Vec<_> = path.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
    let mut parent = document;
    for (step, next) in steps.iter().zip(steps.iter().skip(1)) {
        let Some(fields) = parent.as_object_mut() else { return };
        parent = fields.entry(step).or_insert_with(|| if next == "-" || next == "0" { json!([]) } else { json!({}) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(patches: &str, field: &str, expected: &str) {
        let spec = serde_saphyr::from_str(&format!("kubernetes: {{kubelet: {{configurationJSONPatches: {patches}}}}}"));
        let patched = configuration(&spec.unwrap()).map(|document| document[field].to_string());
        assert_eq!(patched.unwrap_or_else(|fault| fault), expected);
    }

    #[test]
    fn patches_apply_last_and_in_order() {
        check("[]", "clusterDNS", r#"["10.96.0.10"]"#);
        check(
            "[{op: add, path: /clusterDNS/-, value: a}, {op: remove, path: /clusterDNS/0}]",
            "clusterDNS",
            r#"["a"]"#,
        );
        check("[{op: copy, from: /healthzPort, path: /port}]", "port", "10248");
    }

    #[test]
    fn a_field_that_is_left_to_its_default_can_be_patched() {
        check("[{op: replace, path: /maxPods, value: 50}]", "maxPods", "50");
        check("[{op: remove, path: /crashLoopBackOff}]", "crashLoopBackOff", "null");
        check("[{op: add, path: /featureGates/A, value: true}]", "featureGates", r#"{"A":true}"#);
    }

    #[test]
    fn a_patch_that_cannot_apply_is_named() {
        check("[{op: add, path: maxPods, value: 1}]", "", r#"cannot add "maxPods": a path starts with /"#);
        check("[{op: add, path: /kind/a/b, value: 1}]", "", r#"cannot add "/kind/a/b": path is invalid"#);
        check("[{op: test, path: /healthzPort, value: 1}]", "", r#"cannot test "/healthzPort": value did not match"#);
    }
}
