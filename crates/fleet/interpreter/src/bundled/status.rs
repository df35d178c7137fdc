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
    /// For an object that is in no cluster.
    pub unplaced: Instead,
    /// For an object of which no member has reported yet.
    pub unreported: Instead,
    pub result: Returns,
}

/// What a member reports.
#[derive(PartialEq)]
pub(super) enum Reflect {
    /// There is no rule, so the chain reports the whole status.
    Whole,
    Fields,
    /// As `Fields`, with these reported as 0 when a status lacks them.
    FieldsCounting(&'static [&'static str]),
    /// As `Fields`, with the generations from which the hub's `observedGeneration` follows.
    FieldsAndGenerations,
}

/// What the hub shows for a single member.
#[derive(PartialEq)]
pub(super) enum Alone {
    /// The same as for many: the fields, merged.
    Merged,
    /// One member's report, as it is.
    Mirrored,
}

/// What the hub shows when there is nothing to merge.
pub(super) enum Instead {
    /// What the usual fields make of nothing.
    Usual,
    Only(Fields),
    Unchanged,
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
        Status {
            fields,
            reflect,
            alone: Alone::Merged,
            unplaced: Instead::Usual,
            unreported: Instead::Usual,
            result: Returns::Template,
        }
    }

    pub const fn mirrored(fields: Fields) -> Status {
        Status { alone: Alone::Mirrored, ..Status::merged(fields).unplaced(Instead::Unchanged) }
    }

    pub const fn unplaced(self, unplaced: Instead) -> Status {
        Status { unplaced, ..self }
    }

    pub const fn unreported(self, unreported: Instead) -> Status {
        Status { unreported, ..self }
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
            Reflect::FieldsCounting(names) => {
                for name in names {
                    report.entry(*name).or_insert(0.into());
                }
            }
            Reflect::FieldsAndGenerations => report.extend(generations(observed)),
        }
        report
    }

    pub fn aggregate(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Result<(), Cause> {
        let reports: Vec<Report> = items.iter().map(Report::of).collect();
        let Some(fields) = self.fields_for(&reports) else { return Ok(()) };
        let mut status = match (&self.alone, reports.as_slice()) {
            (Alone::Mirrored, [only]) => only.status.as_object().cloned().unwrap_or_default(),
            _ => merge(fields, &reports, &template["status"]),
        };
        if self.result == Returns::TemplateWithoutSpec {
            json::remove(template, "/spec");
        }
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

    /// `None` leaves the status as it is.
    fn fields_for(&self, reports: &[Report]) -> Option<Fields> {
        let instead = match reports {
            [] => &self.unplaced,
            _ if reports.iter().all(|report| report.status.is_null()) => &self.unreported,
            _ => &Instead::Usual,
        };
        match instead {
            Instead::Usual => Some(self.fields),
            Instead::Only(fields) => Some(fields),
            Instead::Unchanged => None,
        }
    }
}

fn merge(fields: Fields, reports: &[Report], earlier: &Value) -> Map<String, Value> {
    let fields = fields.iter().flat_map(|(merge, names)| names.iter().map(move |name| (merge, *name)));
    let values =
        fields.map(|(merge, name)| (name, merge.apply(reports, name).or_else(|| merge.remains(earlier.get(name)?))));
    values.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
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
        && json::int(source, "/observedGeneration") == json::int(status, "/generation")
}
