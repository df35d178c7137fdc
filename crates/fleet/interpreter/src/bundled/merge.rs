//! The ways in which one status field of several members becomes one value.
//!
//! "First" and "last" follow the order of the reports. Values of the wrong type are skipped, and sums saturate.

use jiff::Timestamp;
use navarch_api::Quantity;
use navarch_api::binding::AggregatedStatusItem;
use serde_json::{Map, Value};

use super::conditions;
use crate::json;

/// What one member said. The status is null until it has reported.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    pub cluster: &'a str,
    pub status: &'a Value,
}

pub(super) enum Merge {
    /// Reported, but not merged.
    Dropped,
    /// A sum that is 0 when nobody reports the field.
    Count,
    /// A sum, key by key through maps, that is absent when nobody reports the field.
    Sum,
    /// As `Sum`, but a field that the hub has shown falls to 0 instead of leaving.
    Tally,
    Quantities,
    Largest,
    First,
    Last,
    /// As `Last`, but the hub keeps its value when nobody reports the field.
    Kept,
    /// The value of the last member that has a status, even if that member lacks the field.
    OfLastMember,
    Earliest,
    Latest,
    Concatenated,
    /// The entries of all maps.
    United,
    /// Conditions that are alike become one, whose message names each cluster.
    Conditions,
    /// The value of the member that [`worst`] picks by this ranking.
    Worst(&'static Ranking),
    /// An empty string where the inner merge has no value.
    OrBlank(&'static Merge),
    /// 0 where the inner merge has no value.
    OrZero(&'static Merge),
    With(fn(&[Report]) -> Option<Value>),
}

/// A name, such as a revision, that is always present.
pub(super) const NAME: Merge = Merge::OrBlank(&Merge::Last);

/// The states at a path of the status, worst first, with spaces between equals. The final one means "done".
pub(super) struct Ranking(pub &'static str, pub &'static [&'static str]);

impl<'a> Report<'a> {
    pub fn of(item: &'a AggregatedStatusItem) -> Report<'a> {
        Report { cluster: &item.cluster_name, status: item.status.as_deref().unwrap_or(&Value::Null) }
    }
}

impl Merge {
    pub fn apply(&self, reports: &[Report], name: &str) -> Option<Value> {
        let mut values = values(reports, name);
        match self {
            Merge::Dropped => None,
            Merge::Count => Some(values.filter_map(Value::as_i64).fold(0, i64::saturating_add).into()),
            Merge::Sum | Merge::Tally => values.fold(None, add),
            Merge::Quantities => Some(add_quantities(values)),
            Merge::Largest => values.filter_map(Value::as_i64).max().map(Value::from),
            Merge::First => values.next().cloned(),
            Merge::Last | Merge::Kept => values.next_back().cloned(),
            Merge::OfLastMember => reports.iter().rfind(|report| !report.status.is_null())?.status.get(name).cloned(),
            Merge::Earliest => values.filter(|value| time(value).is_some()).min_by_key(|value| time(value)).cloned(),
            Merge::Latest => latest(values).cloned(),
            Merge::Concatenated => listed(values.filter_map(Value::as_array).flatten().cloned().collect()),
            Merge::United => {
                let entries: Map<_, _> = values.filter_map(Value::as_object).flat_map(Map::clone).collect();
                (!entries.is_empty()).then(|| entries.into())
            }
            Merge::Conditions => listed(conditions::by_cluster(reports)),
            Merge::Worst(ranking) => Merge::First.apply(&[worst(reports, ranking)?], name),
            Merge::OrBlank(merge) => Some(merge.apply(reports, name).unwrap_or_else(|| "".into())),
            Merge::OrZero(merge) => Some(merge.apply(reports, name).unwrap_or_else(|| 0.into())),
            Merge::With(merge) => merge(reports),
        }
    }

    /// What becomes of the hub's earlier value when `apply` has none.
    pub fn remains(&self, earlier: &Value) -> Option<Value> {
        match self {
            Merge::Kept => Some(earlier.clone()),
            Merge::Tally => Some(0.into()),
            _ => None,
        }
    }
}

/// The members' values of one field, without null and blank ones.
pub(super) fn values<'a>(reports: &[Report<'a>], name: &str) -> impl DoubleEndedIterator<Item = &'a Value> {
    reports.iter().filter_map(move |report| report.status.get(name)).filter(|value| !value.is_null() && **value != "")
}

/// The first member in the worst state. A state that the ranking lacks is taken as work in progress, and "done"
/// needs every member, so that the hub is never done early.
fn worst<'a>(reports: &[Report<'a>], Ranking(path, states): &Ranking) -> Option<Report<'a>> {
    let state = |report: &Report<'a>| json::text(report.status, path);
    let (done, unfinished) = states.split_last()?;
    if reports.iter().all(|report| state(report) == *done) {
        return reports.first().copied();
    }
    reports
        .iter()
        .copied()
        .filter(|report| !["", done].contains(&state(report)))
        .min_by_key(|report| rank(unfinished, state(report)))
}

/// A state that is not listed comes last.
pub(super) fn rank(states: &[&str], state: &str) -> usize {
    states.iter().position(|equals| equals.split(' ').any(|known| known == state)).unwrap_or(usize::MAX)
}

/// A map of counts in which each of `names` is present.
pub(super) fn counts(found: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| (*name, found[name].as_i64().unwrap_or(0))).collect()
}

pub(super) fn latest<'a>(times: impl Iterator<Item = &'a Value>) -> Option<&'a Value> {
    times.filter(|value| time(value).is_some()).max_by_key(|value| time(value))
}

pub(super) fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// An API server omits an empty list, so writing one would look like a change every time.
pub(super) fn listed(items: Vec<Value>) -> Option<Value> {
    (!items.is_empty()).then(|| items.into())
}

fn add(sum: Option<Value>, value: &Value) -> Option<Value> {
    match (sum, value) {
        (None, Value::Object(_)) => add(Some(Map::new().into()), value),
        (None, _) => value.as_i64().map(Value::from),
        (Some(Value::Object(mut sums)), Value::Object(entries)) => {
            for (key, entry) in entries {
                if let Some(sum) = add(sums.remove(key), entry) {
                    sums.insert(key.clone(), sum);
                }
            }
            Some(sums.into())
        }
        (Some(sum), _) => Some(sum.as_i64().zip(value.as_i64()).map_or(sum, |(a, b)| a.saturating_add(b).into())),
    }
}

fn add_quantities<'a>(values: impl Iterator<Item = &'a Value>) -> Value {
    let quantities = values.filter_map(|value| serde_json::from_value::<Quantity>(value.clone()).ok());
    quantities.reduce(|sum, quantity| sum + quantity).map_or("0".into(), |sum| sum.to_string().into())
}
