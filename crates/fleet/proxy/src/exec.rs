//! One command in one container.
//!
//! Among the pods of one cluster it chooses, as `kubectl` does. Among clusters it never does: a command that was meant
//! for staging must not run in production because staging is down.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use navarch_api::abridge;
use navarch_runtime::{Error, Key, Resource, escape};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

use crate::BadArgument;
use crate::fanout::{self, Members, Source};
use crate::pods::{self, Target};
use crate::workload::{condition, controller, items, text};

const CLUSTERS_NAMED: usize = 10;
/// Load balancers close a connection that is idle.
const PING_EVERY: std::time::Duration = std::time::Duration::from_secs(15);

// The first byte of each message.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

pub struct Place {
    pub source: Source,
    pub pod: Key,
    pub container: String,
    /// Whether the pod has other containers than this one.
    pub has_others: bool,
}

pub struct Command {
    pub words: Vec<String>,
    pub stdin: bool,
    pub tty: bool,
}

pub enum Input {
    Data(Vec<u8>),
    End,
    Resize { columns: u16, rows: u16 },
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// Finds the one cluster that has the target, and a running container of it there.
pub async fn locate(
    members: &Members,
    target: &Target,
    namespace: &str,
    container: Option<&str>,
    on_delay: impl Fn(&[&str]),
) -> anyhow::Result<Place> {
    let ask = |source: Source| async move {
        let selection = target.select(&source.client, namespace).await?;
        Ok::<_, Error>(selection.map(|selection| (source, selection)))
    };
    let (mut found, mut errors, mut answered) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (cluster, reply) in fanout::each(&members.sources, ask, on_delay).await {
        match reply {
            Ok(has) => {
                found.extend(has);
                answered.insert(cluster);
            }
            Err(error) => errors.push((cluster, error)),
        }
    }
    let gaps = members.gaps(&errors, &answered);
    let (source, selection) = match (&found[..], gaps.first()) {
        ([], None) => bail!("found no {target} in namespace {namespace}"),
        ([], Some((cluster, why))) => bail!("found no {target} in namespace {namespace}; {cluster}: {why}"),
        ([(source, selection)], Some((cluster, why))) if !has_random_name(&selection.object) => {
            let name = &source.name;
            bail!("{target} is in {name}, and may be in {cluster} too ({why}); to run it in {name}, add -C {name}")
        }
        ([only], _) => only,
        (several, _) => {
            let names = abridge(&Vec::from_iter(several.iter().map(|(source, _)| &source.name)), CLUSTERS_NAMED);
            bail!(BadArgument(format!("{target} is in several clusters ({names}); choose one with -C")))
        }
    };
    let cluster = &source.name;
    let all = selection.pods(&source.client).await.with_context(|| format!("cannot list the pods in {cluster}"))?;
    let (pod, container) = choose(&all, container).with_context(|| format!("cannot enter {target} in {cluster}"))?;
    let has_others = items(&pod["spec"]["containers"]).len() > 1;
    Ok(Place { source: source.clone(), pod: Key::of(pod), container: container.to_owned(), has_others })
}

/// No other cluster has a pod of such a name. A StatefulSet's pods are only numbered.
fn has_random_name(object: &Value) -> bool {
    object["kind"] == "Pod" && matches!(text(&controller(object)["kind"]), "ReplicaSet" | "DaemonSet" | "Job")
}

/// The first pod by name of those that are best off.
fn choose<'a>(all: &'a [Value], wanted: Option<&'a str>) -> anyhow::Result<(&'a Value, &'a str)> {
    let container = |pod: &'a Value| wanted.unwrap_or_else(|| pods::default_container(pod));
    let trouble = |pod: &&'a Value| {
        let runs = pods::container_status(pod, container(pod))["state"]["running"].is_object();
        let is_leaving = !pod["metadata"]["deletionTimestamp"].is_null();
        (!runs, is_leaving, condition(pod, "Ready")["status"] != "True", text(&pod["metadata"]["name"]))
    };
    let pod = all.iter().min_by_key(trouble).context("it has no pods")?;
    let (name, container) = (text(&pod["metadata"]["name"]), container(pod));
    ensure!(pods::containers(pod).any(|it| it == container), BadArgument(pods::lacks_container(pod, container)));
    let status = pods::container_status(pod, container);
    ensure!(
        !text(&status["containerID"]).starts_with("simulated://"),
        "pod {name} is on a simulated node, which runs no containers; join a real cluster to run commands"
    );
    let state = &status["state"];
    let reason = state["waiting"]["reason"].as_str().or(state["terminated"]["reason"].as_str()).unwrap_or("Pending");
    ensure!(state["running"].is_object(), "container {container} of pod {name} is not running: {reason}");
    Ok((pod, container))
}

/// Runs the command to its end, and gives its exit code.
pub async fn run(
    place: &Place,
    command: &Command,
    mut input: mpsc::Receiver<Input>,
    output: mpsc::Sender<Output>,
) -> anyhow::Result<u8> {
    let (Place { source, pod, container, .. }, Command { words, stdin, tty }) = (place, command);
    let (pod, container) = (Resource::PODS.path(pod), escape(container));
    let mut path = format!("{pod}/exec?container={container}&stdin={stdin}&tty={tty}&stdout=true&stderr={}", !tty);
    path.extend(words.iter().map(|word| format!("&command={}", escape(word))));
    let connection = source.client.websocket(&path).await;
    let connection =
        connection.map_err(|error| anyhow::anyhow!("{}: {}", source.name, fanout::why(&source.name, &error)))?;
    let can_close = connection.supports_stream_close();
    // Each direction goes on by itself, or a command that writes before it has read everything would block both.
    let (mut sink, mut messages) = connection.into_stream().split();
    let send = async {
        let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING_EVERY, PING_EVERY);
        loop {
            let message = tokio::select! {
                _ = pings.tick() => Message::Ping(Bytes::new()),
                Some(input) = input.recv() => Message::binary(match input {
                    Input::Data(data) => [&[STDIN], &data[..]].concat(),
                    Input::End if can_close => vec![CLOSE, STDIN],
                    Input::End => {
                        let warning = "warning: before Kubernetes 1.30 the command cannot be told that its input has ended\n";
                        let _ = output.send(Output::Stderr(warning.into())).await;
                        continue;
                    }
                    Input::Resize { columns, rows } => {
                        [&[RESIZE], json!({"Width": columns, "Height": rows}).to_string().as_bytes()].concat()
                    }
                }),
            };
            // A command may end without reading all. What it wrote, and its status, are still to be received.
            if sink.send(message).await.is_err() {
                return std::future::pending().await;
            }
        }
    };
    let receive = async {
        while let Some(message) = messages.next().await {
            let Message::Binary(data) = message.context("the connection broke")? else { continue };
            match data[..] {
                [STDOUT, _, ..] => _ = output.send(Output::Stdout(data.slice(1..))).await,
                [STDERR, _, ..] => _ = output.send(Output::Stderr(data.slice(1..))).await,
                [STATUS, _, ..] => return exit_code(&serde_json::from_slice(&data[1..])?),
                _ => {}
            }
        }
        bail!("the connection closed before the command had ended")
    };
    tokio::select! {
        never = send => never,
        code = receive => code,
    }
}

fn exit_code(status: &Value) -> anyhow::Result<u8> {
    if status["status"] == "Success" {
        return Ok(0);
    }
    let code = items(&status["details"]["causes"]).find(|cause| cause["reason"] == "ExitCode");
    let code = code.with_context(|| text(&status["message"]).to_owned())?;
    // Windows has larger codes, and none of them may pass for success.
    Ok(text(&code["message"]).parse().unwrap_or(u8::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_own_exit_code_is_told_from_a_failure_to_start_it() {
        let exited = |code: &str| json!({"details": {"causes": [{"reason": "ExitCode", "message": code}]}});
        assert_eq!(exit_code(&json!({"status": "Success"})).unwrap(), 0);
        assert_eq!([exit_code(&exited("3")).unwrap(), exit_code(&exited("256")).unwrap()], [3, 255]);
        assert_eq!(exit_code(&json!({"message": "no such file"})).unwrap_err().to_string(), "no such file");
    }

    #[test]
    fn a_pod_that_runs_and_stays_is_preferred() {
        let pod = |name: &str, state: Value, deleted: Value| {
            let status = json!({"containerStatuses": [{"name": "app", "state": state}]});
            let metadata = json!({"name": name, "deletionTimestamp": deleted});
            json!({"metadata": metadata, "spec": {"containers": [{"name": "app"}]}, "status": status})
        };
        let (runs, crashes) = (json!({"running": {}}), json!({"waiting": {"reason": "CrashLoopBackOff"}}));
        let all = [pod("a", crashes, json!(null)), pod("b", runs.clone(), json!("now")), pod("c", runs, json!(null))];
        assert_eq!(choose(&all, None).unwrap().0["metadata"]["name"], "c");
        assert!(choose(&all[..1], None).unwrap_err().to_string().ends_with("not running: CrashLoopBackOff"));
        assert!(choose(&all, Some("db")).unwrap_err().to_string().ends_with("has no container db, only app"));
    }
}
