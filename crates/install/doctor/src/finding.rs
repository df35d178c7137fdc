//! The result of one check. Its JSON is part of `navarch doctor -o json`.

use std::fmt::Display;

use jiff::Timestamp;
use navarch_runtime::Error;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    ApiServer,
    Crds,
    ApiService,
    Webhooks,
    Extensions,
    Policies,
    Works,
    Leader,
    Watches,
    Certificates,
    DataStores,
    Reachability,
    Tunnel,
    Rights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Ok,
    /// The check could not be made from here, or with the caller's rights.
    Skipped,
    /// It works now, but will not for long, or someone should look it over.
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    /// The member that it is about, if it is not about the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub outcome: Outcome,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    pub fn title(self) -> &'static str {
        match self {
            Self::ApiServer => "API server",
            Self::Crds => "CRDs",
            Self::ApiService => "APIService",
            Self::Webhooks => "webhooks",
            Self::Extensions => "extensions",
            Self::Policies => "policies",
            Self::Works => "Works",
            Self::Leader => "leader",
            Self::Watches => "watches",
            Self::Certificates => "certificates",
            Self::DataStores => "DataStores",
            Self::Reachability => "reachability",
            Self::Tunnel => "tunnel",
            Self::Rights => "rights",
        }
    }

    pub(crate) fn ok(self, message: impl Display) -> Finding {
        Finding { check: self, cluster: None, outcome: Outcome::Ok, message: message.to_string(), fix: None }
    }

    pub(crate) fn skipped(self, message: impl Display) -> Finding {
        Finding { outcome: Outcome::Skipped, ..self.ok(message) }
    }

    pub(crate) fn warning(self, message: impl Display, fix: impl Display) -> Finding {
        Finding { outcome: Outcome::Warning, fix: Some(fix.to_string()), ..self.ok(message) }
    }

    pub(crate) fn failed(self, message: impl Display, fix: impl Display) -> Finding {
        Finding { outcome: Outcome::Failed, ..self.warning(message, fix) }
    }

    /// A request to the hub that went wrong. Being forbidden says nothing about the hub.
    pub(crate) fn refused(self, error: &Error, fix: impl Display) -> Finding {
        if error.code() == Some(403) { self.skipped(error) } else { self.failed(error, fix) }
    }
}

/// `in 3 days` or `2 hours ago`.
pub(crate) fn relative(moment: Timestamp, now: Timestamp) -> String {
    let seconds = moment.duration_since(now).as_secs();
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.abs() >= 2 * size).unwrap_or((1, "s"));
    let count = seconds.abs() / size;
    if seconds < 0 { format!("{count} {unit} ago") } else { format!("in {count} {unit}") }
}
