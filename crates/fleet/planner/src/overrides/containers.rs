//! Applies image, command and argument overriders to the containers that a rule reaches.
//!
//! By default those are Karmada's: the ordinary containers of six kinds. What only the opt-in would reach draws a
//! warning.

use navarch_api::overrides::{CommandArgsOverrider, ImageOverrider, OverriderOperator};
use serde_json::Value;

use super::image::{self, Edit};
use super::{Cause, WarningKind, patch};
use crate::json::text;

pub(super) struct Containers<'w> {
    /// Points to the pod's spec.
    pod: &'static str,
    /// The object's kind, if Karmada does not look into it.
    foreign_kind: Option<String>,
    reaches_all: bool,
    warnings: &'w mut Vec<WarningKind>,
}

impl<'w> Containers<'w> {
    pub(super) fn of(manifest: &Value, reaches_all: bool, warnings: &'w mut Vec<WarningKind>) -> Self {
        let kind = text(&manifest["kind"]);
        let pod = match kind {
            "Pod" => "/spec",
            "CronJob" => "/spec/jobTemplate/spec/template/spec",
            _ => "/spec/template/spec",
        };
        let usual = matches!(kind, "Pod" | "ReplicaSet" | "Deployment" | "DaemonSet" | "StatefulSet" | "Job");
        Self { pod, foreign_kind: (!usual).then(|| kind.into()), reaches_all, warnings }
    }

    pub(super) fn change_image(&mut self, manifest: &mut Value, overrider: &ImageOverrider) -> Result<(), Cause> {
        let paths = match &overrider.predicate {
            Some(predicate) => vec![predicate.path.clone()],
            None => self.reach(manifest, "image", |container| container["image"].is_string()).unwrap_or_default(),
        };
        for path in paths {
            let reference = patch::string_at(manifest, &path)?;
            match image::edit(reference, overrider) {
                Edit::Changed(changed) => *reference = changed,
                Edit::InvalidTag => self.warn(WarningKind::InvalidTag { path }),
                Edit::InvalidImage => return Err(Cause::InvalidImage { path }),
            }
        }
        Ok(())
    }

    /// `field` is `command` or `args`.
    pub(super) fn change_list(
        &mut self,
        manifest: &mut Value,
        field: &str,
        overrider: &CommandArgsOverrider,
    ) -> Result<(), Cause> {
        let name = &overrider.container_name;
        let Some(paths) = self.reach(manifest, field, |container| container["name"] == *name) else {
            self.warn(WarningKind::NoSuchContainer { container: name.clone() });
            return Ok(());
        };
        for path in paths {
            let mut list = match manifest.pointer(&path) {
                Some(Value::Array(list)) => list.clone(),
                None | Some(Value::Null) if overrider.operator == OverriderOperator::Add => vec![],
                None | Some(Value::Null) => continue,
                Some(_) => return Err(Cause::NotAList { path }),
            };
            match overrider.operator {
                OverriderOperator::Add => list.extend(overrider.value.iter().map(|it| Value::from(it.as_str()))),
                OverriderOperator::Remove => list.retain(|item| !overrider.value.iter().any(|it| item == it)),
                OverriderOperator::Replace => {}
            }
            patch::apply(manifest, &path, OverriderOperator::Add, Some(&list.into()))?;
        }
        Ok(())
    }

    /// The path of `field` in each wanted container that the rule reaches. `None` if the object has containers, and
    /// none of them is wanted.
    fn reach(&mut self, manifest: &Value, field: &str, wanted: impl Fn(&Value) -> bool) -> Option<Vec<String>> {
        let pod = manifest.pointer(self.pod).unwrap_or(&Value::Null);
        let paths = |list: &str| -> Vec<String> {
            let containers = pod[list].as_array().into_iter().flatten().enumerate();
            containers
                .filter(|(_, it)| wanted(it))
                .map(|(index, _)| format!("{}/{list}/{index}/{field}", self.pod))
                .collect()
        };
        let (mut ordinary, init) = (paths("containers"), paths("initContainers"));
        if ordinary.is_empty() && init.is_empty() {
            return pod["containers"].is_null().then(Vec::new);
        }
        if self.reaches_all {
            ordinary.extend(init);
        } else if let Some(kind) = self.foreign_kind.clone() {
            self.warn(WarningKind::KindUntouched { kind });
            ordinary.clear();
        } else if !init.is_empty() {
            self.warn(WarningKind::InitContainersUntouched);
        }
        Some(ordinary)
    }

    fn warn(&mut self, warning: WarningKind) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
