//! `custom.metrics.k8s.io`. An object of one name in several clusters has the sum of their values.
//!
//! A member may serve only one of the two versions, so it is asked for the other too.

use std::collections::BTreeMap;

use axum::response::Response;
use http::StatusCode;
use navarch_api::Quantity;
use navarch_api::metrics::CUSTOM_GROUP;
use navarch_runtime::serving::{Failure, JSON, reply};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::describe;
use crate::fanout::{self, Fanout, Gaps, Part};

const OLDER: &str = "v1beta1";
const NEWER: &str = "v1beta2";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    items: Option<Vec<Sample>>,
    resources: Option<Vec<Value>>,
}

/// An item of either version.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    described_object: Value,
    timestamp: Value,
    value: Quantity,
    #[serde(default, skip_serializing)]
    metric: Value,
    #[serde(default, skip_serializing)]
    metric_name: Value,
    #[serde(default, skip_serializing)]
    selector: Value,
    #[serde(default, skip_serializing, alias = "windowSeconds")]
    window: Option<i64>,
}

/// The members' metrics, as discovery.
pub async fn names(fanout: Fanout, parts: Vec<Part>, version: &str) -> Response {
    let (answers, gaps) = ask(fanout, parts, version, "").await;
    let all = answers.into_iter().flatten().flat_map(|answer| answer.resources.unwrap_or_default());
    let by_name = BTreeMap::from_iter(all.map(|resource| (resource["name"].to_string(), resource)));
    gaps.warn(reply(describe::resource_list(&format!("{CUSTOM_GROUP}/{version}"), by_name.into_values().collect())))
}

/// `path` is what follows the version.
pub async fn values(fanout: Fanout, parts: Vec<Part>, version: &str, path: &str) -> Response {
    let (answers, gaps) = ask(fanout, parts, version, path).await;
    let answer = gaps.check(!answers.is_empty()).and_then(|()| {
        if answers.iter().all(Option::is_none) {
            return Err(Failure::not_found(format!("no member has the metric {path}")));
        }
        let samples = answers.into_iter().flatten().flat_map(|answer| answer.items.unwrap_or_default());
        let (api_version, items) = (format!("{CUSTOM_GROUP}/{version}"), sum(samples, version));
        Ok(reply(json!({"apiVersion": api_version, "kind": "MetricValueList", "metadata": {}, "items": items})))
    });
    gaps.warn(answer)
}

/// The answer of each member that gives one. `None` is from one that has no such metric.
async fn ask(fanout: Fanout, parts: Vec<Part>, version: &str, path: &str) -> (Vec<Option<Answer>>, Gaps) {
    let fanout = &fanout.accepting(JSON);
    let one = |part: Part| async move {
        for version in [version, if version == OLDER { NEWER } else { OLDER }] {
            let target = fanout.query.shared().after(&format!("/apis/{CUSTOM_GROUP}/{version}{path}"));
            match fanout.read(&part, target).await {
                Err(failure) if failure.code == StatusCode::NOT_FOUND => {}
                answer => return answer.map(Some),
            }
        }
        Ok(None)
    };
    let mut gaps = Gaps::default();
    let answers = gaps.sift(fanout::each(parts, one).await);
    (answers.into_iter().map(|(_, answer)| answer).collect(), gaps)
}

fn sum(samples: impl Iterator<Item = Sample>, version: &str) -> Vec<Value> {
    let mut by_object = BTreeMap::<String, Sample>::new();
    for sample in samples {
        let object = json!([sample.described_object["namespace"], sample.described_object["name"]]).to_string();
        by_object.entry(object).and_modify(|total| total.value += sample.value).or_insert(sample);
    }
    by_object.into_values().map(|sample| sample.at(version)).collect()
}

impl Sample {
    fn at(self, version: &str) -> Value {
        let mut item = json!(self);
        let is_older = self.metric.is_null();
        let metric = if is_older { json!({"name": self.metric_name, "selector": self.selector}) } else { self.metric };
        let fields = match version {
            OLDER => json!({"metricName": metric["name"], "selector": metric["selector"], "window": self.window}),
            _ => json!({"metric": metric, "windowSeconds": self.window}),
        };
        json_patch::merge(&mut item, &fields);
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_one_name_add_up_whichever_version_they_come_in() {
        let of = |name: &str, value: &str, mut fields: Value| {
            json_patch::merge(
                &mut fields,
                &json!({"describedObject": {"name": name}, "timestamp": "t", "value": value}),
            );
            fields
        };
        let older = |name, value| of(name, value, json!({"metricName": "qps", "window": 60}));
        let newer = |name, value| of(name, value, json!({"metric": {"name": "qps"}, "windowSeconds": 60}));
        let given = [older("db-0", "1500m"), older("web", "1"), newer("db-0", "2")];
        let samples = || given.iter().map(|it| Sample::deserialize(it).unwrap());
        assert_eq!(sum(samples(), OLDER), [older("db-0", "3500m"), older("web", "1")]);
        assert_eq!(sum(samples(), NEWER), [newer("db-0", "3500m"), newer("web", "1")]);
    }
}
