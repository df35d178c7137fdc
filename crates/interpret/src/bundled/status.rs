//! One list of status fields says both what a member reports and what the hub shows.
//!
//! Aggregation reads no clock and adds nothing to the hub's earlier values, so repeating it changes nothing.

use navarch_api::binding::AggregatedStatusItem;
use serde_json::{Map, Value};

use super::merge::{Merge, Report};
use crate::{Cause, json};

const TEMPLATE_GENERATION: &str = "/metadata/annotations/resourcetemplate.karmada.io~1generation";

pub(super) type Fields = &'static [(Merge, &'static [&'static str])];

pub(super) struct Status {
    pub fields: Fields,
    pub reflect: Reflect,
    pub alone: Alone,
    pub result: Returns,
}

/// What a member reports.
#[derive(PartialEq)]
pub(super) enum Reflect {
    /// There is no rule, so the chain reports the whole status.
    Whole,
    Fields,
    /// As `Fields`, with this one reported as 0 when a status lacks it.
    FieldsCounting(&'static str),
    /// As `Fields`, with the generations from which the hub's `observedGeneration` follows.
    FieldsAndGenerations,
}

/// What the hub shows for fewer than two members.
#[derive(PartialEq)]
pub(super) enum Alone {
    /// The same as for many: the fields, merged.
    Merged,
    /// One member's report, as it is. With no member, the last status stays.
    Mirrored,
}

/// What aggregation hands back. Only the status is ever stored, but the result is Karmada's to the letter.
#[derive(PartialEq)]
pub(super) enum Returns {
    Template,
    TemplateWithoutSpec,
}

impl Status {
    pub const NONE: Status = Status::merged(&[]);

    pub const fn merged(fields: Fields) -> Status {
        let reflect = if fields.is_empty() { Reflect::Whole } else { Reflect::Fields };
        Status { fields, reflect, alone: Alone::Merged, result: Returns::Template }
    }

    pub const fn mirrored(fields: Fields) -> Status {
        Status { alone: Alone::Mirrored, ..Status::merged(fields) }
    }

    pub const fn reflecting(self, reflect: Reflect) -> Status {
        Status { reflect, ..self }
    }

    pub const fn with_generations(self) -> Status {
        self.reflecting(Reflect::FieldsAndGenerations)
    }

    pub const fn without_spec(self) -> Status {
        Status { result: Returns::TemplateWithoutSpec, ..self }
    }

    pub fn reflect(&self, observed: &Value) -> Map<String, Value> {
        let Some(status) = json::get(observed, "/status") else { return Map::new() };
        let mut report: Map<_, _> = self.fields.iter().flat_map(|(_, names)| json::pick(status, names)).collect();
        match self.reflect {
            Reflect::Whole | Reflect::Fields => {}
            Reflect::FieldsCounting(name) => {
                report.entry(name).or_insert(0.into());
            }
            Reflect::FieldsAndGenerations => report.extend(generations(observed)),
        }
        report
    }

    pub fn aggregate(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Result<(), Cause> {
        let reports: Vec<Report> = items.iter().map(Report::of).collect();
        if self.result == Returns::TemplateWithoutSpec {
            json::remove(template, "/spec");
        }
        let mut status = match (&self.alone, reports.as_slice()) {
            (Alone::Mirrored, []) => return Ok(()),
            (Alone::Mirrored, [only]) => only.status.as_object().cloned().unwrap_or_default(),
            _ => self.merge(&reports),
        };
        if self.reflect == Reflect::FieldsAndGenerations {
            let generation = json::int(template, "/metadata/generation");
            let settled = reports.iter().all(|report| has_observed(report.status, generation));
            let observed = if settled { generation } else { json::int(template, "/status/observedGeneration") };
            status.insert("observedGeneration".into(), observed.into());
            json::set(template, "/metadata/generation", generation)?;
        }
        if status.is_empty() && json::get(template, "/status").is_none() {
            return Ok(());
        }
        json::set(template, "/status", status)
    }

    fn merge(&self, reports: &[Report]) -> Map<String, Value> {
        let fields = self.fields.iter().flat_map(|(merge, names)| names.iter().map(move |name| (merge, *name)));
        fields.filter_map(|(merge, name)| Some((name.to_owned(), merge.apply(reports, name)?))).collect()
    }
}

fn generations(observed: &Value) -> impl Iterator<Item = (String, Value)> {
    [("generation", "/metadata/generation"), ("resourceTemplateGeneration", TEMPLATE_GENERATION)]
        .into_iter()
        .filter_map(|(name, path)| {
            let found = json::get(observed, path)?;
            let number = found.as_i64().or_else(|| found.as_str()?.parse().ok())?;
            Some((name.to_owned(), number.into()))
        })
}

/// Whether the member has this generation of the template, and its controller has acted on it.
fn has_observed(status: &Value, generation: i64) -> bool {
    // A HelmChart's report has the number only inside its conditions.
    let source = match json::get(status, "/observedGeneration") {
        Some(_) => status,
        None => json::condition(status, "Ready").unwrap_or(status),
    };
    json::int(status, "/resourceTemplateGeneration") >= generation
        && json::int(source, "/observedGeneration") >= json::int(status, "/generation")
}
