//! A hub's Works in either form, and the setting that chooses the form.

use navarch_api::keys::{annotation::SHARE_WORKS, namespace::SYSTEM};
use navarch_api::{Key, names};
use navarch_membership::works::{self, Wanted};
use serde_json::{Value, json};

use super::{Api, block_on};

impl Api {
    pub fn works(&self, wanted: Wanted) -> anyhow::Result<Vec<Value>> {
        Ok(block_on(works::list(&self.client, wanted))?.iter().map(|work| json!(work)).collect())
    }

    /// Null if there is none.
    pub fn work(&self, cluster: &str, name: &str) -> anyhow::Result<Value> {
        let is_its = |work: &Value| work["metadata"]["namespace"] == names::execution_namespace(cluster);
        Ok(self.works(Wanted::Named(name))?.into_iter().find(is_its).unwrap_or_default())
    }

    pub fn try_delete_work(&self, cluster: &str, name: &str) -> anyhow::Result<()> {
        let work = self.work(cluster, name)?;
        let Some(uid) = work["metadata"]["uid"].as_str() else { return Ok(()) };
        Ok(block_on(works::delete(&self.client, &Key::of(&work), uid))?)
    }

    pub fn try_share_works(&self, setting: &str) -> anyhow::Result<Value> {
        self.try_patch("namespace", SYSTEM, json!({"metadata": {"annotations": {SHARE_WORKS: setting}}}))
    }

    /// Gives the hub the setting that `NAVARCH_TEST_SHARE_WORKS` names, if any.
    pub fn share_works_as_asked(&self) {
        if let Ok(setting) = std::env::var("NAVARCH_TEST_SHARE_WORKS") {
            self.try_share_works(&setting).unwrap();
        }
    }
}
