//! How webhooks are called, which needs no cluster.

use std::process::Command;
use std::time::Duration;

use navarch_api::config::WebhookClientConfig;
use navarch_controller::HttpsTransport;
use navarch_interpreter::Transport;

use super::WIDGET;
use super::hook::Hook;
use crate::harness::{NAVARCH, block_on, run};

const PATIENT: Duration = Duration::from_secs(30);

fn post(transport: &HttpsTransport, url: &str, ca_bundle: &str, timeout: Duration) -> Result<Vec<u8>, String> {
    let config = WebhookClientConfig { url: Some(url.to_owned()), service: None, ca_bundle: ca_bundle.to_owned() };
    block_on(transport.post(&config, br#"{"request": {"operation": "InterpretReplica"}}"#.to_vec(), timeout))
}

#[test]
fn the_command_calls_a_hook_by_its_url() {
    let (hook, rules) = (Hook::start("127.0.0.1"), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&rules, hook.configuration(&format!("url: 'https://127.0.0.1:{}/interpret'", hook.port))).unwrap();
    let args = "interpret --operation InterpretReplica --desired-file - -o json -f".split(' ');
    let result = run(Command::new(NAVARCH).args(args).arg(rules.path()), WIDGET).json();
    assert_eq!((&result["replica"], &result["layer"]), (&6.into(), &"webhook".into()));
}

#[test]
fn a_connection_is_reused_but_only_under_the_same_trust() {
    let (hook, stranger, transport) = (Hook::start("127.0.0.1"), Hook::start("127.0.0.1"), HttpsTransport::new(None));
    let url = format!("https://127.0.0.1:{}/interpret", hook.port);
    for _ in 0..10 {
        post(&transport, &url, &hook.ca_bundle, PATIENT).unwrap();
    }
    assert!(hook.connections() < 10);
    let error = post(&transport, &url, &stranger.ca_bundle, PATIENT).unwrap_err();
    assert!(error.contains("invalid peer certificate"), "{error}");
}

#[test]
fn each_failure_says_what_went_wrong() {
    let (hook, transport) = (Hook::start("127.0.0.1"), HttpsTransport::new(None));
    for (url, ca_bundle, timeout, expected) in [
        ("https://localhost:PORT/interpret", &*hook.ca_bundle, PATIENT, "not valid for name"),
        ("http://127.0.0.1:PORT/interpret", &hook.ca_bundle, PATIENT, "scheme is not allowed"),
        ("https://127.0.0.1:PORT/interpret", "bm8=", PATIENT, "caBundle must be PEM certificates"),
        ("https://127.0.0.1:PORT/moved", &hook.ca_bundle, PATIENT, "it answered 307"),
        ("https://127.0.0.1:PORT/huge", &hook.ca_bundle, PATIENT, "larger than 8 MiB"),
        ("https://127.0.0.1:PORT/hang", &hook.ca_bundle, Duration::from_secs(1), "did not answer within 1 s"),
    ] {
        let error = post(&transport, &url.replace("PORT", &hook.port.to_string()), ca_bundle, timeout).unwrap_err();
        assert!(error.contains(expected), "{url}: {error}");
    }
}
