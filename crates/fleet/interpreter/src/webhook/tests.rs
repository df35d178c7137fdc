use futures::FutureExt;

use super::*;
use crate::testing::*;
use crate::{Division, Interpreter, Layer};

/// Keeps each request, and answers with the next of its replies. With none left it hangs.
struct Scripted {
    requests: Mutex<Vec<Value>>,
    replies: Mutex<Vec<Result<Value, String>>>,
}

impl Transport for Scripted {
    fn post<'a>(
        &'a self,
        _: &'a WebhookClientConfig,
        body: Vec<u8>,
        _: Duration,
    ) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        let request: Value = serde_json::from_slice(&body).unwrap();
        let mut response = json!({"uid": request["request"]["uid"], "successful": true});
        self.requests.lock().push(request);
        let Some(reply) = self.replies.lock().pop() else { return std::future::pending().boxed() };
        let reply = reply.map(|fields| {
            json_patch::merge(&mut response, &fields);
            json!({"response": response}).to_string().into_bytes()
        });
        std::future::ready(reply).boxed()
    }
}

fn hooked(replies: Vec<Result<Value, String>>) -> (Interpreter, Arc<Scripted>) {
    hooked_for("'*'", replies)
}

fn hooked_for(operations: &str, replies: Vec<Result<Value, String>>) -> (Interpreter, Arc<Scripted>) {
    let hook = |name| {
        let rule =
            format!("{{operations: [{operations}], apiGroups: [example.com], apiVersions: ['*'], kinds: [Widget]}}");
        format!("{{name: {name}, clientConfig: {{}}, interpreterContextVersions: [v1alpha1], rules: [{rule}]}}")
    };
    let configuration = yaml(&format!("{{metadata: {{name: hooks}}, webhooks: [{}, {}]}}", hook("z"), hook("a")));
    let transport = Arc::new(Scripted { requests: Mutex::default(), replies: Mutex::new(replies) });
    let configuration = serde_json::from_value(configuration).unwrap();
    (Interpreter::default().builder().webhooks(&configuration, transport.clone()).build(), transport)
}

fn answering(fields: &str) -> Interpreter {
    hooked(vec![Ok(yaml(&format!("{{{fields}}}")))]).0
}

#[test]
fn a_request_has_karmadas_form_and_the_patch_is_applied() {
    let patch = BASE64_STANDARD.encode(r#"[{"op": "replace", "path": "/size", "value": 9}]"#);
    let (interpreter, transport) = hooked(vec![Ok(json!({"patch": patch, "patchType": "JSONPatch"}))]);
    let (desired, observed) = (widget("size: 1"), widget("size: 9"));
    assert_eq!(wait(interpreter.retain(&desired, &observed)), Ok(Some(observed.clone())));
    let mut sent = transport.requests.lock().remove(0);
    json::remove(&mut sent, "/request/uid");
    let request = json!({
        "kind": {"group": "example.com", "version": "v1", "kind": "Widget"}, "namespace": "shop", "name": "cart",
        "operation": "Retain", "object": desired, "observedObject": observed, "replicas": 0,
    });
    assert_eq!(sent, json!({"apiVersion": API_VERSION, "kind": KIND, "request": request}));
    assert_eq!(interpreter.layer(&Gvk::new("example.com/v1", "Gadget"), Operation::Retain), None);
}

#[test]
fn each_operation_reads_its_field() {
    let object = widget("");
    assert_eq!(wait(answering("replicas: 3").replicas(&object)).unwrap().unwrap().count, 3);
    assert_eq!(wait(answering("components: [{name: a}]").components(&object)).unwrap()[0].name, "a");
    assert_eq!(wait(answering("").revise_replicas(&object, 1)), Ok(Some(object.clone())));
    assert_eq!(wait(answering("rawStatus: {a: 1}").status(&object)), Ok(Some(json!({"a": 1}))));
    assert_eq!(wait(answering("healthy: false").health(&object)), Ok(false));
    let secret = "dependencies: [{apiVersion: v1, kind: Secret, name: s}]";
    assert_eq!(wait(answering(secret).dependencies(&object)).unwrap()[0].name, "s");
}

#[test]
fn a_hook_is_asked_for_a_workloads_components_only_if_it_names_that_operation() {
    for (operations, expected) in
        [("'*'", "InterpretReplica"), ("InterpretReplica, InterpretComponent", "InterpretComponent")]
    {
        let reply = Ok(json!({"replicas": 3, "components": [{"name": "a"}]}));
        let (interpreter, transport) = hooked_for(operations, vec![reply]);
        wait(interpreter.shape(&widget(""), Division::Divided)).unwrap();
        assert_eq!(transport.requests.lock()[0]["request"]["operation"], expected);
    }
}

#[test]
fn a_wrong_reply_is_an_error_that_names_the_hook() {
    for (fields, expected) in [
        ("uid: other, healthy: true", "wrong result: response.uid is not the request's"),
        ("successful: false", "wrong result: response.successful is not true, and no response.status says why"),
        ("", "wrong result: response.healthy is missing"),
        ("successful: false, status: {code: 500, message: no luck}", "the hook refused: no luck (code 500)"),
    ] {
        let error = wait(answering(fields).health(&widget(""))).unwrap_err();
        assert_eq!((error.layer, error.rule.as_deref()), (Layer::Webhook, Some("hooks/a")));
        assert_eq!(error.cause.to_string(), expected);
    }
    let error = wait(answering("patch: W10=").revise_replicas(&widget(""), 1)).unwrap_err();
    assert_eq!(error.cause.to_string(), "wrong result: response.patch and patchType JSONPatch must come together");
}

#[test]
fn a_hook_that_is_down_holds_up_one_caller_only() {
    let (interpreter, transport) = hooked(vec![Err("timed out".to_owned()); 3]);
    let object = widget("");
    let down = Some(Err(Cause::Unreachable("timed out".to_owned())));
    let ask = || interpreter.health(&object).map(|health| health.map_err(|error| error.cause)).boxed();
    (0..3).for_each(|_| assert_eq!(ask().now_or_never(), down));
    let mut probe = ask();
    assert_eq!((&mut probe).now_or_never(), None);
    assert_eq!(ask().now_or_never(), down);
    assert_eq!(transport.requests.lock().len(), 4);
    drop(probe);
    transport.replies.lock().push(Ok(json!({"healthy": true})));
    assert_eq!(ask().now_or_never(), Some(Ok(true)));
}

#[test]
fn a_new_or_removed_hook_changes_the_kinds_that_it_covers() {
    let (with, without) = (answering(""), Interpreter::default());
    assert!(with.changes_since(&answering("")).is_empty());
    for changes in [with.changes_since(&without), without.changes_since(&with)] {
        assert!(changes.covers(&Gvk::new("example.com/v7", "Widget")) && !changes.covers(&Gvk::new("v1", "Pod")));
    }
}
