//! What the tests of every layer share.

use navarch_api::binding::AggregatedStatusItem;
use navarch_api::config::ResourceInterpreterCustomization;
use serde_json::{Value, json};

use crate::{Interpreter, Operation};

pub(crate) fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// An object named shop/cart, with the further fields in `rest`.
pub(crate) fn object(api_version: &str, kind: &str, rest: &str) -> Value {
    let mut object = yaml(&format!("{{{rest}}}"));
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["namespace"] = "shop".into();
    object["metadata"]["name"] = "cart".into();
    object
}

pub(crate) fn widget(rest: &str) -> Value {
    object("example.com/v1", "Widget", rest)
}

/// Reports from the clusters a, b, c and so on. Null is a cluster that has not reported.
pub(crate) fn items(statuses: impl IntoIterator<Item = Value>) -> Vec<AggregatedStatusItem> {
    let item = |(status, name): (Value, char)| json!({"clusterName": name, "applied": true, "status": status});
    statuses.into_iter().zip('a'..).map(|pair| serde_json::from_value(item(pair)).unwrap()).collect()
}

pub(crate) fn customization(
    name: &str,
    like: &Value,
    scripts: &[(Operation, &str)],
) -> ResourceInterpreterCustomization {
    let scripts = scripts.iter().map(|(operation, source)| (operation.field(), json!({"luaScript": source})));
    let target = json!({"apiVersion": like["apiVersion"], "kind": like["kind"]});
    let spec = json!({"target": target, "customizations": scripts.collect::<Value>()});
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

/// An interpreter with one script for Widgets.
pub(crate) fn scripted(operation: Operation, source: &str) -> Interpreter {
    Interpreter::default()
        .builder()
        .customization(&customization("widgets", &widget(""), &[(operation, source)]))
        .build()
}

pub(crate) fn wait<T>(future: impl Future<Output = T> + Send) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
