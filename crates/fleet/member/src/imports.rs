//! Gives the copy of a ServiceImport the address that its derived Service has in this member, for `clusterset.local`.
//!
//! The address becomes part of the manifest. So it is no drift, and is put back like any other field.

use navarch_api::service::clusterset::{derived_name, import_of};
use navarch_api::{Gvk, Key, ObjectRef, kinds, names};
use navarch_runtime::{Error, Resource};
use serde_json::Value;

use crate::Member;

impl Member {
    /// Returns whether there is an import among them, whose manifest can change within a generation.
    pub(crate) async fn add_import_addresses(&self, manifests: &mut [Value]) -> Result<bool, Error> {
        let mut has_import = false;
        for manifest in manifests.iter_mut().filter(|it| it["kind"] == kinds::SERVICE_IMPORT.kind) {
            has_import = true;
            let addresses = match self.import_addresses(manifest).await {
                // The apply says so, if it is the import that is out of reach.
                Err(error) if error.lacks_right() || error.is_not_found() => None,
                found => found?,
            };
            if let Some((addresses, spec)) = addresses.zip(manifest.get_mut("spec").and_then(Value::as_object_mut)) {
                spec.insert("ips".into(), addresses);
            }
        }
        Ok(has_import)
    }

    async fn import_addresses(&self, manifest: &Value) -> Result<Option<Value>, Error> {
        let import = ObjectRef::of(manifest);
        let Some(name) = derived_name(&import.name).filter(|_| kinds::SERVICE_IMPORT.includes(&import)) else {
            return Ok(None);
        };
        // A takeover writes nothing to the members, so Karmada's copy gets its address after its first change.
        let copies = self.objects.watch(&Gvk::of(manifest), &import.namespace).await?;
        if copies.and_then(|cache| cache.get(&import.key())).is_some_and(|copy| copy.inherited) {
            return Ok(None);
        }
        let services = self.objects.watch(&Gvk::new("v1", "Service"), &import.namespace).await?;
        let Some(service) = services.and_then(|cache| cache.get(&Key::new(&import.namespace, name))) else {
            return Ok(None);
        };
        let spec = service.value()["spec"].take();
        // One with a selector is not derived, and only has the name.
        let has_address = spec["selector"].is_null() && spec["clusterIP"] != "None" && spec["clusterIPs"].is_array();
        Ok(has_address.then(|| spec["clusterIPs"].clone()))
    }
}

/// The name of the delivery whose manifest depends on this object.
pub fn dependent_import(resource: &Resource, key: &Key) -> Option<String> {
    let import = (*resource == Resource::SERVICES).then(|| import_of(key))??;
    Some(names::work_name(kinds::SERVICE_IMPORT.kind, &import.namespace, &import.name))
}
