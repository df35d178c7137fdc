//! How a copy in a member has come to differ from its manifest, and by whose hand.
//!
//! It goes by `managedFields`. Defaults and admission's mutations have no manager there, or stay with whoever wrote the
//! object, so neither is taken for drift. [`edits`] needs only the copy, and [`differences`] its manifest too.

mod compare;
mod managers;
mod misspelt;
mod path;
mod report;
mod rules;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::compare::{Difference, differences, hand_over, is_removable, keep};
use self::managers::{Role, managers};
pub use self::managers::{is_controller, is_karmadas};
pub use self::misspelt::misspelt_paths;
pub use self::path::Path;
pub use self::report::{Change, Drift, Field, Repair, Unchecked};
pub use self::rules::{Mode, Rules};
use crate::Time;

/// What one manager has set in a copy, and still holds.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Edit {
    /// The client's own name for itself, such as `kubectl-edit`. It is text from a member, and names no user.
    pub manager: String,
    /// When it last changed any of them.
    pub time: Option<Time>,
    /// Such as `spec.template.spec.containers[app].image`. They hold no values, so a Secret's may be shown.
    pub fields: Vec<String>,
}

/// The fields of `live` that someone other than the hub and the member's own controllers has set, the latest first.
pub fn edits(live: &Value) -> Vec<Edit> {
    let mut edits = Vec::new();
    for manager in managers(live).into_iter().filter(|it| matches!(it.role, Role::Person | Role::Other)) {
        let fields = Vec::from_iter(compare::set_by(&manager, &Value::Null, live).iter().map(|it| it.path.to_string()));
        if !fields.is_empty() {
            edits.push(Edit { manager: manager.name.to_owned(), time: manager.time, fields });
        }
    }
    edits.reverse();
    edits
}
