//! Any object as an outline, in the manner of `kubectl describe`. No field is left out for being unknown.

use jiff::Timestamp;
use navarch_api::mask::{self, Secrets};
use navarch_proxy::describe::Description;
use navarch_proxy::event::Event;
use serde_json::{Map, Value, json};

use super::line;
use crate::output::printable;
use crate::table::Table;

const NONE: &str = "<none>";
const STEP: usize = 2;
/// Maps whose keys are the user's, and so are printed as they are.
const VERBATIM: [&str; 13] = [
    "labels",
    "annotations",
    "matchLabels",
    "selector",
    "nodeSelector",
    "data",
    "binaryData",
    "limits",
    "requests",
    "capacity",
    "allocatable",
    "hard",
    "used",
];
/// A pod's lists of containers, each with the list that has their states.
const CONTAINERS: [(&str, &str); 3] = [
    ("initContainers", "initContainerStatuses"),
    ("containers", "containerStatuses"),
    ("ephemeralContainers", "ephemeralContainerStatuses"),
];

pub fn describe(Description { cluster, mut object, events }: Description, with_events: bool, now: Timestamp) -> String {
    conceal(&mut object);
    if object["kind"] == "Pod" {
        join_statuses(&mut object);
    }
    let mut fields = object.as_object_mut().map(std::mem::take).unwrap_or_default();
    let mut metadata = fields.remove("metadata").unwrap_or_default();
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    let owners = metadata["ownerReferences"].as_array().into_iter().flatten().filter(|it| it["controller"] == true);
    let owners = Vec::from_iter(owners.map(|it| json!(format!("{}/{}", scalar(&it["kind"]), scalar(&it["name"])))));
    let head = [
        ("name", metadata["name"].clone()),
        ("namespace", metadata["namespace"].clone()),
        ("cluster", json!(cluster)),
        ("kind", fields.remove("kind").unwrap_or_default()),
        ("created", metadata["creationTimestamp"].clone()),
        ("terminatingSince", metadata["deletionTimestamp"].clone()),
        ("finalizers", metadata["finalizers"].clone()),
        ("controlledBy", json!(owners)),
        ("labels", metadata["labels"].clone()),
        ("annotations", metadata["annotations"].clone()),
    ];
    fields.remove("apiVersion");
    let all = head.iter().map(|(key, value)| (*key, value)).chain(fields.iter().map(|(key, value)| (&**key, value)));
    let mut text = outline(0, all, false);
    if with_events {
        text += &event_table(events, now);
    }
    text
}

/// Such as `2m (x5 over 10m)`.
pub fn seen(event: Event, now: Timestamp) -> String {
    let age = |time: Option<Timestamp>| time.map_or("<unknown>".into(), |time| age(time, now));
    match event.count() {
        ..=1 => age(event.last_seen()),
        count => format!("{} (x{count} over {})", age(event.last_seen()), age(event.first_seen())),
    }
}

/// How long before `now` something was, in the short form of `kubectl`'s tables.
pub(super) fn age(time: Timestamp, now: Timestamp) -> String {
    match now.duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Leaves of a Secret's data, and of binary data, only the sizes.
fn conceal(object: &mut Value) {
    let field = if mask::is_secret(object) { "data" } else { "binaryData" };
    let size = |encoded: &Value| encoded.as_str().unwrap_or_default().trim_end_matches('=').len() * 3 / 4;
    let sizes = object[field].as_object().map(|data| {
        Map::from_iter(data.iter().map(|(key, value)| (key.clone(), json!(format!("{} bytes", size(value))))))
    });
    Secrets::Masked.apply(object);
    if let Some(sizes) = sizes {
        object[field] = sizes.into();
    }
}

/// Puts each container's state beside its image and its probes.
fn join_statuses(pod: &mut Value) {
    for (list, statuses) in CONTAINERS {
        let statuses = pod.get_mut("status").and_then(|status| status.as_object_mut()?.remove(statuses));
        let Some(Value::Array(containers)) = pod.pointer_mut(&format!("/spec/{list}")) else { continue };
        for status in statuses.iter().filter_map(Value::as_array).flatten() {
            let container = containers.iter_mut().find(|it| it["name"] == status["name"]);
            if let Some(container) = container.and_then(Value::as_object_mut) {
                let told = ["state", "lastState", "ready", "restartCount", "imageID", "containerID"];
                container.extend(told.into_iter().filter_map(|key| Some((key.to_owned(), status.get(key)?.clone()))));
            }
        }
    }
}

fn outline<'a>(indent: usize, fields: impl Iterator<Item = (&'a str, &'a Value)>, is_verbatim: bool) -> String {
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || (*value == json!({}) && indent == 0);
    let label = |key: &str| format!("{}:", if is_verbatim { key.to_owned() } else { title(key) });
    let fields =
        Vec::from_iter(fields.filter(|(_, value)| !is_empty(value)).map(|(key, value)| (key, label(key), value)));
    let width = fields.iter().filter(|(.., value)| one_line(value).is_some()).map(|(_, label, _)| label.len()).max();
    let mut text = String::new();
    for (key, label, value) in fields {
        if let Some(value) = one_line(value) {
            text += &line(indent, &format!("{label}{}{value}", " ".repeat(width.unwrap_or(0) + STEP - label.len())));
            continue;
        }
        text += &line(indent, &label);
        text += &match value {
            Value::Array(items) if key == "conditions" && items.iter().all(|it| it["type"].is_string()) => {
                conditions(indent + STEP, items)
            }
            value => block(indent + STEP, value, VERBATIM.contains(&key)),
        };
    }
    text
}

fn block(indent: usize, value: &Value, is_verbatim: bool) -> String {
    match value {
        Value::Object(fields) => {
            let is_verbatim = is_verbatim && fields.values().all(Value::is_string);
            outline(indent, fields.iter().map(|(key, value)| (key.as_str(), value)), is_verbatim)
        }
        Value::Array(items) => items.iter().map(|it| item(indent, it)).collect(),
        other => scalar(other).lines().map(|text| line(indent, &text.replace('\t', "    "))).collect(),
    }
}

/// One that has a name goes under it, and any other behind a dash.
fn item(indent: usize, item: &Value) -> String {
    let (Some(name), Some(fields)) = (item["name"].as_str(), item.as_object()) else {
        let text = block(indent + STEP, item, false);
        return format!("{}- {}", " ".repeat(indent), text.get(indent + STEP..).unwrap_or("\n"));
    };
    let rest = Vec::from_iter(fields.iter().filter(|(key, _)| *key != "name").map(|(key, value)| (&**key, value)));
    match rest[..] {
        [] => line(indent, name),
        [("value", value)] => outline(indent, [(name, value)].into_iter(), true),
        _ => line(indent, &format!("{name}:")) + &outline(indent + STEP, rest.into_iter(), false),
    }
}

fn one_line(value: &Value) -> Option<String> {
    match value {
        Value::Object(fields) => fields.is_empty().then(|| NONE.into()),
        Value::Array(_) => None,
        other => Some(scalar(other)).filter(|text| !text.contains('\n')),
    }
}

fn scalar(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// `podIP` becomes `Pod IP`. A key that is no field's name stays as it is.
fn title(key: &str) -> String {
    if !key.chars().all(|c| c.is_ascii_alphanumeric()) {
        return key.to_owned();
    }
    let mut title = String::new();
    for letter in key.chars() {
        if letter.is_ascii_uppercase() && title.ends_with(|last: char| last.is_ascii_lowercase()) {
            title.push(' ');
        }
        title.push(if title.is_empty() { letter.to_ascii_uppercase() } else { letter });
    }
    title
}

fn conditions(indent: usize, all: &[Value]) -> String {
    let mut table = Table::new(&["Type", "Status", "Since", "Reason", "Message"]).indented(indent);
    for condition in all {
        table.row(["type", "status", "lastTransitionTime", "reason", "message"].map(|key| scalar(&condition[key])));
    }
    table.to_string()
}

fn event_table(events: Result<Vec<Value>, String>, now: Timestamp) -> String {
    let events = match events {
        Ok(events) if events.is_empty() => return format!("Events:  {NONE}\n"),
        Ok(events) => events,
        Err(why) => return format!("Events:  <unknown: {}>\n", printable(&why)),
    };
    let mut table = Table::new(&["Type", "Reason", "Age", "From", "Message"]).indented(STEP);
    for event in &events {
        let from = event["source"]["component"].as_str().or(event["reportingComponent"].as_str()).unwrap_or_default();
        let (kind, event) = (scalar(&event["type"]), Event(event));
        table.row([kind.as_str(), event.reason(), &seen(event, now), from, event.message()]);
    }
    format!("Events:\n{table}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(object: Value) -> String {
        describe(Description { cluster: "eu".into(), object, events: Ok(Vec::new()) }, true, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_containers_state_stands_beside_its_spec() {
        let app = json!({"name": "app", "args": ["-v", "a\x1b"], "env": [{"name": "LOG_LEVEL", "value": "1"}]});
        let status = json!({"podIP": "x", "containerStatuses": [{"name": "app", "restartCount": 2}]});
        let pod = json!({"kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": [app]}, "status": status});
        let expected = "\
Name:     web
Cluster:  eu
Kind:     Pod
Spec:
  Containers:
    app:
      Args:
        - -v
        - a\\u{1b}
      Env:
        LOG_LEVEL:  1
      Restart Count:  2
Status:
  Pod IP:  x
Events:  <none>
";
        assert_eq!(text(pod), expected);
    }

    #[test]
    fn a_secret_shows_only_sizes_also_inside_a_work() {
        let metadata = json!({"name": "db", "annotations": {"copy": "aHVudGVyMg=="}});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": "aHVudGVyMg=="}});
        let work = json!({"kind": "Work", "spec": {"workload": {"manifests": [secret]}}});
        assert!(text(secret.clone()).contains("  key:  7 bytes\n"));
        assert!(![text(secret), text(work)].concat().contains("aHVud"));
    }
}
