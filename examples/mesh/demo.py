"""A gRPC client in member1 calls a service that runs in two clusters, while pods fail and the hub's rules change.

The members of `navarch up` run no containers. So each pod here stands for a real gRPC server in this process, and
the demo reports that pod's address and readiness, as a kubelet would. README.md says how to run it.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc

HERE = Path(__file__).parent
NAMESPACE = "mesh-demo"
PODS = [("member1", "v1"), ("member2", "v1"), ("member2", "v2")]
PATIENCE_SECONDS = 120
CALLS = 200


def main() -> None:
    for program in ("navarch", "kubectl"):
        if not shutil.which(program):
            sys.exit(f"{program} is not on PATH; see {HERE / 'README.md'}")
    bootstrap = run("navarch", "mesh", "bootstrap", "--context", "member1", "--namespace", NAMESPACE)
    if json.loads(bootstrap)["xds_servers"][0]["channel_creds"] != [{"type": "insecure"}]:
        sys.exit("this demo is for the fleet of `navarch up --mesh`; point KUBECONFIG at that")
    os.environ["GRPC_XDS_BOOTSTRAP_CONFIG"] = bootstrap
    with ExitStack() as stack:
        for cluster in sorted({cluster for cluster, _ in PODS}):
            stack.enter_context(applied(cluster, "service.yaml"))
        for cluster, version in PODS:
            stack.enter_context(pod(cluster, version))
        tour(stack.enter_context(grpc.insecure_channel(f"xds:///greeter.{NAMESPACE}:50051")))


def tour(channel: grpc.Channel) -> None:
    show(channel, "Calls stay in the client's cluster", only("member1/v1"))
    set_ready("member1", "v1", ready=False)
    show(channel, "Its pod turns unready, and they move", only("member2/v1", "member2/v2"))
    set_ready("member1", "v1", ready=True)
    show(channel, "It recovers, and they return", only("member1/v1"))
    with applied("hub", "method-rule.yaml"):
        show(channel, "method-rule.yaml: SayGoodbye", only("member2/v2"), method="SayGoodbye")
        show(channel, "method-rule.yaml: SayHello", only("member1/v1"))
    with applied("hub", "tag-rule.yaml"):
        show(channel, "tag-rule.yaml: with the tag canary", only("member2/v2"), tag="canary")
        show(channel, "tag-rule.yaml: without a tag", only("member1/v1"))
    with applied("hub", "weight.yaml"):
        show(channel, "weight.yaml: 80% to v2", lambda answers: 0.75 < answers["member2/v2"] / CALLS < 0.85)


def only(*servers: str) -> Callable[[Counter[str]], bool]:
    return lambda answers: set(answers) == set(servers)


def show(
    channel: grpc.Channel, title: str, settled: Callable[[Counter[str]], bool], method: str = "SayHello", tag: str = ""
) -> None:
    """Calls until the change has arrived, and prints who answered the last round."""
    stub: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/demo.Greeter/{method}")
    metadata = (("dubbo.tag", tag),) if tag else ()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        calls = (stub(b"", metadata=metadata, timeout=PATIENCE_SECONDS, wait_for_ready=True) for _ in range(CALLS))
        answers = Counter(answer.decode() for answer in calls)
        summary = "  ".join(f"{server} {100 * count // CALLS}%" for server, count in sorted(answers.items()))
        if settled(answers):
            print(f"{title:40}{summary}", flush=True)
            return
        if time.monotonic() > deadline:
            sys.exit(f"{title}: after {PATIENCE_SECONDS} s the calls still go to {summary}")


@contextmanager
def pod(cluster: str, version: str) -> Iterator[None]:
    """A server that answers with its cluster and version, and a ready Pod that has its address."""

    def greet(_request: bytes, _context: grpc.ServicerContext) -> bytes:
        return f"{cluster}/{version}".encode()

    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(greet)
    methods = {"SayHello": handler, "SayGoodbye": handler}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("demo.Greeter", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    manifest = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"greeter-{version}",
            "labels": {"app": "greeter", "version": version},
            "annotations": {"dubbo.io/xds-enable": "enabled"},
        },
        "spec": {
            # Keeps it off the simulated nodes, which would give it an address of their own.
            "schedulerName": "none",
            "containers": [{"name": "greeter", "image": "greeter", "ports": [{"name": "grpc", "containerPort": port}]}],
        },
    }
    try:
        kubectl(cluster, "wait", "--for=create", "serviceaccount/default")
        kubectl(cluster, "replace", "--force", "--filename", "-", stdin=json.dumps(manifest))
        set_ready(cluster, version, ready=True)
        yield
    finally:
        server.stop(None)


def set_ready(cluster: str, version: str, *, ready: bool) -> None:
    status = {"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": [{"name": "greeter", "ready": ready}]}
    patch = json.dumps({"status": status})
    kubectl(cluster, "patch", "pod", f"greeter-{version}", "--subresource=status", "--type=merge", "--patch", patch)


@contextmanager
def applied(cluster: str, file: str) -> Iterator[None]:
    kubectl(cluster, "apply", "--filename", str(HERE / file))
    try:
        yield
    finally:
        kubectl(cluster, "delete", "--filename", str(HERE / file))


def kubectl(cluster: str, *arguments: str, stdin: str = "") -> None:
    namespace = [] if cluster == "hub" else ["--namespace", NAMESPACE]
    run("kubectl", "--context", cluster, *namespace, *arguments, stdin=stdin)


def run(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr.strip()}")
    return done.stdout


if __name__ == "__main__":
    main()
