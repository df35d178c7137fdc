//! Holds the alerts, the Grafana dashboard and the manual's tables to the metrics that real processes expose.
//!
//! The tests of hosted control planes and of the mesh call [`check`] for their parts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{config_map, eventually, http_get, only, policy, run, shared, yaml};

/// Prometheus adds these.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];
/// Every value of these is exposed from the start, so a query's values can be checked too.
const ENUMERATED_LABELS: [&str; 2] = ["phase", "type"];
const GROUPINGS: [&str; 4] = ["by", "on", "without", "ignoring"];

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Fleet,
    Hosted,
    Mesh,
}

impl Part {
    /// The fleet's include those that every process has.
    fn of(metric: &str) -> Self {
        match metric {
            _ if metric.starts_with("kamaji_") => Self::Hosted,
            _ if metric.starts_with("navarch_xds_") => Self::Mesh,
            _ => Self::Fleet,
        }
    }
}

/// The values of each label of each series' name.
type Series = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file)
}

fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

fn samples(response: &str) -> impl Iterator<Item = &str> {
    response.split_once("\r\n\r\n").unwrap().1.lines().filter(|line| !line.starts_with('#'))
}

/// Reads `a="x", b=~"y"`.
fn label_pairs(text: &str) -> Vec<(&str, &str)> {
    let pieces = Vec::from_iter(text.split('"'));
    pieces.chunks_exact(2).map(|pair| (pair[0].trim_matches([',', ' ', '=', '~', '!']), pair[1])).collect()
}

fn exposed(response: &str) -> Series {
    let mut series = Series::new();
    for sample in samples(response) {
        let (name, rest) = sample.split_once(['{', ' ']).unwrap();
        let labels = series.entry(name.to_owned()).or_default();
        for (label, value) in label_pairs(rest) {
            labels.entry(label.to_owned()).or_default().insert(value.to_owned());
        }
    }
    series
}

/// Each row of the manual's tables, as the metric's name, its type and its labels.
fn documented() -> BTreeSet<(String, String, BTreeSet<String>)> {
    let row = |line: &str| {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let labels = cells[3].split('`').skip(1).step_by(2).map(str::to_owned).collect();
        (cells[1].trim_matches('`').to_owned(), cells[2].to_owned(), labels)
    };
    let is_metric = |line: &&str| line.starts_with("| `navarch_") || line.starts_with("| `kamaji_");
    read("docs/reference/monitoring.md").lines().filter(is_metric).map(row).collect()
}

/// The same, from the process's own declarations and samples.
fn declared(response: &str, series: &Series) -> BTreeSet<(String, String, BTreeSet<String>)> {
    let family = |line: &str| {
        let (name, kind) = line.split_once(' ').unwrap();
        let name = if kind == "counter" { format!("{name}_total") } else { name.to_owned() };
        let sampled = if kind == "histogram" { format!("{name}_count") } else { name.clone() };
        (name, kind.to_owned(), series.get(&sampled).into_iter().flat_map(BTreeMap::keys).cloned().collect())
    };
    response.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(family).collect()
}

struct Query {
    expression: String,
    /// A legend or an alert's annotations, which may name labels of the result.
    text: String,
}

fn alerts() -> Vec<Value> {
    let file = yaml(&read("monitoring/alerts.yaml"));
    file["groups"].as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap().clone()).collect()
}

fn dashboard_queries() -> Vec<Query> {
    let dashboard: Value = serde_json::from_str(&read("monitoring/grafana.json")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let shown = targets.map(|it| Query { expression: text(&it["expr"]), text: text(&it["legendFormat"]) });
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query");
    let variables = variables.map(|variable| {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (selector, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        Query { expression: format!("count by ({label}) ({selector})"), text: String::new() }
    });
    shown.chain(variables).collect()
}

/// What a query asks of the metrics.
#[derive(Default)]
struct Needs<'a> {
    /// Each metric, with its matchers.
    selectors: Vec<(&'a str, Vec<(&'a str, &'a str)>)>,
    /// The labels of each `by` and `on`, outermost first.
    groupings: Vec<Vec<&'a str>>,
}

/// A word that is no function, operator or number is taken for a metric, so that a misspelt one is noticed.
fn needs(expression: &str) -> Needs<'_> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$.".contains(c);
    let (mut needs, mut rest) = (Needs::default(), expression);
    while let Some(start) = rest.find(is_word) {
        let word = rest[start..].split(|c| !is_word(c)).next().unwrap();
        rest = rest[start + word.len()..].trim_start();
        let is_operator = ["and", "or", "unless"].contains(&word) || rest.starts_with('(') || rest.starts_with("by ");
        if GROUPINGS.contains(&word) {
            let (labels, after) = rest[1..].split_once(')').unwrap();
            needs.groupings.push(labels.split(',').map(str::trim).collect());
            rest = after;
        } else if !is_operator && word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let (matchers, after) = rest.strip_prefix('{').map_or(("", rest), |it| it.split_once('}').unwrap());
            needs.selectors.push((word, label_pairs(matchers)));
            rest = after;
        }
    }
    needs
}

/// What is wrong with a query, if it is about this part.
fn faults(query: &Query, part: Part, series: &Series) -> Vec<String> {
    let (Needs { selectors, groupings }, mut faults) = (needs(&query.expression), Vec::new());
    for (metric, matchers) in selectors.into_iter().filter(|(metric, _)| Part::of(metric) == part) {
        let Some(labels) = series.get(metric) else { return vec![format!("there is no metric {metric}")] };
        let used = matchers.iter().map(|(label, _)| label).chain(groupings.iter().flatten());
        let unknown = used.filter(|label| !labels.contains_key(**label) && !TARGET_LABELS.contains(label));
        faults.extend(unknown.map(|label| format!("{metric} has no label {label}")));
        for (label, values) in matchers.iter().filter(|(label, _)| ENUMERATED_LABELS.contains(label)) {
            let unknown = values.split('|').filter(|it| !labels.get(*label).is_some_and(|all| all.contains(*it)));
            faults.extend(unknown.map(|value| format!("{metric} has no {label} {value}")));
        }
    }
    let quoted = query.text.split("{{").skip(1).map(|piece| piece.split_once("}}").unwrap().0.trim());
    let shown = quoted.filter(|it| !it.starts_with("$value")).map(|it| it.trim_start_matches("$labels."));
    let dropped = shown.filter(|label| groupings.first().is_some_and(|kept| !kept.contains(label)));
    faults.extend(dropped.map(|label| format!("the result has no label {label}")));
    faults
}

/// Checks all that is said of `part` against one of its processes' answer to `/metrics`.
#[track_caller]
pub fn check(part: Part, response: &str) {
    let series = exposed(response);
    let [written, real] = [documented(), declared(response, &series)]
        .map(|rows| BTreeSet::from_iter(rows.into_iter().filter(|(name, ..)| Part::of(name) == part)));
    let differences = [Vec::from_iter(written.difference(&real)), Vec::from_iter(real.difference(&written))];
    assert!(
        !real.is_empty() && written == real,
        "only in docs/reference/monitoring.md, and only exposed: {differences:#?}"
    );

    let of_alert =
        |it: Value| Query { expression: it["expr"].as_str().unwrap().into(), text: it["annotations"].to_string() };
    for query in alerts().into_iter().map(of_alert).chain(dashboard_queries()) {
        assert_eq!(faults(&query, part, &series), Vec::<String>::new(), "{}", query.expression);
    }
}

#[test]
fn the_fleets_metrics_are_as_documented_and_tell_of_a_delivery_that_fails() {
    let test = shared().namespace("metrics");
    let scrape = || http_get(test.fleet.port("navarch-metrics"), "/metrics").unwrap();
    let value = |name: &str| {
        let series = format!("navarch_{name}{{cluster=\"member3\"}} ");
        samples(&scrape()).find_map(|it| it.strip_prefix(&series)?.parse::<f64>().ok()).expect(name)
    };
    let errors = value("delivery_errors_total");
    test.member(3).apply(&config_map("taken", "{}"));
    test.hub.apply(&policy("all", "ConfigMap/taken", &only("member3")));
    test.hub.apply(&config_map("taken", "{}"));
    test.hub.wait_binding("taken-configmap", "FullyApplied", "False", "already exists");
    assert!(value("delivery_errors_total") > errors);
    assert!(value("undelivered_works") >= 1.0);

    // The conflict is reported only once it has lasted half a second.
    assert!(value("delivery_lag_seconds") >= 0.5);
    let waited = value("delivery_duration_seconds_sum");
    test.member(3).delete("configmap", "taken");
    eventually("the delivery to be timed", || {
        ensure!(value("delivery_duration_seconds_sum") >= waited + 0.5);
        Ok(())
    });
    check(Part::Fleet, &scrape());
}

#[test]
fn a_query_that_names_what_is_not_exposed_is_noticed() {
    let series = exposed("HTTP/1.0 200 OK\r\n\r\nnavarch_a{phase=\"Up\",cluster=\"x\"} 1\n# EOF\n");
    let cases = [
        (r#"sum by (job, phase) (rate(navarch_a{phase=~"Up"}[5m])) > 0.5"#, "{{ $labels.phase }}", ""),
        ("max(navrach_a)", "", "there is no metric navrach_a"),
        (r#"navarch_a{zone="x"}"#, "", "navarch_a has no label zone"),
        ("sum by (zone) (navarch_a)", "", "navarch_a has no label zone"),
        (r#"navarch_a{phase=~"Up|Down"}"#, "", "navarch_a has no phase Down"),
        ("sum by (phase) (navarch_a)", "{{cluster}}", "the result has no label cluster"),
    ];
    for (expression, text, expected) in cases {
        let query = Query { expression: expression.into(), text: text.into() };
        assert_eq!(faults(&query, Part::Fleet, &series).join("; "), expected);
    }
}

#[test]
fn every_alert_is_tested_and_documented() {
    let (tests, page) = (read("monitoring/alerts.test.yaml"), read("docs/reference/monitoring.md"));
    let names = BTreeSet::from_iter(alerts().iter().map(|alert| alert["alert"].as_str().unwrap().to_owned()));
    let rows =
        page.lines().filter_map(|line| Some(format!("Navarch{}", line.strip_prefix("| `Navarch")?.split_once('`')?.0)));
    assert_eq!(BTreeSet::from_iter(rows), names);
    names.iter().for_each(|name| assert!(tests.contains(&format!("- alertname: {name}\n")), "{name} never fires"));
}

fn promtool(arguments: &[&str]) -> String {
    run(Command::new("promtool").args(arguments).current_dir(path("monitoring")), "").ok()
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alerts_and_sees_them_fire() {
    promtool(&["check", "rules", "--lint-fatal", "alerts.yaml"]);
    promtool(&["test", "rules", "alerts.test.yaml"]);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_can_read_every_query_of_the_dashboard() {
    let rule = |(index, query): (usize, &Query)| json!({"record": format!("panel:{index}"), "expr": query.expression.replace("$__rate_interval", "1m")});
    let rules = Vec::from_iter(dashboard_queries().iter().enumerate().map(rule));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    let verdict = promtool(&["check", "rules", file.path().to_str().unwrap()]);
    assert!(verdict.contains(&format!("{} rules found", rules.len())), "{verdict}");
}
